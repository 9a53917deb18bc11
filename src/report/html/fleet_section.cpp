#include "report/html/fleet_section.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <set>
#include <utility>
#include <vector>

#include "analysis/compare/outliers.hpp"
#include "report/comparison/history_text.hpp"
#include "report/comparison/text.hpp"
#include "report/html/markup.hpp"
#include "results/naming.hpp"
#include "text/text.hpp"

namespace scalebench::report {
namespace {

using analysis::Comparison;
using analysis::HostRate;
using analysis::Verdict;

constexpr std::size_t kHostsInOverview = 6;
constexpr std::size_t kLongestHostName = 40;
constexpr std::size_t kUsualStyle = 0;
constexpr std::size_t kSlowStyle = 1;

Bar host_bar(const HostRate& host) {
  const bool slow = host.verdict == Verdict::slower;
  const std::string hover = fmt::format("{}: {}: {} {}, and the fleet's median is {}", host.host,
                                        work_name(host), figure(shown_rate(host, host.rate)),
                                        shown_unit(host), figure(shown_rate(host, host.median)));
  return {.label = host.host,
          .segments = {{host.ratio, slow ? kSlowStyle : kUsualStyle, hover}},
          .figure = fmt::format("{:.2f}×{}", host.ratio, slow ? ", slower" : ""),
          .source = host.source()};
}

Charts slowest_hosts_chart(const std::vector<const HostRate*>& hosts, std::size_t most) {
  std::vector<Bar> bars;
  for (const HostRate* host : hosts) {
    if (std::isfinite(host->ratio) && bars.size() < most) bars.push_back(host_bar(*host));
  }
  const std::string subtitle =
      bars.size() < hosts.size() ? fmt::format("{} of {} hosts.", bars.size(), hosts.size()) : "";
  Charts charts;
  add_bars({.titles = {"Hosts, the slowest first", subtitle},
            .unit = "rate over the fleet's median",
            .bars = std::move(bars),
            .reference = 1},
           charts);
  return charts;
}

// Several cards, a budget or a chosen baseline ask another question than "which host is slow?".
bool is_one_fleet(const Comparison& comparison) {
  std::set<std::string> cards;
  for (const analysis::ComparedSystem& system : comparison.systems) {
    cards.insert(system.identity.gpu);
  }
  std::set<const analysis::Input*> files;
  for (const HostRate& host : comparison.hosts) {
    if (host.verdict != Verdict::none || host.failed) files.insert(host.input);
  }
  return cards.size() == 1 && files.size() >= analysis::kFewestHosts &&
         !comparison.options.budget && comparison.options.baselines.empty();
}

}  // namespace

Charts fleet_charts(const Comparison& comparison) {
  if (!is_fleet(comparison)) return {};
  return slowest_hosts_chart(worst_of_each_host(comparison), kMostBars);
}

std::string fleet_tables(const Comparison& comparison) {
  if (!is_fleet(comparison)) return "";
  return html_list(fleet_sentences(comparison)) +
         html_table(host_table(worst_of_each_host(comparison)));
}

Overview with_fleet(Overview overview, const Comparison& comparison) {
  if (!is_fleet(comparison)) return overview;
  const std::vector<const HostRate*> hosts = worst_of_each_host(comparison);
  const std::string sentence = fleet_sentences(comparison).front();
  if (!is_one_fleet(comparison)) {
    if (!fault_sentences(comparison, 1).empty()) overview.verdict += " " + sentence;
    return overview;
  }
  Overview fleet{.verdict = sentence};
  for (const HostRate* host : hosts) {
    if (fleet.table.rows.size() == kHostsInOverview) break;
    fleet.table.add({{"host", text_cell(text::shortened(host->host, kLongestHostName))},
                     {"of the median", percent_cell(host->ratio)},
                     {"verdict", text_cell(standing_of(*host))}});
  }
  fleet.notes = {fmt::format("The slowest {} of {} hosts, each on its worst work.",
                             fleet.table.rows.size(), hosts.size())};
  const Charts charts = slowest_hosts_chart(hosts, kHostsInOverview);
  if (!charts.empty()) fleet.chart = charts.front();
  return fleet;
}

}  // namespace scalebench::report
