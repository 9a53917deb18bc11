#include "report/comparison/history_text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "analysis/compare/history/changes.hpp"
#include "report/record_cells.hpp"
#include "results/naming.hpp"

namespace scalebench::report {
namespace {

using analysis::Comparison;
using analysis::DatedRun;
using analysis::History;
using analysis::Level;
using results::counted;

constexpr std::size_t kChangesNamed = 10;

// Lower is worse.
struct News {
  std::tuple<bool, bool, double> rank;  // is over; is of a probe; the ratio
  std::string text;
  std::size_t likes = 0;  // other work that did the same
};

double present_ratio(const History& history) {
  return history.levels.back().rate / history.levels.front().rate;
}

std::string differences_text(const Level& level) {
  const int offset = level.differences_offset;
  const std::string when = offset == 0 ? ""
                                       : fmt::format(" ({} {})", counted(std::abs(offset), "run"),
                                                     offset < 0 ? "earlier" : "later");
  return fmt::format("{}{}", fmt::join(level.differences, "; "), when);
}

// A file is named where it holds just this run.
std::string run_text(const History& history, std::size_t index) {
  const DatedRun& run = history.runs[index];
  const bool own_file = history.runs.front().input != history.last().input;
  return fmt::format("{} (run {} of {}{})", start_of(run), index + 1, history.runs.size(),
                     own_file ? ", " + run.input->name : "");
}

std::string change_text(const History& history, const Level& level) {
  const DatedRun& run = history.runs[level.first_run];
  std::string text =
      fmt::format("{} became {:.1f}% {} on {}. {} went from {} to {} {}.", history.name,
                  100 * std::abs(level.factor - 1), level.factor < 1 ? "slower" : "faster",
                  run_text(history, level.first_run), work_name(run),
                  figure(shown_rate(run, level.rate / level.factor)),
                  figure(shown_rate(run, level.rate)), shown_unit(run));
  if (history.levels.size() > 2) {
    text += fmt::format(" It is now at {:.2f} of its first rate.", present_ratio(history));
  }
  return text + (level.differences.empty()
                     ? " The files show no other change on that run."
                     : fmt::format(" Also changed: {}.", differences_text(level)));
}

// Empty unless the last run is bad, and too recent to be a lasting change.
std::string last_run_text(const History& history) {
  const DatedRun& last = history.last();
  const std::string opening =
      fmt::format("In the last run of {}, on {}, {}", history.name,
                  run_text(history, history.runs.size() - 1), work_name(last));
  if (!last.has_rate()) return fmt::format("{} is {}.", opening, name_of(last.status));
  const double ratio = last.rate / history.levels.back().rate;
  if (!last.stray || ratio > 1) return "";
  return fmt::format("{} is at {:.2f} of its usual rate. It is too early to tell if that lasts.",
                     opening, ratio);
}

bool has_news(const History& history) {
  return history.levels.size() > 1 || (!history.levels.empty() && !last_run_text(history).empty());
}

std::vector<const History*> shown_histories(const Comparison& comparison) {
  std::vector<const History*> shown;
  for (const History& history : comparison.histories) {
    if (history.last().point != nullptr || comparison.points.empty() || has_news(history)) {
      shown.push_back(&history);
    }
  }
  return shown;
}

// Calls visit(run, level), with a level only for the first run of a change.
void each_run(const History& history, auto&& visit) {
  auto next = history.levels.begin() + (history.levels.empty() ? 0 : 1);
  for (std::size_t i = 0; i < history.runs.size(); ++i) {
    const bool starts = next != history.levels.end() && next->first_run == i;
    visit(history.runs[i], starts ? &*next++ : nullptr);
  }
}

Cell change_cell(const Level* level) {
  return level == nullptr ? Cell{} : text_cell(level->factor < 1 ? "drop" : "rise");
}

Row full_row(const DatedRun& run, const Level* level) {
  const bool trains = run.probe == nullptr;
  Row work;
  const results::Work known = run.point ? results::Work(*run.curve, *run.point) : results::Work();
  known.fields([&](const char* name, const auto& member) {
    work.emplace_back(name, trains ? cell_of(member) : Cell{});
  });
  const auto take = [&](std::string_view name) {
    const auto found = std::ranges::find(work, name, &Row::value_type::first);
    Row::value_type cell = std::move(*found);
    work.erase(found);
    return cell;
  };
  const auto [gpus_name, gpus] = take("gpus");
  const double rate = run.has_rate() ? run.rate : results::kNoFigure;
  const Row first{{"started", text_cell(start_of(run))},
                  {"label", text_cell(run.label())},
                  {"hosts", text_cell(run.host)},
                  take("model"),
                  take("precision"),
                  take("batch_size"),
                  {gpus_name, trains ? gpus : cell_of(run.entry->gpus)},
                  {"images_per_sec", trains ? cell_of(rate) : Cell{}},
                  {"ratio", cell_of(run.ratio)},
                  {"change", change_cell(level)},
                  {"also_changed", text_cell(level ? differences_text(*level) : "")},
                  {"status", cell_of(run.status)},
                  {"probe", trains ? Cell{} : cell_of(run.probe->name)},
                  {"variant", trains ? Cell{} : cell_of(run.entry->variant)},
                  {"size", trains ? Cell{} : cell_of(run.entry->size)},
                  {"rate", cell_of(rate)},
                  {"unit", text_cell(trains ? "images/sec" : run.entry->unit)},
                  {"gpu", text_cell(run.gpu())},
                  {"source", cell_of(run.source())},
                  {"file", text_cell(run.input->name)}};
  return joined({first, work});
}

}  // namespace

double shown_rate(const analysis::Reading& reading, double stored) {
  return reading.curve ? in_rate_unit(*reading.curve, stored) : stored;
}

std::string shown_unit(const analysis::Reading& reading) {
  return reading.curve ? rate_unit(*reading.curve) : reading.entry->unit;
}

std::vector<std::string> change_sentences(const Comparison& comparison) {
  // One cause often changes all of a system's work at once.
  std::map<std::tuple<std::string, std::time_t, int>, News> events;
  const auto add = [&](const History& history, std::size_t run, int kind, News news) {
    const auto [event, is_new] =
        events.try_emplace({history.name, history.runs[run].time, kind}, news);
    if (is_new) return;
    news.likes = ++event->second.likes;
    if (news.rank < event->second.rank) event->second = std::move(news);
  };
  for (const History& history : comparison.histories) {
    if (history.levels.empty() || !(history.is_long || comparison.opens_on_history)) continue;
    const bool probe = history.last().point == nullptr;
    const bool recovered = present_ratio(history) > 1 - comparison.options.tolerance;
    for (const Level& level : std::span(history.levels).subspan(1)) {
      add(history, level.first_run, level.factor < 1 ? -1 : 1,
          {{recovered, probe, level.factor}, change_text(history, level)});
    }
    if (std::string text = last_run_text(history); !text.empty()) {
      add(history, history.runs.size() - 1, 0,
          {{false, probe, std::fmax(history.last().rate / history.levels.back().rate, 0)},
           std::move(text)});
    }
  }
  std::vector<News> ranked;
  for (auto& event : events) ranked.push_back(std::move(event.second));
  std::ranges::stable_sort(ranked, {}, &News::rank);
  std::vector<std::string> sentences;
  for (const News& news : ranked) {
    if (sentences.size() == kChangesNamed) {
      sentences.push_back(fmt::format("There are {} more changes; compare --by time lists all.",
                                      ranked.size() - kChangesNamed));
      break;
    }
    sentences.push_back(news.text);
    if (news.likes == 0) continue;
    sentences.back() += fmt::format(" {} changed with it.", counted(news.likes, "other rate"));
  }
  return sentences;
}

std::vector<std::string> history_sentences(const Comparison& comparison) {
  std::vector<std::string> sentences = change_sentences(comparison);
  std::map<std::string, const History*> longest;
  std::set<std::string> changed;
  for (const History& history : comparison.histories) {
    const History*& kept = longest[history.name];
    if (kept == nullptr || history.runs.size() > kept->runs.size()) kept = &history;
    if (history.levels.size() > 1) changed.insert(history.name);
  }
  std::erase_if(longest, [&](const auto& system) { return changed.contains(system.first); });
  std::size_t named = 0;
  for (const auto& [name, history] : longest) {
    if (named++ == kChangesNamed) {
      sentences.push_back(
          fmt::format("No change is found in {} more systems.", longest.size() - kChangesNamed));
      break;
    }
    const auto rated = static_cast<std::size_t>(
        std::ranges::count_if(history->runs, [](const DatedRun& run) { return run.has_rate(); }));
    sentences.push_back(
        rated < 2 * analysis::kLastingRuns
            ? fmt::format("{} has {} with a rate, and it takes {} to find a lasting change.", name,
                          counted(rated, "run"), 2 * analysis::kLastingRuns)
            : fmt::format("{} has no lasting change in {} runs, from {} to {}.", name, rated,
                          start_of(history->runs.front()), start_of(history->last())));
  }
  return sentences;
}

std::vector<const History*> ranked_histories(const Comparison& comparison) {
  std::vector<const History*> ranked = shown_histories(comparison);
  std::erase_if(ranked, [](const History* history) { return history->levels.empty(); });
  std::ranges::stable_sort(ranked, {}, [&](const History* history) {
    double worst = has_news(*history) ? HUGE_VAL : 0;
    for (const Level& level : history->levels) worst = std::fmin(worst, level.factor);
    const bool bad_night = !last_run_text(*history).empty();
    if (bad_night)
      worst = std::fmin(worst, std::fmax(history->last().rate / history->levels.back().rate, 0));
    const bool well = !bad_night && present_ratio(*history) > 1 - comparison.options.tolerance;
    return std::tuple(!has_news(*history), well, history->last().point == nullptr, worst);
  });
  return ranked;
}

Table history_table(const Comparison& comparison) {
  Table table{.key_columns = {"system", "work"}};
  for (const History* history : ranked_histories(comparison)) {
    const DatedRun& last = history->last();
    const Level& level = history->levels.back();
    const bool changed = history->levels.size() > 1;
    table.add({{"system", cell_of(history->name)},
               {"work", cell_of(work_name(last))},
               {"runs", number_cell(static_cast<double>(history->runs.size()))},
               {"at first", figure_cell(shown_rate(last, history->levels.front().rate))},
               {"now", figure_cell(shown_rate(last, level.rate))},
               {"unit", text_cell(shown_unit(last))},
               {"ratio", number_cell(present_ratio(*history), 3)},
               {"since", text_cell(changed ? start_of(history->runs[level.first_run]) : "")},
               {"source", unless(results::Source::measured, last.source())}});
  }
  return table;
}

Table run_table(const Comparison& comparison) {
  Table table{.key_columns = {"system", "work", "started"}};
  for (const History* history : shown_histories(comparison)) {
    each_run(*history, [&](const DatedRun& run, const Level* level) {
      table.add({{"system", cell_of(run.label())},
                 {"work", cell_of(work_name(run))},
                 {"started", cell_of(start_of(run))},
                 {"hosts", cell_of(run.host)},
                 {"rate", run.has_rate() ? figure_cell(shown_rate(run, run.rate)) : Cell{}},
                 {"unit", text_cell(shown_unit(run))},
                 {"ratio", number_cell(run.ratio, 3)},
                 {"change", change_cell(level)},
                 {"status", unless(results::Status::ok, run.status)},
                 {"source", unless(results::Source::measured, run.source())}});
    });
  }
  return table;
}

Table full_run_table(const Comparison& comparison) {
  Table table;
  for (const History& history : comparison.histories) {
    each_run(history,
             [&](const DatedRun& run, const Level* level) { table.add(full_row(run, level)); });
  }
  return table;
}

}  // namespace scalebench::report
