#include "report/html/history_section.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "report/comparison/history_text.hpp"
#include "report/comparison/text.hpp"
#include "report/html/markup.hpp"

namespace scalebench::report {
namespace {

using analysis::Comparison;
using analysis::DatedRun;
using analysis::History;
using analysis::Level;

constexpr std::size_t kHistoriesInOverview = 6;
constexpr std::size_t kMostMarks = 2000;

constexpr std::size_t kRunStyle = 0;
constexpr std::size_t kRiseStyle = 2;
constexpr std::size_t kDropStyle = 4;
constexpr std::size_t kLevelStyle = 1;

Mark mark_of(const DatedRun& run) {
  const double rate = shown_rate(run, run.rate);
  return {static_cast<double>(run.time),
          {rate},
          fmt::format("{}{}: {} {}, {:.3f} of the first runs", start_of(run),
                      run.host.empty() ? "" : ", " + run.host, figure(rate), shown_unit(run),
                      run.ratio)};
}

LineChart history_chart(const History& history) {
  const DatedRun& last = history.last();
  const results::Source source = last.source();
  Series runs{.name = source == results::Source::measured
                          ? "a run"
                          : fmt::format("a run ({})", results::name_of(source)),
              .style = kRunStyle,
              .stroke = Stroke::none,
              .hollow = source != results::Source::measured,
              .markers = Markers::small};
  const std::size_t stride = 1 + history.runs.size() / kMostMarks;
  for (std::size_t i = 0; i < history.runs.size(); ++i) {
    const DatedRun& run = history.runs[i];
    if (run.has_rate() && (i % stride == 0 || run.stray)) runs.marks.push_back(mark_of(run));
  }
  Series levels{.name = "the usual rate", .style = kLevelStyle, .markers = Markers::none};
  Series drops{.name = "first run of a drop", .style = kDropStyle, .stroke = Stroke::none};
  Series rises{.name = "first run of a rise", .style = kRiseStyle, .stroke = Stroke::none};
  for (const Level& level : history.levels) {
    for (const std::size_t run :
         {level.first_run, std::min(level.end_run, history.runs.size() - 1)}) {
      levels.marks.push_back(
          {static_cast<double>(history.runs[run].time), {shown_rate(last, level.rate)}});
    }
    if (level.first_run == 0) continue;
    (level.factor < 1 ? drops : rises).marks.push_back(mark_of(history.runs[level.first_run]));
  }
  LineChart chart{
      .titles = {work_name(last),
                 history.name +
                     (stride == 1 ? "" : fmt::format(". One run in {} is drawn.", stride))},
      .x = {"date (UTC)", Scale::dates},
      .y = {shown_unit(last), Scale::close},
      .series = {runs, levels, drops, rises}};
  std::erase_if(chart.series, [](const Series& series) { return series.marks.empty(); });
  return chart;
}

std::vector<const History*> long_histories(const Comparison& comparison) {
  std::vector<const History*> histories = ranked_histories(comparison);
  std::erase_if(histories, [](const History* history) { return !history->is_long; });
  return histories;
}

}  // namespace

Charts history_charts(const Comparison& comparison) {
  Charts charts;
  for (const History* history : long_histories(comparison)) {
    charts.emplace_back(history_chart(*history));
  }
  return charts;
}

std::string history_tables(const Comparison& comparison) {
  if (long_histories(comparison).empty()) return "";
  return html_list(history_sentences(comparison)) + html_table(history_table(comparison));
}

Overview with_history(Overview overview, const Comparison& comparison) {
  const std::vector<const History*> histories = long_histories(comparison);
  if (histories.empty()) return overview;
  if (!comparison.opens_on_history) {
    const std::vector<std::string> changes = change_sentences(comparison);
    if (!changes.empty()) overview.verdict += " " + changes.front();
    return overview;
  }
  Overview history{.verdict = history_sentences(comparison).front(),
                   .chart = history_chart(*histories.front())};
  for (const std::string& fault : fault_sentences(comparison, 1)) history.verdict += " " + fault;
  const bool one_system = std::ranges::all_of(
      histories, [&](const History* one) { return one->name == histories.front()->name; });
  for (const History* one : histories) {
    if (history.table.rows.size() == kHistoriesInOverview) break;
    const Level& now = one->levels.back();
    history.table.add(
        {{"work", text_cell((one_system ? "" : one->name + ": ") + work_name(one->last()))},
         {"now", figure_cell(shown_rate(one->last(), now.rate))},
         {"unit", text_cell(shown_unit(one->last()))},
         {"of the first rate", percent_cell(now.rate / one->levels.front().rate)}});
  }
  history.notes.emplace_back("Each rate is the mean of the runs since its last lasting change.");
  if (histories.size() > kHistoriesInOverview) {
    history.notes.push_back(fmt::format("These are {} of {} histories; all are drawn below.",
                                        kHistoriesInOverview, histories.size()));
  }
  return history;
}

}  // namespace scalebench::report
