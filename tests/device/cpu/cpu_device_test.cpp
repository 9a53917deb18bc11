#include "device/cpu/cpu_device.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include "device/tensor_io.hpp"
#include "device/training.hpp"
#include "error/error.hpp"
#include "kernels/common/random.hpp"
#include "plan/ir/operands.hpp"
#include "support/tiny_graphs.hpp"

namespace scalebench::device {
namespace {

using plan::DataType;
using plan::Layout;
using plan::Precision;
using ::testing::DoubleNear;
using ::testing::Pointwise;

std::unique_ptr<Executable> on_oracle(plan::Plan plan) {
  auto executable = open_cpu_oracle()->load(std::move(plan), nullptr);
  test::roughen_parameters(*executable);
  return executable;
}

plan::Plan oracle_plan(const test::TinyGraph& tiny, const plan::Workload& workload,
                       plan::TensorFormat format = {}, bool fused = false) {
  return test::tiny_plan(*open_cpu_oracle(), tiny, workload, format, fused);
}

void take_steps(Executable& executable, int count = 1) {
  executable.run_steps(count, Communication::on, {});
}

// The loss, then each parameter's gradient, then each norm's running statistics.
std::vector<double> step_results(plan::Plan plan) {
  const auto executable = on_oracle(std::move(plan));
  take_steps(*executable);
  std::vector<double> all = latest_losses(*executable, 1);
  for (const plan::Parameter& parameter : executable->plan().parameters) {
    std::ranges::copy(read_tensor(*executable, parameter.gradient), std::back_inserter(all));
  }
  for (const plan::Tensor& tensor : executable->plan().state.running_statistics) {
    std::ranges::copy(read_tensor(*executable, tensor), std::back_inserter(all));
  }
  return all;
}

double largest_difference(const std::vector<double>& a, const std::vector<double>& b) {
  double largest = a.size() == b.size() ? 0 : INFINITY;
  for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (!std::isfinite(a[i] - b[i])) return INFINITY;
    largest = std::max(largest, std::abs(a[i] - b[i]));
  }
  return largest;
}

double forward_loss(Executable& executable) {
  for (std::size_t i = 0;; ++i) {
    executable.run_operation(i);
    const plan::Action& action = executable.plan().operations[i].action;
    // It is the last part of the samples if it ends where the labels do.
    const auto is_last = [&](const auto* part) {
      return part != nullptr && part->labels.offset + part->labels.stored_bytes() ==
                                    executable.plan().state.labels.stored_bytes();
    };
    if (const auto* part = std::get_if<plan::SoftmaxLoss>(&action); is_last(part)) {
      return read_tensor(executable, part->loss).front();
    }
    if (const auto* part = std::get_if<plan::ClassifierLoss>(&action); is_last(part)) {
      return read_tensor(executable, part->loss).front();
    }
  }
}

// Along a random direction in each parameter, which any wrong element would disturb.
// A `least_slope` keeps the check from passing on gradients that are all zero.
void expect_finite_differences_agree(const plan::Plan& plan, double least_slope = 1e-5) {
  // Small enough that no ReLU or pool changes its mind, and 10^8 roundings of the loss.
  constexpr double kStep = 1e-8;
  const auto stepped = on_oracle(plan);
  take_steps(*stepped);
  const auto probed = on_oracle(plan);
  std::uint64_t count = 0;
  for (const plan::Parameter& parameter : plan.parameters) {
    const std::vector<double> weights = read_tensor(*probed, parameter.weights);
    const std::vector<double> gradient = read_tensor(*stepped, parameter.gradient);
    std::vector<double> direction(weights.size());
    for (double& value : direction) value = kernels::random_normal(2, count++);
    const auto loss_at = [&](double distance) {
      std::vector<double> moved = weights;
      for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += distance * direction[i];
      write_tensor(*probed, parameter.weights, moved);
      return forward_loss(*probed);
    };
    const auto slope_over = [&](double step) {
      return (loss_at(step) - loss_at(-step)) / (2 * step);
    };
    const auto allowed = [](double slope) { return 1e-6 * (1 + std::abs(slope)); };
    const double along =
        std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0);
    double slope = slope_over(kStep);
    // A batch norm over a few values can amplify the loss's roundings that far, by an amount that
    // depends on the CPU. A longer step reduces that noise, but a wrong gradient stays wrong.
    if (std::abs(along - slope) > allowed(slope)) slope = slope_over(10 * kStep);
    write_tensor(*probed, parameter.weights, weights);
    EXPECT_GE(std::abs(slope), test::may_be_cancelled(parameter) ? 0 : least_slope)
        << parameter.name;
    EXPECT_NEAR(along, slope, allowed(slope)) << parameter.name;
  }
}

class CpuGradients : public ::testing::TestWithParam<std::size_t> {
 protected:
  const test::TinyGraph& tiny = test::tiny_graphs()[GetParam()];
  const plan::Workload in_double{.precision = Precision::fp64};
};

TEST_P(CpuGradients, AgreeWithFiniteDifferences) {
  for (const Layout layout : {Layout::nhwc, Layout::nchw}) {
    for (const bool fused : {false, true}) {
      SCOPED_TRACE(std::string(name_of(layout)) + (fused ? " fused" : " plain"));
      expect_finite_differences_agree(
          oracle_plan(tiny, in_double, {layout, fused && layout == Layout::nhwc ? 4 : 3}, fused));
    }
  }
}

void expect_choices_change_nothing(const test::TinyGraph& tiny, std::uint64_t first_seed,
                                   int trials) {
  const std::vector<double> plain = step_results(oracle_plan(tiny, {Precision::fp64}));
  const plan::Workload workload{.precision = Precision::fp64, .batch_size = tiny.batch_size};
  const plan::Abilities abilities = open_cpu_oracle()->abilities(workload);
  for (std::uint64_t seed = first_seed; seed < first_seed + trials; ++seed) {
    const plan::Choices choices = test::random_choices(tiny.graph, workload, abilities, seed);
    const auto results = step_results(make_plan(tiny.graph, workload, abilities, choices));
    EXPECT_LT(largest_difference(results, plain), 1e-10) << tiny.graph.name << to_json(choices);
  }
}

TEST_P(CpuGradients, DoNotDependOnTheTunersChoices) { expect_choices_change_nothing(tiny, 0, 16); }

TEST(RandomGraphs, GradientsDoNotDependOnTheTunersChoices) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    expect_choices_change_nothing(test::random_graph(seed), 3 * seed, 3);
  }
}

TEST(CpuGradientsOfGroupsAndGates, AgreeWithFiniteDifferencesAndDoNotDependOnChoices) {
  for (std::uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const test::TinyGraph tiny = test::mobile_graph(seed);
    expect_choices_change_nothing(tiny, 2 * seed, 2);
    if (seed % 4 > 0) continue;
    expect_finite_differences_agree(oracle_plan(tiny, {Precision::fp64}, {}, true), 0);
  }
}

TEST(RandomGraphs, LayersInAnyOrderHaveTheRightGradients) {
  for (std::uint64_t seed = 0; seed < 150 && !HasFailure(); ++seed) {
    const test::TinyGraph tiny = test::tangled_graph(seed);
    SCOPED_TRACE(tiny.graph.name);
    // A bias before a batch norm has no slope.
    expect_finite_differences_agree(oracle_plan(tiny, {Precision::fp64}), /*least_slope=*/0);
    expect_choices_change_nothing(tiny, 3 * seed, 3);
  }
}

INSTANTIATE_TEST_SUITE_P(, CpuGradients,
                         ::testing::Range<std::size_t>(0, test::tiny_graphs().size()),
                         [](const auto& named) {
                           return test::tiny_graphs()[named.param].graph.name;
                         });

TEST(Transformers, HaveTheGradientsOfFiniteDifferencesWithAnyFusions) {
  for (const test::TinyGraph& tiny : test::tiny_transformers()) {
    SCOPED_TRACE(tiny.graph.name);
    for (const bool fused : {false, true}) {
      expect_finite_differences_agree(
          oracle_plan(tiny, {.precision = Precision::fp64, .most_logits = 1}, {}, fused));
    }
    expect_choices_change_nothing(tiny, 0, 8);
  }
}

TEST(TinyGraphs, UseEveryKindOfAction) {
  std::set<std::size_t> kinds;
  std::vector<test::TinyGraph> all = test::tiny_graphs();
  std::ranges::copy(test::tiny_transformers(), std::back_inserter(all));
  for (const test::TinyGraph& tiny : all) {
    plan::Workload workload{.precision = Precision::fp16, .ranks = 2};
    if (tiny.graph.name == "gpt") workload.precision = Precision::fp8;
    if (tiny.graph.name == "gpt_odd") workload.precision = Precision::bf16;
    if (tiny.graph.name == "qwen2_odd") workload.parallelism.tensor_parallel = 2;
    if (tiny.graph.name == "basic") workload.feed = plan::Feed{{1, 1, 1, 1}};
    const plan::Plan plan =
        oracle_plan(tiny, workload, {Layout::nhwc, 4}, tiny.graph.name != "gpt");
    for (const plan::Action& action : plan.setup) kinds.insert(action.index());
    for (const plan::Operation& operation : plan.operations) {
      kinds.insert(operation.action.index());
      for (const plan::Action& part : parts_of(operation.action)) kinds.insert(part.index());
    }
  }
  EXPECT_EQ(kinds.size(), std::variant_size_v<plan::Action>);
}

TEST(CpuDevice, FollowsTheOracleInFloatAndRefusesWhatItCannotRun) {
  const auto device = open_cpu_device();
  const plan::Plan plan = test::tiny_plan(*device, test::tiny_graph("basic_odd"), {}, {}, true);
  const auto in_float = device->load(plan, nullptr);
  const auto in_double = open_cpu_oracle()->load(plan, nullptr);
  take_steps(*in_float, 3);
  take_steps(*in_double, 3);
  EXPECT_THAT(latest_losses(*in_float, 3),
              Pointwise(DoubleNear(1e-5), latest_losses(*in_double, 3)));

  EXPECT_THROW((void)device->abilities({.precision = Precision::fp16}), Unsupported);
  plan::Plan huge = plan;
  huge.arena_bytes = std::size_t{1} << 50U;
  EXPECT_THROW(device->load(huge, nullptr), OutOfMemory);
}

TEST(CpuDevice, UpdatesWithMomentumAndWeightDecay) {
  const auto executable = on_oracle(oracle_plan(test::tiny_graph("basic_odd"), {Precision::fp64}));
  const plan::StepState& state = executable->plan().state;
  std::vector<double> weights = read_tensor(*executable, state.weights);
  std::vector<double> velocity(weights.size());
  for (int step = 0; step < 3; ++step) {
    const double rate = step < 2 ? 0.001 : 0.02;
    if (step == 2) set_learning_rate(*executable, rate);
    take_steps(*executable);
    const std::vector<double> gradients = read_tensor(*executable, state.gradients);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      velocity[i] = 0.9 * velocity[i] + gradients[i] + 0.0001 * weights[i];
      weights[i] -= rate * velocity[i];
    }
    EXPECT_LT(largest_difference(read_tensor(*executable, state.weights), weights), 1e-15);
  }
}

TEST(CpuDevice, LearnsAFixedBatchAndOtherwiseRedrawsTheLabels) {
  for (const bool fixed : {true, false}) {
    const auto executable =
        on_oracle(oracle_plan(test::tiny_graph("basic_odd"), {.fixed_batch = fixed}));
    std::set<std::vector<double>> labels;
    for (int step = 0; step < 50; ++step) {
      take_steps(*executable);
      labels.insert(read_tensor(*executable, executable->plan().state.labels));
    }
    EXPECT_EQ(labels.size() == 1, fixed);
    const std::vector<double> losses = latest_losses(*executable, 50);
    EXPECT_EQ(std::ranges::is_sorted(losses, std::greater{}), fixed);
  }
}

// With one step's statistics as the running ones, an evaluation must repeat that step's loss.
TEST(Evaluation, NormalizesByTheRunningStatisticsAndChangesNothing) {
  const test::TinyGraph& tiny = test::tiny_graph("basic_odd");
  const auto training =
      on_oracle(oracle_plan(tiny, {.precision = Precision::fp64, .fixed_batch = true}));
  set_learning_rate(*training, 0);
  take_steps(*training);
  for (const plan::Operation& operation : training->plan().operations) {
    const auto* normalize = std::get_if<plan::Normalize>(&operation.action);
    if (normalize == nullptr) continue;
    for (const plan::Norm& norm : {normalize->first, normalize->second}) {
      if (!norm.running) continue;
      std::vector<double> statistics = read_tensor(*training, norm.running);
      const auto pixels = static_cast<double>(norm.x.pixels());
      for (int c = 0; c < norm.x.c; ++c) {
        double& variance = statistics[norm.x.c + c];
        statistics[c] /= 0.1;
        variance = (variance - 0.9) / 0.1 * (pixels - 1) / pixels;
      }
      write_tensor(*training, norm.running, statistics);
    }
  }
  for (const bool fused : {false, true}) {
    const auto evaluation = on_oracle(
        oracle_plan(tiny, {.precision = Precision::fp64, .mode = plan::Mode::evaluate}, {}, fused));
    take_steps(*evaluation);
    copy_model(*training, *evaluation);
    take_steps(*evaluation, 2);
    const std::vector<double> losses = latest_losses(*evaluation, 3);
    EXPECT_GT(std::abs(losses[0] - losses[1]), 1e-3);
    EXPECT_NEAR(losses[1], latest_losses(*training, 1).front(), 1e-10);
    EXPECT_EQ(losses[2], losses[1]);
  }
}

TEST(Evaluation, GivesAnImageTheSameLogitsInAnyBatchAndStep) {
  test::TinyGraph tiny = test::tiny_graph("branches_odd");
  const auto first_logits = [&](int batch_size, int steps) {
    tiny.batch_size = batch_size;
    const auto evaluation =
        on_oracle(oracle_plan(tiny, {.precision = Precision::fp64, .mode = plan::Mode::evaluate}));
    take_steps(*evaluation, steps);
    std::vector<double> logits = read_tensor(*evaluation, evaluation->plan().state.logits);
    logits.resize(logits.size() / batch_size);
    return logits;
  };
  EXPECT_THAT(first_logits(3, 2), Pointwise(DoubleNear(1e-12), first_logits(1, 1)));
}

TEST(Training, SkipsAnOverflowingStepAndSettlesOnTheHighestScaleThatFits) {
  const auto executable = on_oracle(oracle_plan(test::tiny_graph("basic_odd"), {Precision::fp16}));
  restart(*executable, 0x1p24);
  const std::uint64_t fresh = weights_hash(*executable);
  take_steps(*executable);
  EXPECT_EQ(skipped_steps(*executable), 1);
  EXPECT_EQ(weights_hash(*executable), fresh);

  restart(*executable, 0x1p24);
  settle_loss_scale(*executable, {});
  const double settled = loss_scale(*executable);
  EXPECT_EQ(steps_done(*executable), 0);
  EXPECT_EQ(nonzero_share(*executable, executable->plan().state.gradients), 0);
  take_steps(*executable);
  EXPECT_EQ(skipped_steps(*executable), 0);
  EXPECT_NE(weights_hash(*executable), fresh);
  EXPECT_GT(nonzero_share(*executable, executable->plan().state.gradients), 0.5);

  restart(*executable, 2 * settled);
  take_steps(*executable);
  EXPECT_EQ(skipped_steps(*executable), 1);
}

TEST(TensorIo, RoundsEverySixteenBitValueToNearestEven) {
  for (const DataType type : {DataType::f16, DataType::bf16}) {
    const plan::Tensor one{.type = type, .n = 1, .c = 1, .h = 1, .w = 1, .stored_channels = 1};
    const auto value_of = [&](std::uint16_t bits) {
      return decode(one, std::as_bytes(std::span(&bits, 1))).front();
    };
    const auto bits_of = [&](double value) {
      std::uint16_t bits = 0;
      encode(one, &value, reinterpret_cast<std::byte*>(&bits));
      return bits;
    };
    const bool half = type == DataType::f16;
    const std::uint16_t infinity = half ? 0x7c00 : 0x7f80;
    EXPECT_EQ(value_of(half ? 0x3c00 : 0x3f80), 1);
    EXPECT_EQ(value_of(1), half ? 0x1p-24 : 0x1p-133);
    EXPECT_EQ(value_of(infinity - 1), half ? 65504 : 0x1.fep127);
    EXPECT_EQ(bits_of(half ? 65520 : 0x1.ffp127), infinity);
    EXPECT_EQ(bits_of(-1e300), infinity | 0x8000U);
    EXPECT_TRUE(std::isnan(value_of(bits_of(NAN))));
    for (std::uint16_t bits = 0; bits + 1 < infinity; ++bits) {
      const double middle = (value_of(bits) + value_of(bits + 1)) / 2;
      ASSERT_EQ(bits_of(-value_of(bits)), bits | 0x8000U);
      ASSERT_EQ(bits_of(std::nextafter(middle, 0)), bits);
      ASSERT_EQ(bits_of(middle), bits + bits % 2);
      ASSERT_EQ(bits_of(std::nextafter(middle, INFINITY)), bits + 1);
    }
  }
}

TEST(TensorIo, WritesASliceAndLeavesItsNeighbours) {
  for (const Layout layout : {Layout::nhwc, Layout::nchw}) {
    const auto executable = on_oracle(oracle_plan(test::tiny_graph("basic"), {}, {layout}));
    for (const DataType type : {DataType::f16, DataType::i32, DataType::u8, DataType::bit}) {
      const plan::Tensor all{
          executable->plan().state.images.buffer, 0, type, layout, 2, 3, 1, 2, 0, 3};
      write_tensor(*executable, all, std::vector(12, 1.0));
      write_tensor(*executable, all.channels(1, 1), std::array{0.0, 1.0, 0.0, 0.0});
      EXPECT_THAT(read_tensor(*executable, all),
                  ::testing::ElementsAre(1, 1, 0, 1, 1, 1, 1, 1, 0, 0, 1, 1));
    }
  }
}

}  // namespace
}  // namespace scalebench::device
