#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "analysis/diagnosis/rules.hpp"
#include "analysis/predict/step_model.hpp"
#include "plan/plan.hpp"
#include "results/naming.hpp"
#include "rules/network.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

using results::Curve;
using results::Point;

constexpr double kGoodEfficiency = 0.95;
constexpr double kAimedEfficiency = 0.9;
constexpr double kNotableShare = 0.02;  // of the ideal step
constexpr std::size_t kWorstCurves = 3;

// Of a pass; only the last backward pass of a step can hide the allreduce.
constexpr double kBackwardShare = 2.0 / 3;

// The step without its communication. A negative loss is noise, and advice must not count on it.
double compute_ms(const results::LostTime& lost) {
  return lost.ideal_ms + std::fmax(lost.slower_gpus_ms, 0) + std::fmax(lost.stragglers_ms, 0);
}

// The whole allreduce's time: by the system's probe, or else what showed plus what the
// backward pass can have hidden.
double allreduce_ms(const results::Results& results, const Curve& curve, const Point& point,
                    double hidden_ms) {
  double gb_per_sec = results::kNoFigure;
  for (const results::Probe& probe : results.probes) {
    if (probe.label != curve.label) continue;
    for (const results::ProbeCase& one : probe.cases) {
      if (probe.name == "allreduce" && one.variant == "all" && one.gpus == point.gpus) {
        gb_per_sec = std::fmax(gb_per_sec, one.algorithm_gb_per_sec);
      }
    }
  }
  const double probed = point.allreduce_bytes / gb_per_sec / 1e6;
  return probed > 0 ? probed : point.lost.communication_ms + hidden_ms;
}

// More passes share one allreduce, but the other losses come back with each pass.
std::string accumulation_advice(const Curve& curve, const results::LostTime& lost) {
  const double room_ms = lost.ideal_ms / kAimedEfficiency - compute_ms(lost);
  const double passes = std::ceil(curve.accumulate * lost.communication_ms / room_ms);
  if (!(room_ms > 0) || passes > plan::kMostPasses) {
    return "--accumulate would gain, but would not reach 90%.";
  }
  return fmt::format(
      "--accumulate {:.0f} would reach 90%, with {:.3g} times the batch for each update.", passes,
      passes / curve.accumulate);
}

// Half of the allreduce goes, but what is left still slows the compute beside it.
std::string precision_advice(const results::LostTime& lost, double whole_ms, bool below_aim) {
  const double left_ms =
      std::max(lost.communication_ms - whole_ms / 2,
               std::min(lost.communication_ms, kExpected.interference * whole_ms) / 2);
  const double efficiency = lost.ideal_ms / (compute_ms(lost) + left_ms);
  if (!below_aim) return "--allreduce-precision fp16 would halve its bytes.";
  return efficiency >= kAimedEfficiency
             ? "--allreduce-precision fp16 would halve its bytes, which alone would reach 90%."
             : fmt::format(
                   "--allreduce-precision fp16 would halve its bytes, which alone gives about "
                   "{:.0f}%.",
                   std::floor(100 * efficiency));
}

std::string communication_fix(const results::Results& results, const Curve& curve,
                              const Point& point) {
  const results::LostTime& lost = point.lost;
  const bool sockets = text::contains(point.link, "socket");
  if (sockets && point.nodes == 1) {
    const rules::Verdict cause = *rules::judge_transports("NET/Socket", true, false);
    return cause.message + " " + cause.advice;
  }
  const bool overlaps = curve.overlap != false;
  const double backward_ms =
      kBackwardShare * (lost.ideal_ms + lost.slower_gpus_ms) / curve.accumulate;
  const double whole_ms = allreduce_ms(results, curve, point, overlaps ? backward_ms : 0);
  const bool below_aim = point.efficiency < kAimedEfficiency;
  std::vector<std::string> advice;
  if (sockets) advice.emplace_back("NCCL used TCP sockets between the nodes.");
  if (!overlaps && curve.bucket_auto != true) {
    advice.emplace_back("Without --no-overlap, the backward pass would hide some of it.");
  } else if (whole_ms > backward_ms && point.batch_size) {
    advice.push_back(
        fmt::format("A batch of about {:.0f} a GPU would give the backward pass time to hide it.",
                    8 * std::ceil(*point.batch_size * whole_ms / backward_ms / 8)));
  } else if (whole_ms > 0) {
    advice.emplace_back("The link is fast enough to hide it.");
  }
  if (below_aim && curve.scaling == results::Scaling::weak)
    advice.push_back(accumulation_advice(curve, lost));
  if (curve.allreduce_precision == "fp32" && !ran_on_cpu(curve)) {
    advice.push_back(precision_advice(lost, whole_ms, below_aim));
  }
  return fmt::format("{}", fmt::join(advice, " "));
}

std::string why_faster_than_ideal(const Curve& curve) {
  if (curve.baseline_gpus > 1) {
    return fmt::format("the ideal is the step of {} GPUs, which communicate too",
                       *curve.baseline_gpus);
  }
  return curve.parallelism.shard == results::Shard::none
             ? "the GPUs' speed changed between measurements"
             : "each GPU updates only its shard of the weights";
}

// A part is negative when the GPUs ran faster than the baseline did. That is no loss.
std::string lost_parts(const Curve& curve, const results::LostTime& lost) {
  std::vector<std::string> parts;
  for (const auto& [milliseconds, cause] :
       {std::pair{lost.communication_ms, "communication"},
        std::pair{lost.stragglers_ms, "stragglers"},
        std::pair{lost.slower_gpus_ms, "every GPU being slower"}}) {
    if (milliseconds < 0.005) continue;
    parts.push_back(fmt::format("{:.2f}{} to {}", milliseconds, parts.empty() ? " ms" : "", cause));
  }
  std::string text = parts.empty() ? "under 0.01 ms." : fmt::format("{}.", fmt::join(parts, ", "));
  const double regained = std::fmax(-lost.communication_ms, 0) + std::fmax(-lost.stragglers_ms, 0) +
                          std::fmax(-lost.slower_gpus_ms, 0);
  if (regained >= 0.005) {
    text +=
        fmt::format(" It wins back {:.2f} ms, because {}.", regained, why_faster_than_ideal(curve));
  }
  return text;
}

std::string scaling_loss(const results::Results& results, const Curve& curve, const Point& point) {
  const results::LostTime& lost = point.lost;
  std::string fix;
  if (lost.communication_ms >= std::max(lost.slower_gpus_ms, lost.stragglers_ms)) {
    if (only_replicates(curve)) fix = communication_fix(results, curve, point);
  } else if (lost.stragglers_ms >= lost.slower_gpus_ms) {
    fix = "show --by gpu gives each GPU's own time.";
  } else if (curve.scaling == results::Scaling::strong) {
    fix = "Each GPU's share of the batch is too small to fill it; raise --global-batch-size.";
  } else if (curve.source == results::Source::measured) {
    fix = "The ranks share something that limits them: power, cooling or CPU cores.";
  }
  if (lost.communication_ms > kNotableShare * lost.ideal_ms && curve.bucket_auto != true &&
      curve.overlap != false && only_replicates(curve)) {
    fix += fmt::format("{}--bucket-mb auto finds the best bucket size for this link.",
                       fix.empty() ? "" : " ");
  }
  return fmt::format("{} scales at {:.0f}%. Beyond the ideal {:.2f} ms, a step loses {}{}{}",
                     point_name(curve, point), 100 * point.efficiency, lost.ideal_ms,
                     lost_parts(curve, lost), fix.empty() ? "" : " ", fix);
}

}  // namespace

Findings what_scaling_lost(const results::Results& results) {
  const results::NamesIn names(results);
  std::multimap<double, std::string> by_efficiency;
  for (const Curve& curve : results.curves) {
    if (!ran_its_step(curve) || std::ranges::none_of(curve.points, has_rate)) continue;
    const Point& point = *std::find_if(curve.points.rbegin(), curve.points.rend(), has_rate);
    const results::LostTime& lost = point.lost;
    if (point.efficiency < kGoodEfficiency && lost.ideal_ms > 0 &&
        lost.communication_ms + lost.stragglers_ms + lost.slower_gpus_ms > 0) {
      by_efficiency.emplace(point.efficiency,
                            names.prefix(curve) + scaling_loss(results, curve, point));
    }
  }
  Findings findings;
  for (const auto& [efficiency, text] : by_efficiency) {
    if (findings.size() < kWorstCurves) findings.push_back({"scaling-loss", text});
  }
  return findings;
}

}  // namespace scalebench::analysis
