// Every engine that the tuner could choose, against the CPU oracle.

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "bench/every_engine.hpp"
#include "device/cuda/on_gpu.hpp"
#include "device/training.hpp"
#include "support/tiny_graphs.hpp"

namespace scalebench::test {
namespace {

using plan::Kernels;
using plan::Layout;
using plan::Precision;

struct Case {
  test::TinyGraph tiny;
  plan::Workload workload;
  Layout layout = Layout::nhwc;
  bool own = true;  // our engines, or else the libraries'
};

void PrintTo(const Case& c, std::ostream* out) {
  std::string name = fmt::format("{}_{}_{}_{}_{}_{}", c.own ? "own" : "libraries",
                                 name_of(c.workload.kernels), name_of(c.workload.precision),
                                 name_of(c.layout), c.tiny.graph.name, c.tiny.batch_size);
  std::ranges::replace(name, '-', '_');
  *out << name;
}

// Between them, these reach every kernel of ours.
std::vector<plan::Workload> own_workloads() {
  return {{Precision::fp32, Kernels::pascal}, {Precision::fp16_no_tc, Kernels::pascal},
          {Precision::fp16, Kernels::volta},  {Precision::fp16, Kernels::ampere},
          {Precision::bf16, Kernels::ampere}, {Precision::tf32, Kernels::ampere},
          {Precision::fp16, Kernels::hopper}, {Precision::bf16, Kernels::hopper},
          {Precision::tf32, Kernels::hopper}};
}

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const TinyGraph& tiny : tiny_graphs()) {
    for (const plan::Workload& workload : own_workloads()) cases.push_back({tiny, workload});
  }
  // With these batches a block takes several tiles, and its pipeline goes round.
  for (const auto& [name, batch_size] : {std::pair{"bottleneck_odd", 2401},
                                         {"wide_basic", 31},
                                         {"stem_of_even_size", 201},
                                         {"stem_of_even_output", 501},
                                         {"wide_bottleneck", 421}}) {
    for (const Kernels kernels : {Kernels::volta, Kernels::ampere, Kernels::hopper}) {
      cases.push_back({{tiny_graph(name).graph, batch_size}, {Precision::fp16, kernels}});
    }
  }
  for (const Kernels kernels : {Kernels::volta, Kernels::ampere, Kernels::hopper}) {
    cases.push_back({{tiny_graph("bottleneck").graph, 241}, {Precision::fp16, kernels}});
  }
  for (const auto& [name, batch_size] : {std::pair{"inverted", 75}, {"grouped", 271}}) {
    cases.push_back({{tiny_graph(name).graph, batch_size}, {Precision::fp16, Kernels::ampere}});
  }
  cases.push_back({{tiny_graph("wide_vgg").graph, 401}, {Precision::fp16, Kernels::hopper}});
  cases.push_back({{tiny_graph("bottleneck_odd").graph, 2401}, {Precision::tf32, Kernels::hopper}});
  for (const char* name : {"basic_odd", "wide_bottleneck", "biases"}) {
    for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::fp16,
                                      Precision::bf16, Precision::fp16_no_tc}) {
      cases.push_back({tiny_graph(name), {precision}, Layout::nhwc, false});
      if (plan::allows_tensor_cores(precision)) continue;
      cases.push_back({tiny_graph(name), {precision}, Layout::nchw, false});
    }
  }
  return cases;
}

bool has_second_choices(const TinyGraph& tiny) {
  return tiny.graph.name == "bottleneck" || tiny.graph.name == "wide_vgg";
}

class EveryEngine : public OnGpu, public ::testing::WithParamInterface<Case> {};

TEST_P(EveryEngine, MatchesTheOracle) {
  const Case& c = GetParam();
  if (!has(c.workload)) GTEST_SKIP() << "this GPU or build lacks these kernels or this precision";
  const auto of_this_case = [&](const plan::Operation& /*operation*/, const plan::Engine* engine) {
    return engine != nullptr && (engine->library == plan::Library::own) == c.own;
  };
  int rounds = 0;
  std::vector plans{
      tiny_plan(*gpu, c.tiny, c.workload, {c.layout, c.layout == Layout::nhwc ? 4 : 3}, true),
      tiny_plan(*gpu, c.tiny, c.workload, {c.layout, 3}, false)};
  if (c.own && has_second_choices(c.tiny))
    plans.push_back(second_choice_plan(*gpu, c.tiny, c.workload));
  for (const plan::Plan& plan : plans) {
    bench::for_every_engine(*gpu, plan, of_this_case,
                            [&](device::Executable& tested, const measure::Selection& is_new) {
                              device::restart(tested,
                                              plan::scales_loss(c.workload.precision) ? 64 : 1);
                              roughen_parameters(tested);
                              expect_operations_match(tested, is_new);
                              ++rounds;
                            });
  }
  // offered_engines_test.cpp makes sure that this hides no lost kernel.
  if (rounds == 0) GTEST_SKIP() << "no such engine takes this network's shapes";
}

INSTANTIATE_TEST_SUITE_P(, EveryEngine, ::testing::ValuesIn(all_cases()),
                         ::testing::PrintToStringParamName());

// Nothing but one step on each of our engines, to keep a run under compute-sanitizer short.
class EveryEngineForTheSanitizer : public EveryEngine {};

TEST_P(EveryEngineForTheSanitizer, GivesAFiniteLoss) {
  const Case& c = GetParam();
  if (!has(c.workload)) GTEST_SKIP() << "this GPU or build lacks these kernels or this precision";
  bench::for_every_engine(
      *gpu,
      c.tiny.graph.name == "wide_vgg"
          ? second_choice_plan(*gpu, c.tiny, c.workload)
          : tiny_plan(*gpu, c.tiny, c.workload, {Layout::nhwc, 4}, true),
      [](const plan::Operation& /*operation*/, const plan::Engine* engine) {
        return engine != nullptr && engine->library == plan::Library::own;
      },
      [](device::Executable& tested, const measure::Selection& /*is_new*/) {
        tested.run_steps(1, device::Communication::off, no_progress);
        EXPECT_TRUE(std::isfinite(device::latest_losses(tested, 1).at(0)));
      });
}

std::vector<Case> sanitizer_cases() {
  std::vector<Case> cases;
  for (const plan::Workload& workload : own_workloads()) {
    if (workload.precision == Precision::bf16) continue;  // it has the addresses of fp16
    for (const char* name :
         {"bottleneck", "strided_bottleneck", "wide_vgg", "slim_basic", "stem_of_even_size",
          "stem_of_even_output", "inverted", "gated", "convnext", "grouped"}) {
      cases.push_back({tiny_graph(name), workload});
    }
  }
  std::vector<plan::Workload> workloads = own_workloads();
  workloads.push_back({Precision::fp8, Kernels::hopper});
  for (const plan::Workload& workload : workloads) {
    for (const char* name : {"gpt", "llama", "qwen2_odd", "qwen3", "vit"}) {
      cases.push_back({tiny_graph(name), workload});
    }
  }
  return cases;
}

INSTANTIATE_TEST_SUITE_P(, EveryEngineForTheSanitizer, ::testing::ValuesIn(sanitizer_cases()),
                         ::testing::PrintToStringParamName());

TEST(GpuTests, TellAMachineWithAGpuFromOneWithout) {
  const auto bus = std::filesystem::path(::testing::TempDir()) / fmt::format("pci{}", getpid());
  const auto plug_in = [&](const char* address, const char* vendor, const char* kind) {
    std::filesystem::create_directories(bus / address);
    std::ofstream(bus / address / "vendor") << vendor << '\n';
    std::ofstream(bus / address / "class") << kind << '\n';
  };
  EXPECT_FALSE(lists_nvidia_gpu(bus));
  plug_in("another maker's GPU", "0x1002", "0x030000");
  plug_in("an NVIDIA bridge", "0x10de", "0x068000");
  EXPECT_FALSE(lists_nvidia_gpu(bus));
  plug_in("an NVIDIA GPU", "0x10de", "0x030200");
  EXPECT_TRUE(lists_nvidia_gpu(bus));
  std::filesystem::remove_all(bus);
}

}  // namespace
}  // namespace scalebench::test
