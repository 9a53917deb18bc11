#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <tuple>

#include "analysis/compare/history/changes.hpp"
#include "analysis/compare/history/dates.hpp"
#include "analysis/compare/stages.hpp"
#include "error/error.hpp"
#include "results/naming.hpp"
#include "results/statistics.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

using namespace results;

// The chances that an unchanged system gets a change in any of its points, and of its probes.
constexpr double kPointsRisk = 0.03;
constexpr double kProbesRisk = 0.01;

constexpr std::size_t kFirstRuns = 10;
constexpr std::size_t kLongestLabel = 100;

using Trait = std::function<std::string(const DatedRun&)>;

// Hosts or links that ran side by side have a history each. Those that took turns share one.
bool ran_side_by_side(const std::vector<DatedRun>& runs, const Trait& trait) {
  std::set<std::string> values;
  std::set<std::time_t> days;
  std::set<std::pair<std::time_t, std::string>> both;
  std::size_t turns = 0;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    values.insert(trait(runs[i]));
    days.insert(runs[i].time / kSecondsInADay);
    both.emplace(runs[i].time / kSecondsInADay, trait(runs[i]));
    turns += i == 0 || trait(runs[i]) != trait(runs[i - 1]) ? 1 : 0;
  }
  return turns > values.size() && 2 * both.size() >= 3 * days.size();
}

std::vector<History> parted_by(const Trait& trait, std::string_view word,
                               std::vector<History> histories) {
  std::vector<History> parted;
  for (History& history : histories) {
    if (!ran_side_by_side(history.runs, trait)) {
      parted.push_back(std::move(history));
      continue;
    }
    std::map<std::string, std::vector<DatedRun>> parts;
    for (DatedRun& run : history.runs) parts[trait(run)].push_back(std::move(run));
    for (auto& [value, runs] : parts) {
      parted.push_back({value.empty() ? history.name
                                      : fmt::format("{} {} {}", history.name, word,
                                                    text::shortened(value, kLongestLabel)),
                        std::move(runs)});
    }
  }
  return parted;
}

// The order does not depend on that of the files, and a copy of a run counts once.
void put_in_order(std::vector<DatedRun>& runs) {
  const auto identity = [](const DatedRun& run) {
    return std::tuple(run.time, std::cref(run.host), std::fmax(run.rate, 0),
                      run.point ? std::string_view(run.point->link) : "");
  };
  const auto key = [](const DatedRun& run) {
    return std::tuple<std::time_t, const std::string&, const std::string&>(run.time, run.host,
                                                                           run.input->name);
  };
  std::ranges::stable_sort(runs, {}, key);
  std::map<std::tuple<std::time_t, std::string, double, std::string_view>, const Input*> seen;
  std::erase_if(runs, [&](const DatedRun& run) {
    return seen.emplace(identity(run), run.input).first->second != run.input;
  });
}

std::vector<History> histories_of(const std::vector<Reading>& readings,
                                  const std::map<std::string, std::time_t>& times) {
  std::map<std::pair<Task, std::string>, std::vector<DatedRun>> series;
  for (const Reading& reading : readings) {
    const auto time = times.find(start_of(reading));
    if (time == times.end()) continue;
    Task task(reading);
    // A new build may bring new kernels.
    std::erase_if(task.setup, [](const auto& trait) { return trait.first == "kernel_generation"; });
    series[{std::move(task), reading.label()}].push_back({reading, time->second});
  }
  std::vector<History> histories;
  for (auto& [key, runs] : series) {
    put_in_order(runs);
    const std::string label = text::shortened(key.second, kLongestLabel);
    histories.push_back({marked_name(label, runs.front().source()), std::move(runs)});
  }
  histories = parted_by([](const DatedRun& run) { return run.host; }, "on", std::move(histories));
  return parted_by([](const DatedRun& run) { return run.point ? run.point->link : ""; }, "over",
                   std::move(histories));
}

void add_differences(const std::vector<DatedRun>& runs, Level& level) {
  for (const int offset : {0, -1, 1, -2, 2}) {
    const std::size_t run = level.first_run + offset;
    level.differences = differences_between(runs[run - 1], runs[run]);
    if (level.differences.empty()) continue;
    level.differences_offset = offset;
    return;
  }
}

void find_levels(const CompareOptions& options, double risk, History& history) {
  std::vector<DatedRun>& runs = history.runs;
  std::vector<std::size_t> rated;
  std::vector<double> logarithms;
  std::set<std::time_t> times;
  std::set<std::string_view> hosts;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (!runs[i].has_rate()) continue;
    rated.push_back(i);
    logarithms.push_back(std::log(runs[i].rate));
    times.insert(runs[i].time);
    hosts.insert(runs[i].host);
  }
  if (rated.empty()) return;
  history.is_long = times.size() >= 2 * kLastingRuns && 2 * rated.size() >= 3 * hosts.size();
  const double least_change =
      std::fmin(options.tolerance, std::abs(1 - options.fail_below.value_or(0)));
  const Steps steps =
      find_steps(logarithms, options.deviation(runs.front().probe), least_change, risk);
  for (std::size_t i = 0; i < steps.starts.size(); ++i) {
    const bool last = i + 1 == steps.starts.size();
    Level& level = history.levels.emplace_back(i == 0 ? 0 : rated[steps.starts[i]],
                                               last ? runs.size() : rated[steps.starts[i + 1]],
                                               std::exp(steps.levels[i]));
    if (i == 0) continue;
    level.factor = std::exp(steps.levels[i] - steps.levels[i - 1]);
    add_differences(runs, level);
  }
  std::vector<double> first_rates;
  for (std::size_t i = 0; i < rated.size(); ++i) {
    runs[rated[i]].stray = steps.stray[i];
    // In a short series the last run is the one in question.
    const bool early = i < kFirstRuns && (i == 0 || i + 1 < rated.size());
    if (early && rated[i] < history.levels[0].end_run) first_rates.push_back(runs[rated[i]].rate);
  }
  const double first_rate = median(first_rates);
  for (const std::size_t i : rated) runs[i].ratio = runs[i].rate / first_rate;
}

// Without --by time, dates that cannot be read cost only the history.
std::map<std::string, std::time_t> read_dates(const std::vector<Reading>& readings,
                                              Comparison& comparison) {
  const bool asked = comparison.options.rows == Rows::runs;
  std::set<std::string> dates;
  std::set<std::string> undated;
  for (const Reading& reading : readings) {
    std::string date = start_of(reading);
    if (date.empty()) undated.insert(reading.input->name);
    if (!date.empty()) dates.insert(std::move(date));
  }
  if (asked && dates.empty()) {
    throw InputError(
        "--by time needs the date of each run. Results files have it, and CSV gives it in a column "
        "`started`");
  }
  if (!asked && dates.size() < 2 * kLastingRuns) return {};
  if (!undated.empty()) {
    comparison.history_notices.push_back(fmt::format(
        "The history leaves out the runs that have no date, in {}{}.", *undated.begin(),
        undated.size() == 1 ? "" : " and " + counted(undated.size() - 1, "other file")));
  }
  try {
    return times_of(dates);
  } catch (const InputError& error) {
    if (asked) throw;
    comparison.history_notices.push_back(
        fmt::format("There is no history, because {}.", error.what()));
    return {};
  }
}

bool opens_on_history(const std::vector<Reading>& readings, const Comparison& comparison) {
  const CompareOptions& options = comparison.options;
  if (options.rows == Rows::runs) return true;
  // A gate keeps the first file as its baseline, unless that is the only one.
  const bool open = options.fail_below
                        ? comparison.inputs.size() == 1 && options.rows != Rows::hosts
                        : options.rows == Rows::open;
  const auto is_like_the_first = [&](const Reading& reading) {
    return reading.label() == readings.front().label() && reading.card == readings.front().card;
  };
  return open && options.baselines.empty() && !options.budget &&
         std::ranges::any_of(comparison.histories, &History::is_long) &&
         std::ranges::all_of(readings, is_like_the_first);
}

}  // namespace

void add_histories(const std::vector<Reading>& readings, Comparison& comparison) {
  comparison.histories = histories_of(readings, read_dates(readings, comparison));
  const auto family_of = [](const History& history) {
    return std::pair(history.name, history.last().point != nullptr);
  };
  std::map<std::pair<std::string, bool>, double> sizes;
  for (const History& history : comparison.histories) ++sizes[family_of(history)];
  for (History& history : comparison.histories) {
    const double risk = history.last().point != nullptr ? kPointsRisk : kProbesRisk;
    find_levels(comparison.options, risk / sizes[family_of(history)], history);
  }
  comparison.opens_on_history = opens_on_history(readings, comparison);
}

}  // namespace scalebench::analysis
