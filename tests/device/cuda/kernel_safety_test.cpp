// The tuner's check of our kernels, with faults planted through the table of providers.

#include <gmock/gmock.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "device/cuda/engines.hpp"
#include "device/cuda/on_gpu.hpp"
#include "device/test_bench.hpp"
#include "device/training.hpp"
#include "kernels/layers/update.hpp"
#include "plan/ir/operands.hpp"
#include "support/tiny_graphs.hpp"
#include "tune/tuner.hpp"

namespace scalebench::device {
namespace {

using cuda::LaunchContext;
using cuda::Method;
using plan::Kernels;
using plan::Precision;
using ::testing::AllOf;
using ::testing::HasSubstr;

// It runs in place of a kernel of ours, and is given that kernel.
using Fault = std::function<void(const Method&, const plan::Action&, const LaunchContext&)>;

void no_fault(const Method& real, const plan::Action& action, const LaunchContext& context) {
  real.run(action, context);
}

class KernelSafety : public test::OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (!gpu) return;
    std::vector<cuda::Provider> providers = cuda::all_providers();
    for (cuda::Provider& provider : providers) {
      if (provider.library != plan::Library::own) continue;
      provider.methods = [this, offer = provider.methods](const cuda::Request& request) {
        std::vector<Method> methods = offer(request);
        for (Method& method : methods) {
          method.run = [this, real = method](const auto& action, const auto& context) {
            fault(real, action, context);
          };
        }
        return methods;
      };
    }
    faulty = cuda::open_device(gpu->info().uuid, providers);
  }

  // Calls use(action, engine) for every engine of ours in a fused step.
  template <class Use>
  int for_own_engines(const test::TinyGraph& graph, Use use) {
    std::map<std::string, plan::Action> actions;
    for (const plan::Plan& plan :
         {test::tiny_plan(*faulty, graph, workload, {plan::Layout::nhwc, 4}, true),
          test::second_choice_plan(*faulty, graph, workload)}) {
      for (const plan::Operation& operation : plan.operations) {
        const plan::Action& action = operation.action;
        if (has_engines(action)) actions[signature_of(action)] = action;
      }
    }
    int count = 0;
    for (const auto& [signature, action] : actions) {
      for (const plan::Engine& engine : faulty->engines_of(action, workload)) {
        if (engine.library != plan::Library::own) continue;
        SCOPED_TRACE(engine.name + " on " + signature);
        use(action, engine);
        ++count;
      }
    }
    return count;
  }

  plan::Choices tuned() {
    workload.batch_size = tiny.batch_size;
    return measure::tune(*faulty, tiny.graph, workload, options);
  }

  void expect_a_right_step_with_a_warning(const std::string& reason) {
    const plan::Choices choices = tuned();
    ASSERT_FALSE(choices.warnings.empty());
    for (const plan::TuningWarning& warning : choices.warnings) {
      EXPECT_EQ(warning.kind, plan::kKernelRefused);
      EXPECT_THAT(warning.text, AllOf(HasSubstr("kernel \""), HasSubstr(reason)));
    }
    const auto step = faulty->load(
        make_plan(tiny.graph, workload, faulty->abilities(workload), choices), nullptr);
    restart(*step, 64);
    test::roughen_parameters(*step);
    expect_operations_match(*step);
  }

  Fault fault = no_fault;
  std::unique_ptr<Device> faulty;
  const test::TinyGraph& tiny = test::tiny_graph("bottleneck");
  plan::Workload workload{Precision::fp16};
  measure::TuningOptions options;
};

class KernelSafetyIn : public KernelSafety,
                       public ::testing::WithParamInterface<std::tuple<Kernels, Precision>> {};

TEST_P(KernelSafetyIn, EveryKernelPassesAndAWrongLastValueInAnyOutputDoesNot) {
  std::tie(workload.kernels, workload.precision) = GetParam();
  if (!has(workload)) GTEST_SKIP() << "this GPU lacks the precision or the generation";
  std::set<std::string> tried;
  const auto try_engine = [&](const plan::Action& action, const plan::Engine& engine) {
    // One shape for each kernel and set of operands keeps this quick.
    const std::vector<plan::Operand> operands = operands_of(action);
    std::string variant = engine.name;
    for (const plan::Operand& operand : operands) variant += operand.role;
    if (!tried.insert(variant).second) return;
    const auto check = faulty->test_bench()->prepare_check(action, workload, engine);
    fault = no_fault;
    EXPECT_EQ(check(), std::nullopt);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].access == plan::Access::read) continue;
      // 0x72 makes a large, finite value of every type.
      for (const std::size_t bytes_from_end :
           {std::min<std::size_t>(16, operands[i].tensor.stored_bytes()), std::size_t{0}}) {
        fault = [=](const Method& real, const plan::Action& run, const LaunchContext& context) {
          real.run(run, context);
          const plan::Tensor output = operands_of(run)[i].tensor;
          cudaMemsetAsync(context.at<std::byte>(output) + output.stored_bytes() - bytes_from_end,
                          0x72, 16, context.stream_context.stream());
        };
        EXPECT_NE(check(), std::nullopt) << operands[i].role << " " << bytes_from_end;
      }
    }
  };
  int engines = 0;
  for (const test::TinyGraph& graph : test::graphs_for_own_kernels(workload.precision)) {
    engines += for_own_engines(graph, try_engine);
  }
  if (engines == 0) GTEST_SKIP() << "we have no kernels for this precision";
}

// Whole steps take minutes under compute-sanitizer's racecheck, so this runs each kernel alone. It
// runs no plain operations, because racecheck crashes in the libraries' Hopper kernels.
TEST_P(KernelSafetyIn, EachKernelAloneForRacecheck) {
  std::tie(workload.kernels, workload.precision) = GetParam();
  if (!has(workload)) GTEST_SKIP() << "this GPU lacks the precision or the generation";
  std::vector<cuda::Provider> providers = cuda::all_providers();
  std::erase_if(providers, [](const auto& one) { return one.library != plan::Library::own; });
  const auto ours = cuda::open_device(gpu->info().uuid, providers);
  std::set<std::string> tried;
  for (const test::TinyGraph& graph : test::graphs_for_own_kernels(workload.precision)) {
    for_own_engines(graph, [&](const plan::Action& action, const plan::Engine& engine) {
      std::string variant = engine.name;
      for (const plan::Action& part : parts_of(action)) variant += kind_of(part);
      if (!tried.insert(variant).second) return;
      fmt::print("{} [{}]\n", signature_of(action), engine.name);
      std::fflush(stdout);
      const auto trials = ours->test_bench()->prepare_timing(action, workload);
      const auto trial = std::ranges::find(trials, engine, &TestBench::TimingTrial::engine);
      ASSERT_NE(trial, trials.end());
      EXPECT_GT(trial->milliseconds(0), 0);
    });
  }
  if (tried.empty()) GTEST_SKIP() << "we have no kernels for this precision";
}

INSTANTIATE_TEST_SUITE_P(
    , KernelSafetyIn,
    ::testing::Combine(::testing::Values(Kernels::pascal, Kernels::volta, Kernels::ampere,
                                         Kernels::hopper),
                       ::testing::Values(Precision::fp32, Precision::tf32, Precision::fp16,
                                         Precision::bf16, Precision::fp16_no_tc, Precision::fp8)));

TEST_F(KernelSafety, RightKernelsGiveNoWarning) { EXPECT_TRUE(tuned().warnings.empty()); }

TEST_F(KernelSafety, AKernelThatWinsByDoingNothingIsRefused) {
  fault = [](const Method&, const plan::Action&, const LaunchContext& context) {
    kernels::fill({context.stream_context.tile_counters(), kernels::Type::f32, true, 1, 1, 1, 1, 1},
                  0, context.queue());
  };
  expect_a_right_step_with_a_warning("its results are wrong");
}

TEST_F(KernelSafety, AKernelThatIsOffByTwoPercentIsFound) {
  fault = [](const Method& real, const plan::Action& action, const LaunchContext& context) {
    real.run(action, context);
    for (const plan::Operand& operand : operands_of(action)) {
      if (operand.access != plan::Access::write || operand.tensor.type == plan::DataType::bit) {
        continue;
      }
      const kernels::View output = context.view(operand.tensor);
      kernels::convert(output, output, 1.02F, context.queue());
    }
  };
  const int engines =
      for_own_engines(tiny, [&](const plan::Action& action, const plan::Engine& engine) {
        EXPECT_NE(faulty->test_bench()->prepare_check(action, workload, engine)(), std::nullopt);
      });
  EXPECT_GT(engines, 0);
}

TEST_F(KernelSafety, AKernelThatDoesNotLaunchIsRefused) {
  fault = [](const Method&, const plan::Action&, const LaunchContext& context) {
    cuda::check(cudaMemsetAsync(nullptr, 0, 4, context.stream_context.stream()), "a launch");
  };
  expect_a_right_step_with_a_warning("it did not launch");
}

TEST_F(KernelSafety, AKernelThatCrashesIsNamedAndLeftOutOfTheNextRun) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a forked child cannot use CUDA
  options.cache_dir = ::testing::TempDir() + "scalebench-crashing-kernel";
  std::filesystem::remove_all(options.cache_dir);
  fault = [](const Method&, const plan::Action&, const LaunchContext& context) {
    kernels::fill({nullptr, kernels::Type::f32, true, 1, 1, 1, 1, 1}, 0, context.queue());
  };
  const auto crash = [&] {
    try {
      tuned();
    } catch (const std::runtime_error& error) {
      std::fputs(error.what(), stderr);
      std::_Exit(1);
    }
  };
  EXPECT_EXIT(crash(), ::testing::ExitedWithCode(1), "kernel \".*\" crashed.*illegal");
  fault = no_fault;
  expect_a_right_step_with_a_warning("crashed or hung in an earlier run");
  std::filesystem::remove_all(options.cache_dir);
}

}  // namespace
}  // namespace scalebench::device
