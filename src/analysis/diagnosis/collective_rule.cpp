#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <string>

#include "analysis/diagnosis/rules.hpp"
#include "results/naming.hpp"

namespace scalebench::analysis {
namespace {

using results::CollectiveRecord;
using results::Curve;
using results::Point;

constexpr double kNotablyExposed = 0.05;  // of the step
constexpr std::size_t kMostExposedCurves = 3;

std::string tensor_parallel_advice(const CollectiveRecord& record, const Point& point) {
  const int per_node = point.gpus / point.nodes.value_or(1);
  if (record.gpus > per_node) {
    return fmt::format(
        "It crosses the network. Keep --tensor-parallel at {} or less, the GPUs of one node.",
        per_node);
  }
  return "A larger batch cannot hide it. Use a smaller --tensor-parallel, with --shard full if "
         "the memory is then short.";
}

// These repeat in every pass, so --accumulate does not share them out.
std::string full_sharding_advice(const CollectiveRecord& record, const Curve& curve,
                                 const Point& point) {
  const int within_node = point.gpus / point.nodes.value_or(1) / curve.parallelism.tensor_parallel;
  const std::string batch = "A larger batch gives each block more time to hide it.";
  if (record.gpus > within_node && within_node > 1) {
    return fmt::format("{} If the memory allows, --shard-group {} keeps it within a node.", batch,
                       within_node);
  }
  return batch + " If the memory allows, --shard optimizer sends a third less.";
}

std::string advice_on(const CollectiveRecord& record, const Curve& curve, const Point& point) {
  if (record.carries == "activations") return tensor_parallel_advice(record, point);
  if (curve.parallelism.shard == results::Shard::full && record.collective != "allreduce") {
    return full_sharding_advice(record, curve, point);
  }
  return curve.scaling == results::Scaling::weak
             ? "It runs once a step, so a larger batch or --accumulate makes it count for less."
             : "It runs once a step, so a larger --global-batch-size makes it count for less.";
}

}  // namespace

Findings which_collective_is_exposed(const results::Results& results) {
  const results::NamesIn names(results);
  std::multimap<double, std::string, std::greater<>> by_share;
  for (const Curve& curve : results.curves) {
    const auto last = std::find_if(curve.points.rbegin(), curve.points.rend(), has_rate);
    if (!ran_its_step(curve) || last == curve.points.rend()) continue;
    const Point& point = *last;
    if (point.collectives.empty() || !point.batch_size) continue;
    // The rule on scaling has fuller advice on a lone allreduce.
    if (only_replicates(curve) && !std::isnan(point.efficiency)) continue;
    const double step_ms = 1000 * samples_per_step(curve, point) / point.images_per_sec.value;
    const double share = point.lost.communication_ms / step_ms;
    const CollectiveRecord& worst = *std::ranges::max_element(
        point.collectives, {}, [](const auto& record) { return std::fmax(record.exposed_ms, 0); });
    if (!(share >= kNotablyExposed && worst.exposed_ms > 0)) continue;
    by_share.emplace(
        share,
        fmt::format("{} spends {:.0f}% of its step on exposed communication. The {} of {} over {} "
                    "GPUs costs most: alone, it adds {:.2f} ms. {}",
                    names.of(curve, point), 100 * share, worst.collective, worst.carries,
                    worst.gpus, worst.exposed_ms, advice_on(worst, curve, point)));
  }
  Findings findings;
  for (const auto& [share, text] : by_share) {
    if (findings.size() < kMostExposedCurves) findings.push_back({"exposed-collective", text});
  }
  return findings;
}

}  // namespace scalebench::analysis
