// The `pascal` convolutions against the CPU oracle, on every window that they treat apart.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "bench/every_engine.hpp"
#include "device/cuda/cuda_device.hpp"
#include "device/cuda/engines.hpp"
#include "device/cuda/on_gpu.hpp"
#include "device/training.hpp"
#include "model/builder.hpp"
#include "model/catalogue.hpp"
#include "support/tiny_graphs.hpp"

namespace scalebench::test {
namespace {

namespace cuda = device::cuda;
using plan::Precision;

// No size is a multiple of a tile. Channels in multiples of 8 have ReLU masks, and the rest do not.
TinyGraph all_windows() {
  using namespace model;
  Builder net("windows", {3, 45, 37});
  LayerId x = net.conv_norm_relu("stem", kImage, 24, same(7, 2));
  x = net.conv_norm_relu("5x5", x, 40, same(5));
  x = net.conv_norm_relu("1x7", x, 20, row(7));
  x = net.conv_norm_relu("7x1", x, 56, column(7));
  x = net.conv_norm_relu("to 64", x, 64, same(1));
  x = net.conv_norm_relu("3x3 of 64", x, 64, same(3));
  x = net.conv_norm_relu("from 64", x, 56, same(1));
  x = net.conv_norm_relu("3x3", x, 120, same(3));
  x = net.conv_norm_relu("1x1", x, 124, same(1));
  x = net.relu(net.convolution("biased", x, 56, valid(3), /*bias=*/true));
  x = net.conv_norm_relu("strided", x, 120, valid(3, 2));
  x = net.conv_norm_relu("1x3", x, 24, row(3));
  x = net.conv_norm_relu("3x1", x, 36, column(3));
  x = net.conv_norm_relu("strided 1x1", x, 12, same(1, 2));
  net.dense("fc", net.global_average_pool("avgpool", x), 10);
  return {net.graph(), 7};
}

// The kernels are planned for so many SMs. With one, small shapes get the large tiles, and Winograd
// convolutions take several chunks.
std::unique_ptr<device::Device> open_planning_for(int multiprocessors) {
  std::vector<cuda::Provider> providers = cuda::all_providers();
  std::erase_if(providers, [](const auto& p) { return p.library == plan::Library::own; });
  const auto pretended = std::make_shared<cuda::StreamContext>(multiprocessors);
  providers.insert(providers.begin(),
                   {plan::Library::own, plan::Generation::pascal, plan::Generation::pascal,
                    [pretended](const cuda::Request& request) {
                      return cuda::pascal_methods({request.action, request.workload, *pretended});
                    }});
  return cuda::open_device(device::visible_gpus().front().uuid, providers);
}

class PascalKernels : public OnGpu,
                      public ::testing::WithParamInterface<std::tuple<Precision, int, bool>> {
 protected:
  // Gives the names of our engines that ran.
  std::set<std::string> expect_engines_match(const TinyGraph& tiny) {
    const auto [precision, multiprocessors, fused] = GetParam();
    const auto tested_gpu = open_planning_for(multiprocessors);
    std::set<std::string> engines;
    bench::for_every_engine(
        *tested_gpu,
        tiny_plan(*tested_gpu, tiny, {precision, plan::Kernels::pascal}, {plan::Layout::nhwc, 4},
                  fused),
        [&](const plan::Operation& /*operation*/, const plan::Engine* engine) {
          if (engine == nullptr || engine->library != plan::Library::own) return false;
          engines.insert(engine->name);
          return true;
        },
        [&](device::Executable& tested, const measure::Selection& is_new) {
          device::restart(tested, plan::scales_loss(tested.plan().workload.precision) ? 64 : 1);
          roughen_parameters(tested);
          expect_operations_match(tested, is_new);
        });
    return engines;
  }
};

// The MLP's sums have 4,128 terms and the classifier's 4,224, so each ends in a short run.
TEST_P(PascalKernels, MatchTheOracleInDeepLinearLayers) {
  const TinyGraph gpt{model::make_model("gpt2:layers=1:width=1032:heads=43:vocab=4200", {}, 37), 5};
  EXPECT_THAT(expect_engines_match(gpt), testing::Contains(testing::StartsWith("fma ")));
}

// The last tile lacks both tokens and channels.
TEST_P(PascalKernels, MatchTheOracleWithAGelu) {
  const TinyGraph gpt{model::make_model("gpt2:layers=1:width=72:heads=3:vocab=64", {}, 37), 9};
  const std::set<std::string> engines = expect_engines_match(gpt);
  const bool fused = std::get<2>(GetParam());
  EXPECT_EQ(std::ranges::any_of(engines, [](const auto& name) { return name.ends_with("gelu"); }),
            fused);
}

TEST_P(PascalKernels, MatchTheOracle) {
  const std::set<std::string> engines = expect_engines_match(all_windows());
  for (const char* name :
       {"fma 128x64", "fma 64x128", "fma 64x64", "fma 128x32", "fma 32x128", "winograd 4x4",
        "winograd 3x3", "winograd 1x4", "winograd 1x3", "fused winograd 2x2"}) {
    EXPECT_THAT(engines, testing::Contains(testing::StartsWith(name)));
  }
}

INSTANTIATE_TEST_SUITE_P(
    , PascalKernels,
    ::testing::Combine(::testing::Values(Precision::fp32, Precision::fp16_no_tc),
                       ::testing::Values(1, 28), ::testing::Bool()),
    [](const auto& named) {
      return fmt::format("{}_{}_sms_{}", name_of(plan::storage_type(std::get<0>(named.param))),
                         std::get<1>(named.param), std::get<2>(named.param) ? "fused" : "plain");
    });

}  // namespace
}  // namespace scalebench::test
