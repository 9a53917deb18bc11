#include "verify/verification.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "device/cpu/cpu_device.hpp"
#include "device/tensor_io.hpp"
#include "device/training.hpp"
#include "plan/ir/operands.hpp"
#include "support/tiny_graphs.hpp"

namespace scalebench::measure {
namespace {

using plan::Precision;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

void ignore_progress() {}

// The CPU in float, with a fault after one operation, or with that operation left out.
class FaultyStep : public device::Executable {
 public:
  FaultyStep(const std::string& graph, Precision precision, bool fused = true)
      : sound(device::open_cpu_device()->load(
            test::tiny_plan(*device::open_cpu_oracle(), test::tiny_graph(graph), {precision}, {},
                            fused),
            nullptr)) {}

  [[nodiscard]] const plan::Plan& plan() const override { return sound->plan(); }
  void upload(plan::BufferId id, std::size_t at, std::span<const std::byte> bytes) override {
    sound->upload(id, at, bytes);
  }
  void download(plan::BufferId id, std::size_t at, std::span<std::byte> bytes) override {
    sound->download(id, at, bytes);
  }
  void reset() override { sound->reset(); }
  std::vector<double> time_operations() override { return {}; }
  std::vector<double> run_steps(int count, device::Communication communication,
                                const device::Progress& progress) override {
    return sound->run_steps(count, communication, progress);
  }
  void run_operation(std::size_t index) override {
    if (index != faulty || fault) sound->run_operation(index);
    if (index == faulty && fault) fault();
  }

  // Puts the fault at the layer's first such operation.
  template <class Action>
  const Action& choose(const std::string& layer) {
    for (faulty = 0;; ++faulty) {
      const plan::Operation& operation = plan().operations.at(faulty);
      const auto* action = std::get_if<Action>(&operation.action);
      if (action != nullptr && operation.layer == layer) return *action;
    }
  }

  void distort(const plan::Tensor& tensor,
               const std::function<void(std::vector<double>&)>& change) {
    fault = [this, tensor, change] {
      std::vector<double> values = device::read_tensor(*sound, tensor);
      change(values);
      device::write_tensor(*sound, tensor, values);
    };
  }

  Findings check(Coverage coverage = Coverage::every) {
    const auto oracle = device::open_cpu_oracle()->load(plan(), nullptr);
    return check_operations(*this, *oracle, coverage, ignore_progress);
  }

  std::unique_ptr<device::Executable> sound;
  std::size_t faulty = SIZE_MAX;
  std::function<void()> fault;
};

TEST(Verification, PassesArithmeticThatOnlyRoundsDifferently) {
  for (const test::TinyGraph& tiny : test::tiny_graphs()) {
    for (const Precision precision : {Precision::fp32, Precision::fp16, Precision::bf16}) {
      SCOPED_TRACE(tiny.graph.name + " " + std::string(name_of(precision)));
      FaultyStep step(tiny.graph.name, precision);
      const Findings findings = step.check();
      EXPECT_THAT(findings.failures, IsEmpty());
      EXPECT_EQ(findings.compared, std::ssize(step.plan().operations));
    }
  }
}

TEST(Verification, NamesOneWrongElementAndNothingAfterIt) {
  for (const double error : {0.05, double{NAN}, double{INFINITY}}) {
    FaultyStep step("basic_odd", Precision::fp16);
    const plan::Tensor y = step.choose<plan::ConvForward>("block1.a.conv").y;
    step.distort(y, [&](auto& values) { values[((y.c + 2) * y.h + 3) * y.w + 4] += error; });
    EXPECT_THAT(step.check().failures,
                ElementsAre(AllOf(HasSubstr("of block1.a.conv (conv_forward 3x3"),
                                  HasSubstr("at [1,2,3,4]"), HasSubstr("1 of 525 are wrong"))));
  }
}

TEST(Verification, TellsTf32FromFp32) {
  for (const Precision precision : {Precision::fp32, Precision::tf32}) {
    FaultyStep step("bottleneck", precision, /*fused=*/false);
    step.distort(step.choose<plan::ConvForward>("block3.b.conv").y, [](auto& values) {
      for (double& value : values) value *= 1 + 0x1p-11;
    });
    EXPECT_EQ(step.check().failures.size(), precision == Precision::fp32 ? 1 : 0);
  }
}

TEST(Verification, NoticesAnyOperationThatIsLeftOut) {
  for (const char* graph : {"branches_odd", "biases_odd"}) {
    FaultyStep step(graph, Precision::fp32);
    for (step.faulty = 0; step.faulty < step.plan().operations.size(); ++step.faulty) {
      EXPECT_THAT(step.check().failures, ::testing::Not(IsEmpty()))
          << signature_of(step.plan().operations[step.faulty].action);
    }
  }
}

TEST(Verification, NoticesAWrongMaskAndAWriteBesideASlice) {
  FaultyStep step("branches", Precision::fp16);
  const auto& normalize = step.choose<plan::Normalize>("direct.conv");
  step.distort(normalize.mask, [](auto& bits) { *std::ranges::find(bits, 0) = 1; });
  EXPECT_THAT(step.check().failures, ElementsAre(HasSubstr("mask is 1 at")));
  step.distort(normalize.y.channels(normalize.y.c, 1), [](auto& values) { values[0] = 77; });
  EXPECT_THAT(step.check().failures, ElementsAre(HasSubstr("y was written outside")));
}

TEST(Verification, NoticesFusedSumsThatAreOffByAFewRoundings) {
  FaultyStep step("bottleneck_odd", Precision::fp16);
  const auto& fused = step.choose<plan::FusedConv1x1>("block1.a.conv");
  step.distort(fused.sums, [](auto& sums) { sums.back() *= 1 + 0x1p-8; });
  EXPECT_THAT(step.check().failures, ElementsAre(HasSubstr("): sums is")));
}

// A prologue that also normalizes the padding gives each of its channels relu(offset) there.
TEST(Verification, NoticesAPrologueWhosePaddingDoesNotStayZero) {
  FaultyStep step("bottleneck", Precision::fp16);
  test::roughen_parameters(step);
  const auto parts = parts_of(step.choose<plan::Fused>("block1.b.conv"));
  const plan::Norm norm = std::get<plan::Normalize>(parts.at(0)).first;
  const auto conv = std::get<plan::ConvForward>(parts.at(1));
  step.distort(conv.y, [&](std::vector<double>& y) {
    const auto read = [&](const plan::Tensor& tensor) { return device::read_tensor(step, tensor); };
    const auto weights = read(conv.weights), moments = read(norm.moments);
    const auto scale = read(norm.scale), shift = read(norm.shift);
    const int channels = conv.x.c;
    for (std::size_t i = 0; i < y.size(); ++i) {
      if (i % conv.y.w != 0) continue;  // only the padding on the left, in the window's middle row
      const std::size_t filter = i / conv.y.w / conv.y.h % conv.y.c;
      for (int c = 0; c < channels; ++c) {
        const double padding = shift[c] - scale[c] * moments[channels + c] * moments[c];
        y[i] += weights[(filter * channels + c) * 9 + 3] * std::max(padding, 0.0);
      }
    }
  });
  EXPECT_THAT(step.check().failures,
              ::testing::Contains(AllOf(HasSubstr("(conv_forward: normalize relu"),
                                        HasSubstr("): y is"), HasSubstr(",0] where"))));
}

TEST(Verification, ComparesRepeatedOperationsOnceIfAsked) {
  FaultyStep step("bottleneck", Precision::fp32);
  const Findings findings = step.check(Coverage::distinct);
  EXPECT_THAT(findings.failures, IsEmpty());
  EXPECT_LT(findings.compared, std::ssize(step.plan().operations));
  EXPECT_EQ(device::steps_done(step), 1);
}

}  // namespace
}  // namespace scalebench::measure
