#include <fmt/format.h>

#include <algorithm>

#include "analysis/compare/gate/parts.hpp"
#include "analysis/compare/outliers.hpp"
#include "results/statistics.hpp"

// Each history against its own first runs.
namespace scalebench::analysis {
namespace {

using namespace results;

// Empty unless the latest level is under the ratio.
std::string lasting_drop_of(const History& history, double least) {
  if (history.levels.size() < 2) return "";
  const double first = history.levels.front().rate;
  const double ratio = history.levels.back().rate / first;
  if (ratio >= least) return "";
  auto since = history.levels.end() - 1;
  while (since > history.levels.begin() + 1 && (since - 1)->rate < least * first) --since;
  return fmt::format("{}, since {}", slowness_text(ratio, "its first runs", least),
                     start_of(history.runs[since->first_run]));
}

// Whether its next run is overdue, while others have gone on.
bool has_stopped(const History& history, std::time_t latest) {
  constexpr double kShareOfTheGap = 0.75;  // a job may wait in the queue
  std::vector<double> gaps;
  for (std::size_t i = 1; i < history.runs.size(); ++i) {
    const auto gap = static_cast<double>(history.runs[i].time - history.runs[i - 1].time);
    if (gap > 0) gaps.push_back(gap);
  }
  return static_cast<double>(latest - history.last().time) > kShareOfTheGap * median(gaps);
}

Assessment assess_history(const History& history, std::time_t latest,
                          const CompareOptions& options) {
  const double least = *options.fail_below;
  const DatedRun& last = history.last();
  if (history.levels.empty()) return {Standing::not_judged, "no run has a rate"};
  if (has_stopped(history, latest)) {
    return {Standing::failed, "is missing after " + start_of(last)};
  }
  std::vector<Estimate> first_runs;
  for (std::size_t i = 0; i < history.runs.size(); ++i) {
    const DatedRun& run = history.runs[i];
    if (!run.has_rate() && !first_runs.empty()) {
      return {Standing::failed,
              fmt::format("was ok and is {} on {}", name_of(run.status), start_of(run))};
    }
    if (run.ratio <= collapse_ratio(run.probe) && run.ratio < least) {
      return {Standing::failed,
              slowness_text(run.ratio, "its first runs", least) + ", on " + start_of(run)};
    }
    if (run.has_rate() && i < history.levels.front().end_run && &run != &last) {
      first_runs.push_back({run.rate});
    }
  }
  if (first_runs.empty()) return {Standing::not_judged, "it has only one run with a rate"};
  return assess_rates(first_runs, std::vector<Estimate>{{last.rate}}, true, last.probe, options);
}

}  // namespace

void judge_histories(const Comparison& comparison, Gate& gate) {
  if (!comparison.options.baselines.empty()) return;
  const bool alone = comparison.yardstick == Yardstick::first_runs;
  std::time_t latest = 0;
  for (const History& history : comparison.histories)
    latest = std::max(latest, history.last().time);
  for (const History& history : comparison.histories) {
    if (!alone && !history.is_long) continue;
    const std::string subject = history.name + ": " + work_name(history.last());
    if (std::string drop = lasting_drop_of(history, *comparison.options.fail_below);
        !drop.empty()) {
      gate.rulings.push_back({subject, Standing::failed, std::move(drop)});
    } else if (alone) {
      Assessment assessment = assess_history(history, latest, comparison.options);
      gate.rulings.push_back({subject, assessment.standing, std::move(assessment.reason)});
    }
  }
  if (!alone) return;
  for (const Input& input : comparison.inputs) {
    for (const Reading& reading : readings_in(input)) {
      if (!start_of(reading).empty()) continue;
      gate.rulings.push_back(
          {input.name + ": " + work_name(reading), Standing::not_judged, "it has no date"});
    }
  }
}

}  // namespace scalebench::analysis
