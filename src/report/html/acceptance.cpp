#include "report/html/acceptance.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <span>
#include <tuple>

#include "report/charts/svg.hpp"
#include "report/check_tables.hpp"
#include "report/html/acceptance_grid.hpp"
#include "report/html/markup.hpp"
#include "report/views.hpp"
#include "results/naming.hpp"
#include "results/statistics.hpp"

namespace scalebench::report {
namespace {

using results::Acceptance;
using results::CheckedNode;
using results::CheckRecord;
using results::CheckStatus;
using results::RankRecord;
using CheckedNodes = std::span<const CheckedNode>;

constexpr std::size_t kFailedNodesInView = 12;
constexpr std::size_t kMostGpusInFull = 16;
constexpr std::size_t kMostReasonsToSkip = 60;

constexpr std::string_view kRecordStyle = R"(<style>
:root{--good:#dff0e3;--bad:#b3261e;--doubt:#8a5a00}
@media screen and (prefers-color-scheme:dark){:root{--good:#17351f;--doubt:#e3b341}}
.verdict b{font-size:1.25em}.verdict span{white-space:nowrap}.serials{font-size:.85em}
h3{font-size:1em;margin:.8em 0 0}
.failure{border-left:3px solid var(--alarm);padding-left:10px;margin:.7em 0}
.failure p{color:var(--ink);margin:.3em 0 0}.failure ul,.failure li{margin:.1em 0}
.failure small{color:var(--soft)}
.grid th,.grid td{padding:1px 0;border:1px solid var(--rule);text-align:center;min-width:20px}
.grid tr>:nth-child(-n+2){text-align:left;padding:1px 6px;white-space:nowrap}
.grid thead th{vertical-align:bottom}.grid th{font-weight:400}
.grid tr>:first-child{position:sticky;left:0;background:var(--page);white-space:normal;
overflow-wrap:anywhere;min-width:7em}
.turned span{writing-mode:vertical-rl;transform:rotate(180deg);white-space:nowrap;padding:4px 0}
.pass,.part{background:var(--good)}.fail{background:var(--bad);color:#fff;font-weight:700}
.skip{color:var(--soft)}.failed{color:var(--alarm);font-weight:700}.unchecked{color:var(--doubt)}
.key{display:inline-block;width:1.4em;text-align:center;border:1px solid var(--rule)}
.key:not(:first-child){margin-left:.8em}.signature{display:none}
.record td:last-child:not(.number){min-width:16em}.record td:first-child{white-space:nowrap}
@media screen and (max-width:480px){table.grid{font-size:9px;line-height:1}.grid th,.grid td{min-width:0}
.grid td{padding:3px 0}.grid tr>:nth-child(2){display:none}
.grid tr>:first-child{min-width:5em;padding:1px 2px}.grid tr:has(.failed)>th{color:var(--alarm)}}
@media print{.grid,.key{print-color-adjust:exact}h2,h3,h2+p,.failure p{break-after:avoid}
.failure li,.signature,.record .table{break-inside:avoid}.record table,table.grid{font-size:9px}
.grid th,.grid td{min-width:14px;line-height:1.1}.grid tr>:first-child{position:static;background:none}
.signature{display:flex;gap:2em;margin:3.5em 0 1.5em}
.signature span{flex:1;border-top:1px solid var(--ink)}}
</style>
)";

std::string count_text(std::size_t count) { return grouped(static_cast<double>(count)); }

// Without those that are empty.
template <typename Texts>
std::string joined_texts(const Texts& texts, std::string_view separator = ", ") {
  std::string out;
  for (const auto& text : texts) {
    if (!text.empty()) out.append(out.empty() ? "" : separator).append(text);
  }
  return out;
}

std::string cards_of(const std::vector<const RankRecord*>& gpus) {
  std::map<std::string_view, std::size_t> counts;
  for (const RankRecord* gpu : gpus) ++counts[gpu->gpu];
  std::vector<std::string> cards;
  for (const auto& [name, count] : counts)
    cards.push_back(fmt::format("{} × {}", count_text(count), name));
  return joined_texts(cards);
}

std::string level_of(const results::Results& file) {
  std::vector<std::string> parts;
  for (const auto& [key, form] :
       {std::pair{"level", "level {}"}, std::pair{"duration", "{} s"}, std::pair{"model", "{}"},
        std::pair{"baseline", "baseline {}"}, std::pair{"select-gpus", "only the GPUs {}"}}) {
    if (file.options.contains(key))
      parts.push_back(fmt::format(fmt::runtime(form), file.options.at(key)));
  }
  return joined_texts(parts);
}

std::string record_opening(CheckedNodes nodes, const std::string& date_line) {
  std::string verdict = fmt::format("<b>{}.</b>", acceptance_text(nodes));
  if (const auto count = std::ranges::count(nodes, Acceptance::failed, &CheckedNode::verdict)) {
    verdict += fmt::format(" <span class=\"alarm\">{} failed.</span>", count_text(count));
  }
  if (const auto count = std::ranges::count(nodes, Acceptance::unchecked, &CheckedNode::verdict)) {
    verdict += fmt::format(" {} could not be checked.", count_text(count));
  }
  std::vector<const RankRecord*> gpus;
  std::map<CheckStatus, std::size_t> counts;
  std::map<std::string, std::size_t> levels;
  bool whole = true;
  for (const CheckedNode& node : nodes) {
    gpus.insert(gpus.end(), node.gpus.begin(), node.gpus.end());
    for (const CheckRecord* row : node.checks) ++counts[row->status];
    ++levels[level_of(*node.file)];
    whole = whole && !has_only_failures(*node.file);
  }
  std::vector<std::string> facts;
  if (!gpus.empty()) facts.push_back(cards_of(gpus) + ".");
  for (const auto& [level, count] : levels) {
    if (level.empty()) continue;
    facts.push_back(levels.size() == 1
                        ? fmt::format("Checked at {}.", level)
                        : fmt::format("{} checked at {}.", results::counted(count, "node"), level));
  }
  if (whole) {
    facts.push_back(fmt::format(
        "Checks: {} passed, {} failed and {} skipped.", count_text(counts[CheckStatus::pass]),
        count_text(counts[CheckStatus::fail]), count_text(counts[CheckStatus::skip])));
  }
  std::string html = fmt::format("<p class=\"verdict\">{}</p>\n", verdict);
  for (const std::string& note : check_notes(nodes))
    html += "<p class=\"unchecked\">" + escaped(note) + "</p>\n";
  return html + fmt::format("<p>{}</p>\n<p class=\"note\">{}</p>\n",
                            escaped(joined_texts(facts, " ")), escaped(date_line));
}

// What a technician needs to find the card. Empty for a row of a whole node.
std::string card_of_row(const CheckedNode& node, const CheckRecord& row) {
  const auto gpu = std::ranges::find(node.gpus, row.uuid, &RankRecord::uuid);
  const bool has_serial = gpu != node.gpus.end() && !row.uuid.empty() && !(*gpu)->serial.empty();
  return joined_texts(
      std::array{row.gpu, row.pci_address, has_serial ? "serial " + (*gpu)->serial : "", row.uuid});
}

// GPUs that fail one check with one remedy are listed together.
std::string failures_of(const CheckedNode& node) {
  std::vector<std::pair<const CheckRecord*, std::string>> kinds;  // a first row, and the findings
  for (const CheckRecord* row : node.checks) {
    if (row->status != CheckStatus::fail) continue;
    auto kind = std::ranges::find_if(kinds, [&](const auto& one) {
      return one.first->check == row->check && one.first->advice == row->advice;
    });
    if (kind == kinds.end()) kind = kinds.emplace(kind, row, "");
    std::string finding = row->message;
    if (finding.ends_with(row->advice)) finding.resize(finding.size() - row->advice.size());
    kind->second += fmt::format("<li>{}{}", escaped(figures_text(*row)), escaped(finding));
    if (!row->gpu.empty())
      kind->second += fmt::format("<br><small>{}</small>", escaped(card_of_row(node, *row)));
    kind->second += "</li>\n";
  }
  std::string html = fmt::format("<div class=\"failure\"><h3>{}</h3>\n", escaped(node.host));
  for (const auto& [row, findings] : kinds) {
    html += fmt::format("<p><b>{}</b> failed.{}{}</p>\n<ul>{}</ul>\n", escaped(row->check),
                        row->advice.empty() ? "" : " What to do: ", escaped(row->advice), findings);
  }
  return html + "</div>\n";
}

std::string titled_part(std::string_view id, std::string_view title, const std::string& body) {
  return body.empty() ? "" : fmt::format("<h2 id=\"{}\">{}</h2>\n{}", id, title, body);
}

std::string nodes_not_accepted(CheckedNodes nodes) {
  std::array<std::string, 2> failures;  // in view, and folded
  std::size_t failed = 0;
  for (const CheckedNode& node : nodes) {
    if (node.verdict == Acceptance::failed)
      failures.at(++failed > kFailedNodesInView ? 1 : 0) += failures_of(node);
  }
  return titled_part(
             "failures", "Failures",
             failures[0] + folded(fmt::format("{} more failed nodes", failed - kFailedNodesInView),
                                  failures[1])) +
         titled_part("unchecked", "Not checked", html_list(unchecked_texts(nodes)));
}

Table spread_table(CheckedNodes nodes) {
  using Kind = std::tuple<std::string_view, std::string_view, std::string_view>;
  std::map<Kind, std::vector<const CheckRecord*>> figures;
  std::vector<Kind> order;
  std::set<std::string_view> cards;
  for (const CheckedNode& node : nodes) {
    for (const CheckRecord* row : node.checks) {
      if (!row->unit.ends_with("/s") || std::isnan(row->measured) || node.gpus.empty()) continue;
      const Kind kind{row->gpu.empty() ? node.gpus.front()->gpu : row->gpu, row->check, row->unit};
      if (figures[kind].empty()) order.push_back(kind);
      figures[kind].push_back(row);
      cards.insert(std::get<0>(kind));
    }
  }
  Table table;
  for (const Kind& kind : order) {
    const auto& [card, check, unit] = kind;
    std::vector<const CheckRecord*>& rows = figures[kind];
    std::ranges::stable_sort(rows, {}, &CheckRecord::measured);
    std::vector<double> rates;
    for (const CheckRecord* row : rows) rates.push_back(row->measured);
    table.add({{"check", text_cell(check)},
               {"GPU", text_cell(cards.size() > 1 ? card : "")},
               {"unit", text_cell(unit)},
               {"lowest", figure_cell(rates.front())},
               {"median", figure_cell(results::median(rates))},
               {"highest", figure_cell(rates.back())},
               {"the lowest is on", text_cell(joined_texts(std::array{
                                        rows.front()->host, rows.front()->pci_address}))}});
  }
  return table;
}

std::string skips_of(CheckedNodes nodes) {
  std::map<std::string_view, std::pair<std::set<std::string_view>, std::size_t>> reasons;
  for (const CheckedNode& node : nodes) {
    for (const CheckRecord* row : node.checks) {
      if (row->status != CheckStatus::skip) continue;
      reasons[row->message].first.insert(row->check);
      ++reasons[row->message].second;
    }
  }
  std::multimap<std::size_t, std::string, std::greater<>> by_count;
  for (const auto& [reason, skipped] : reasons) {
    by_count.emplace(skipped.second,
                     fmt::format("{} ({} skipped): {}", fmt::join(skipped.first, ", "),
                                 count_text(skipped.second), reason));
  }
  std::vector<std::string> lines;
  for (const auto& [count, line] : by_count) lines.push_back(line);
  if (lines.size() > kMostReasonsToSkip) {
    lines.resize(kMostReasonsToSkip);
    lines.emplace_back("More reasons are left out; scalebench show --by check lists all.");
  }
  return html_list(lines);
}

std::string every_check_of(const CheckedNode& node) {
  std::vector<std::pair<std::string, Table>> tables;
  for (const CheckRecord* row : node.checks) {
    const std::string title = joined_texts(std::array{node.host, card_of_row(node, *row)});
    auto table = std::ranges::find(tables, title, [](auto& one) { return one.first; });
    if (table == tables.end()) table = tables.emplace(table, title, Table{});
    table->second.add(check_cells(*row));
  }
  std::string html;
  for (const auto& [title, table] : tables)
    html += fmt::format("<h3>{}</h3>\n{}", escaped(title), html_table(table));
  return html;
}

// The rarest kind of node comes first.
std::string hardware_of(CheckedNodes nodes) {
  std::map<std::string, std::vector<std::string>> kinds;  // a line for each node
  for (const CheckedNode& node : nodes) {
    if (node.gpus.empty()) continue;
    std::set<std::string> firmware;
    std::vector<std::string_view> serials;
    for (const RankRecord* gpu : node.gpus) {
      if (!gpu->vbios.empty()) firmware.insert("VBIOS " + gpu->vbios);
      if (!gpu->driver.empty()) firmware.insert("driver " + gpu->driver);
      serials.push_back(gpu->serial.empty() ? gpu->uuid : gpu->serial);
    }
    kinds[joined_texts(std::array{cards_of(node.gpus), joined_texts(firmware)})].push_back(
        fmt::format("<b>{}</b> {}", escaped(node.host), escaped(joined_texts(serials))));
  }
  std::multimap<std::size_t, std::string> parts;
  for (auto& [kind, lines] : kinds) {
    std::ranges::sort(lines);
    parts.emplace(lines.size(), fmt::format("<h3>{} with {}</h3>\n<p class=\"serials\">{}</p>\n",
                                            results::counted(lines.size(), "node"), escaped(kind),
                                            fmt::join(lines, "<br>\n")));
  }
  std::string html;
  for (const auto& [count, part] : parts) html += part;
  return html.empty() ? ""
                      : "<p>Each GPU's serial number, or its UUID if it has none.</p>\n" + html;
}

// A file that has no passes still has its rates.
std::string rates_of_older_files(CheckedNodes nodes) {
  std::set<const results::Results*> seen;
  std::string html;
  for (const CheckedNode& node : nodes) {
    if (!has_only_failures(*node.file) || !seen.insert(node.file).second) continue;
    html += fmt::format("<h3>{}</h3>\n{}", escaped(node.file->command),
                        html_table(probe_table(*node.file)));
  }
  return html;
}

std::string commands_of(CheckedNodes nodes) {
  std::map<std::string, std::string> first_starts;  // by command
  for (const CheckedNode& node : nodes) {
    const results::Results& file = *node.file;
    if (file.command.empty()) continue;
    std::string& start =
        first_starts[fmt::format("{} (build {})", file.command, file.system.commit)];
    if (start.empty() || file.started < start) start = file.started;
  }
  std::vector<std::string> lines;
  for (const auto& [command, start] : first_starts) lines.push_back(start + ": " + command);
  std::ranges::sort(lines);
  return html_list(lines);
}

}  // namespace

std::string acceptance_record(std::vector<CheckedNode> nodes, const std::string& date_line) {
  std::ranges::stable_sort(nodes, {}, &CheckedNode::verdict);
  std::size_t gpus = 0;
  for (const CheckedNode& node : nodes) gpus += node.gpus.size();
  std::string details;
  if (gpus <= kMostGpusInFull) {
    std::string all;
    for (const CheckedNode& node : nodes) all += every_check_of(node);
    details = titled_part("checks", "Every check", all);
  } else {
    details = titled_part("rates", "Rates", html_table(spread_table(nodes))) +
              titled_part("skips", "What was skipped", skips_of(nodes));
  }
  details += titled_part("stored-rates", "Stored rates", rates_of_older_files(nodes));
  const std::string hardware = hardware_of(nodes);
  return std::string(kRecordStyle) + record_opening(nodes, date_line) + nodes_not_accepted(nodes) +
         "<div "
         "class=\"signature\"><span>Name</span><span>Date</span><span>Signature</span></div>\n" +
         titled_part("grid", "Nodes against checks", acceptance_grid(nodes)) +
         "<div class=\"record\">\n" + details + titled_part("hardware", "Hardware", hardware) +
         titled_part("commands", "How it was checked", commands_of(nodes)) + "</div>\n";
}

}  // namespace scalebench::report
