// Which engines of ours each generation offers for each shape. It needs no GPU. The other tests
// take whatever is offered, so without this one a kernel that stopped taking its shapes would not
// fail.

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

#include "device/cuda/providers/provider.hpp"
#include "model/catalogue.hpp"
#include "support/tiny_graphs.hpp"

namespace scalebench::test {
namespace {

struct Offer {
  plan::Kernels kernels;
  plan::Precision precision;
};

std::string file_of(const Offer& offer) {
  return fmt::format("{}_{}", name_of(offer.kernels), name_of(offer.precision));
}

void PrintTo(const Offer& offer, std::ostream* out) { *out << file_of(offer); }

class OfferedEngines : public ::testing::TestWithParam<Offer> {
 protected:
  void SetUp() override {
    const plan::Generation generation = generation_for(workload.kernels, {});
    providers = device::cuda::all_providers();
    std::erase_if(providers, [&](const auto& provider) {
      return provider.library != plan::Library::own || provider.first != generation;
    });
    if (providers.empty()) GTEST_SKIP() << "this build lacks these kernels";
  }

  std::vector<std::string> engines_of(const plan::Action& action) {
    std::vector<std::string> names;
    for (const auto& provider : providers) {
      for (const auto& method : provider.methods({action, workload, card})) {
        names.push_back(method.engine.name);
      }
    }
    return names;
  }

  // A line for the first layer of each shape.
  std::string lines_of(const char* model, const plan::Abilities& abilities) {
    const model::Graph graph = model::make_model(model);
    const plan::Plan plan = make_plan(graph, workload, abilities,
                                      with_all_fusions(graph, workload, abilities, {{}, 4}));
    std::string lines;
    for (const plan::Operation& operation : plan.operations) {
      if (!has_engines(operation.action)) continue;
      const std::vector<std::string> engines = engines_of(operation.action);
      if (engines.empty() || !seen.insert(signature_of(operation.action)).second) continue;
      std::vector<std::string_view> kinds;
      for (const plan::Action& part : parts_of(operation.action)) kinds.push_back(kind_of(part));
      lines += fmt::format("{} {}, {}: {}\n", model, operation.layer, fmt::join(kinds, " + "),
                           fmt::join(engines, ", "));
    }
    return lines;
  }

  plan::Workload workload{GetParam().precision, GetParam().kernels, 64};
  std::vector<device::cuda::Provider> providers;
  device::cuda::StreamContext card{80};
  std::set<std::string> seen;
};

TEST_P(OfferedEngines, AreThoseOfTheList) {
  const plan::Abilities abilities{.can_run = [&](const plan::Action& action) {
    return !has_engines(action) || !engines_of(action).empty();
  }};
  std::string offered = lines_of("resnet50", abilities);
  for (const char* model : {"resnet20", "vgg16"}) {
    offered += lines_of(model, with_second_choices(abilities));
  }

  const std::string name = file_of(GetParam()) + ".txt";
  const auto list = std::filesystem::path(SCALEBENCH_SOURCE_DIR) / "tests/fixtures/engines" / name;
  std::ostringstream listed;
  listed << std::ifstream(list).rdbuf();
  if (offered == listed.str()) return;
  const auto now = std::filesystem::path(::testing::TempDir()) / name;
  std::ofstream(now) << offered;
  ADD_FAILURE() << "see `diff " << list.string() << ' ' << now.string()
                << "`. If every change is meant, copy the second file over the first.";
}

INSTANTIATE_TEST_SUITE_P(, OfferedEngines,
                         ::testing::Values(Offer{plan::Kernels::pascal, plan::Precision::fp32},
                                           Offer{plan::Kernels::volta, plan::Precision::fp16},
                                           Offer{plan::Kernels::ampere, plan::Precision::fp16},
                                           Offer{plan::Kernels::ampere, plan::Precision::tf32},
                                           Offer{plan::Kernels::hopper, plan::Precision::fp16},
                                           Offer{plan::Kernels::hopper, plan::Precision::tf32}),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace scalebench::test
