#include "check/baseline.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "cards/gpu_catalogue.hpp"
#include "error/error.hpp"
#include "results/acceptance.hpp"
#include "results/file.hpp"

namespace scalebench::check {
namespace {

using results::ProbeCase;

constexpr std::string_view kMakeOne =
    "Make one on a good node of this kind, with scalebench check -o";

// Empty if there is none.
std::string first_failure(const results::Results& file) {
  const auto row = std::ranges::find(file.checks, Status::fail, &results::CheckRecord::status);
  if (row != file.checks.end()) return failure_text(*row);
  if (!file.alarms.empty()) return file.alarms.front().text;
  for (const results::Probe& probe : file.probes) {
    const auto one = std::ranges::find(probe.cases, results::Status::invalid, &ProbeCase::status);
    if (one != probe.cases.end()) {
      return fmt::format("{} {} is invalid: {}.", probe.name, one->variant, one->reason);
    }
  }
  return "";
}

bool is_same_model(const std::string& gpu, const std::string& other) {
  const analysis::GpuSpec* listed = analysis::find_gpu(gpu);
  return gpu == other || (listed != nullptr && listed == analysis::find_gpu(other));
}

// Whether the workers measure this case for that check.
bool is_case_of(Check check, const ProbeCase& one, const TestOptions& options, const Sizes& sizes) {
  const auto bytes = static_cast<double>(sizes.bandwidth_bytes);
  switch (check) {
    case Check::bandwidth:
      return one.variant == "copy" && (one.size == bytes || one.size == bytes / 4);
    case Check::arithmetic:
      return one.variant == "fp32";
    case Check::gemm:
      return (one.variant == "fp16" || one.variant == "fp32") && one.size == sizes.gemm_order;
    case Check::host_to_gpu:
    case Check::gpu_to_host:
      return one.variant == definition_of(check).name;
    case Check::training_rate:
      return one.variant.starts_with((options.model.empty() ? sizes.model : options.model) + " ");
    case Check::peer_copy:
      return one.variant == "gpu-to-gpu";
    default:
      return one.variant == (check == Check::network ? "pair" : "node") &&
             one.size >= std::min<double>(sizes.collective_bytes, 1 << 30) / 2;
  }
}

bool has_case(const results::Probe& probe, const TestOptions& options, const Sizes& sizes) {
  return std::ranges::any_of(all_checks(), [&](const Definition& check) {
    return check.level <= options.level && check.probe == probe.name &&
           std::ranges::any_of(probe.cases, [&](const ProbeCase& one) {
             return one.status == results::Status::ok && one.rate.value > 0 &&
                    is_case_of(check.check, one, options, sizes);
           });
  });
}

}  // namespace

results::Results load_baseline(const std::string& path) {
  results::Results baseline = results::load(path);
  if (const std::string failure = first_failure(baseline); !failure.empty()) {
    throw InputError(
        fmt::format("--baseline: {} holds a failure, so its rates are no standard. {}. "
                    "The failure is: {}",
                    path, kMakeOne, failure));
  }
  std::erase_if(baseline.probes, [](auto& one) { return one.source != results::Source::measured; });
  if (baseline.probes.empty()) {
    throw InputError(
        fmt::format("--baseline: {} holds no measured rates of probes. {}", path, kMakeOne));
  }
  return {.system = std::move(baseline.system), .probes = std::move(baseline.probes)};
}

std::vector<std::string> require_fit(const results::Results& baseline, const std::string& path,
                                     const Findings& surveyed, const TestOptions& options,
                                     const Sizes& sizes) {
  std::set<std::string> in_hand;
  for (const NodeEvidence& node : surveyed.nodes) {
    for (const Gpu& gpu : selected_gpus(node.survey, options.select_gpus)) in_hand.insert(gpu.name);
  }
  std::set<std::string> known;
  for (const results::Probe& probe : baseline.probes) {
    if (has_case(probe, options, sizes)) known.insert(probe.gpu);
  }
  if (known.empty()) {
    throw InputError(fmt::format(
        "--baseline: {} has none of the rates that this check measures. {}", path, kMakeOne));
  }
  std::vector<std::string> notices;
  for (const std::string& gpu : in_hand) {
    if (std::ranges::any_of(known, [&](auto& one) { return is_same_model(gpu, one); })) continue;
    notices.push_back(
        fmt::format("{} has no rates of the {}, which is judged without it", path, gpu));
  }
  if (!in_hand.empty() && notices.size() == in_hand.size()) {
    throw InputError(
        fmt::format("--baseline: {} has rates of the {}, but this check is of the {}. {}", path,
                    fmt::join(known, " and the "), fmt::join(in_hand, " and the "), kMakeOne));
  }
  return notices;
}

bool went_unused(const results::Results& checked) {
  const auto is_rate = [](const results::CheckRecord& row) { return row.unit.ends_with("/s"); };
  return std::ranges::any_of(checked.checks, is_rate) &&
         std::ranges::count(checked.checks, "the baseline", &results::CheckRecord::source) == 0;
}

}  // namespace scalebench::check
