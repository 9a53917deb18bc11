#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "analysis/diagnosis/rules.hpp"
#include "results/naming.hpp"
#include "results/roofline.hpp"
#include "results/work.hpp"

namespace scalebench::analysis {
namespace {

using results::Curve;
using results::Limit;
using results::Point;

struct Bottleneck {
  Limit limit;
  const char* name;
  const char* advice;
};

constexpr auto kBottlenecks = std::to_array<Bottleneck>({
    {Limit::memory, "memory traffic", "More bandwidth would help; more cores would not."},
    {Limit::arithmetic, "arithmetic", "More FLOP/s would help."},
    {Limit::launch, "launches", "A larger batch would help."},
    {Limit::latency, "latency",
     "The kernels leave most of the GPU idle, so a faster GPU would help little."},
});

const Point* smallest_measured(const Curve& curve) {
  if (!ran_its_step(curve)) return nullptr;
  const auto found = std::ranges::find_if(curve.points, has_rate);
  return found == curve.points.end() ? nullptr : &*found;
}

// A point's layers, summed. "Products" are its convolutions and dense layers.
struct StepProfile {
  double all_ms = 0;
  double of_roofline;
  double product_ms = 0;
  double product_flops = 0;
  double product_bytes = 0;
  std::map<Limit, double> ms_by_limit;

  explicit StepProfile(const Point& point) : of_roofline(results::of_roofline(point.layers)) {
    for (const results::LayerRecord& layer : point.layers) {
      all_ms += layer.milliseconds;
      ms_by_limit[layer.limit] += layer.milliseconds;
      if (!(layer.flops > 0)) continue;
      product_ms += layer.milliseconds;
      product_flops += layer.flops;
      product_bytes += layer.bytes;
    }
  }

  [[nodiscard]] bool complete() const { return product_ms > 0 && of_roofline > 0; }
};

std::string fp16_evidence(const Point& fp32, const Point& fp16) {
  const StepProfile before(fp32);
  const StepProfile after(fp16);
  if (!before.complete() || !after.complete()) return "";
  std::string text = fmt::format(
      " Convolutions and dense layers went from {:.2f} to {:.2f} ms. The other operations, where "
      "fp16 can only halve the bytes, went from {:.2f} to {:.2f} ms.",
      before.product_ms, after.product_ms, before.all_ms - before.product_ms,
      after.all_ms - after.product_ms);
  const double peak = fp16.ceilings.tflops;
  const double needed = peak * 1e3 / fp16.ceilings.gb_per_sec;
  if (!(fp16.tensor_core_share > 0 && needed > 0)) return text;
  const double intensity = after.product_flops / after.product_bytes;
  const double reached = after.product_flops / after.product_ms / 1e9 / peak;
  const bool thin = intensity < needed && reached < 0.25;
  return text +
         fmt::format(
             " The convolutions and dense layers do {:.0f} FLOPs a byte, and the tensor "
             "cores need {:.0f} to stay busy. They reach {:.0f}% of the tensor cores' rate.{}",
             intensity, needed, 100 * reached,
             thin ? " They are too thin for tensor cores; wider networks gain more." : "");
}

}  // namespace

// A system's steps with the same bottleneck share one finding.
Findings what_bounds_the_step(const results::Results& results) {
  const results::NamesIn names(results);
  using Group = std::pair<std::string, const Bottleneck*>;  // the system, and its bottleneck
  std::map<Group, std::vector<std::string>> steps;
  std::map<Group, std::set<std::string>> works;
  std::map<const Bottleneck*, std::size_t> in_all_systems;
  for (const Curve& curve : results.curves) {
    const Point* point = smallest_measured(curve);
    if (point == nullptr) continue;
    StepProfile profile(*point);
    if (!profile.complete()) continue;
    const auto ms_of = [&](const Bottleneck& one) { return profile.ms_by_limit[one.limit]; };
    const Bottleneck& largest = *std::ranges::max_element(kBottlenecks, {}, ms_of);
    const Group group{names.prefix(curve), &largest};
    ++in_all_systems[&largest];
    works[group].insert(work_name(curve));
    steps[group].push_back(fmt::format(
        "{} (such operations take {:.0f}% of the step; all run at {:.0f}% of their rooflines)",
        point_name(curve, *point), 100 * ms_of(largest) / profile.all_ms,
        100 * profile.of_roofline));
  }
  Findings findings;
  for (const auto& [group, details] : steps) {
    const auto& [system, bottleneck] = group;
    const std::string brief =
        fmt::format("{}{} {} bound mostly by {}. {}", system.empty() ? "" : "On " + system,
                    fmt::join(works[group], "; "), works[group].size() == 1 ? "is" : "are",
                    bottleneck->name, bottleneck->advice);
    const std::string full = fmt::format(
        "{} step is bound mostly by {} in {}. {}", system.empty() ? "The" : "On " + system + "the",
        bottleneck->name, fmt::join(details, "; "), bottleneck->advice);
    constexpr std::size_t kMostDetailed = 4;  // more would fill the screen
    findings.push_back({"bound", in_all_systems[bottleneck] > kMostDetailed ? brief : full, false,
                        std::nullopt, brief});
  }
  return findings;
}

Findings why_fp16_gained(const results::Results& results) {
  const auto work = [](const Curve& curve, const Point& point) {
    return std::tuple(curve.label, curve.source, results::Work(curve, point).in_any_precision());
  };
  std::map<decltype(work({}, {})), const Point*> in_fp32;
  for (const Curve& curve : results.curves) {
    const Point* point = smallest_measured(curve);
    if (point != nullptr && curve.precision == "fp32") in_fp32[work(curve, *point)] = point;
  }
  const results::NamesIn names(results);
  Findings findings;
  for (const Curve& curve : results.curves) {
    const Point* point = smallest_measured(curve);
    if (point == nullptr || curve.precision != "fp16" || !(point->tensor_core_share >= 0)) continue;
    const auto fp32 = in_fp32.find(work(curve, *point));
    if (fp32 == in_fp32.end()) continue;
    const std::string evidence = fp16_evidence(*fp32->second, *point);
    const std::string cores =
        point->tensor_core_share > 0
            ? fmt::format("with {:.0f}% of its FLOPs on tensor cores",
                          100 * point->tensor_core_share)
            : "with no tensor cores, so it computes in fp32 and saves only memory traffic";
    const double gain = point->images_per_sec.value / fp32->second->images_per_sec.value;
    // With tensor cores and a good gain, there is nothing to say that the table does not.
    if (evidence.empty() && point->tensor_core_share > 0.9 && gain > 1.5) continue;
    findings.push_back(
        {"fp16-gain",
         fmt::format("{} runs at {:.2f} times fp32's rate, {}.{}", names.of(curve, *point), gain,
                     cores,
                     evidence.empty() ? " --explain shows where its time goes." : evidence)});
  }
  return findings;
}

}  // namespace scalebench::analysis
