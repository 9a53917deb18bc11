#include "report/html/acceptance_grid.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>
#include <vector>

#include "report/charts/svg.hpp"
#include "report/table.hpp"
#include "results/hosts.hpp"

namespace scalebench::report {
namespace {

using results::CheckedNode;
using results::CheckStatus;

// About one printed page. Past this, nodes with the same marks share a row. Failed nodes are the
// last to do so.
constexpr std::size_t kMostGridRows = 64;

struct GridMark {
  std::string_view look, sign, meaning;
};

// Each has a sign as well as a colour, for printers and readers that see no colour.
constexpr std::array<GridMark, 5> kGridMarks{
    {{"pass", "✓", "passed"},
     {"fail", "✗", "failed"},
     {"part", "±", "passed on some GPUs, skipped on others"},
     {"skip", "–", "skipped"},
     {"none", "", ""}}};

// `seen` has a bit for each status among the node's rows of one check.
const GridMark& mark_of(unsigned seen) {
  const auto has = [&](CheckStatus status) { return (seen >> static_cast<int>(status) & 1U) != 0; };
  if (has(CheckStatus::fail)) return kGridMarks[1];
  if (has(CheckStatus::pass)) return kGridMarks[has(CheckStatus::skip) ? 2 : 0];
  return kGridMarks[has(CheckStatus::skip) ? 3 : 4];
}

// In the order of the node that has the most.
std::vector<std::string_view> grid_columns(std::span<const CheckedNode> nodes) {
  std::vector<std::string_view> columns;
  const auto add = [&](const CheckedNode& node) {
    for (const results::CheckRecord* row : node.checks) {
      if (std::ranges::find(columns, row->check) == columns.end()) columns.push_back(row->check);
    }
  };
  add(*std::ranges::max_element(nodes, {}, [](auto& node) { return node.checks.size(); }));
  std::ranges::for_each(nodes, add);
  return columns;
}

std::string grid_cells(const CheckedNode& node, const std::vector<std::string_view>& columns) {
  std::vector<unsigned> seen(columns.size());
  for (const results::CheckRecord* row : node.checks) {
    seen[std::ranges::find(columns, row->check) - columns.begin()] |=
        1U << static_cast<int>(row->status);
  }
  std::string cells = fmt::format("<td class=\"{0}\">{0}</td>", name_of(node.verdict));
  for (const unsigned one : seen) {
    cells += fmt::format("<td class=\"{}\">{}</td>", mark_of(one).look, mark_of(one).sign);
  }
  return cells;
}

}  // namespace

std::string acceptance_grid(std::span<const CheckedNode> nodes) {
  if (nodes.empty()) return "";
  const std::vector<std::string_view> columns = grid_columns(nodes);
  if (columns.empty()) return "";
  std::vector<std::pair<std::string, std::vector<std::string_view>>>
      rows;  // the cells, and the hosts
  std::map<std::string, std::size_t> shared;
  constexpr auto kFailed = results::Acceptance::failed;
  const auto failed =
      static_cast<std::size_t>(std::ranges::count(nodes, kFailed, &CheckedNode::verdict));
  for (const CheckedNode& node : nodes) {
    const std::string cells = grid_cells(node, columns);
    const bool shares =
        nodes.size() > kMostGridRows && (node.verdict != kFailed || failed > kMostGridRows);
    const std::size_t row = shares ? shared.emplace(cells, rows.size()).first->second : rows.size();
    if (row == rows.size()) rows.emplace_back().first = cells;
    rows[row].second.push_back(node.host);
  }

  std::string html =
      "<div class=\"table\"><table class=\"grid\"><thead><tr><th>node</th><th>verdict</th>";
  for (const std::string_view check : columns) {
    html += fmt::format("<th class=\"turned\"><span>{}</span></th>", escaped(check));
  }
  html += "</tr></thead>\n";
  std::string groups;
  int group = 0;
  for (const auto& [cells, hosts] : rows) {
    std::string name = escaped(hosts.front());
    if (hosts.size() > 1) {
      name = fmt::format("group {}: {} nodes", ++group, grouped(static_cast<double>(hosts.size())));
      groups += fmt::format("<p class=\"note\">Group {}: {}</p>\n", group,
                            escaped(results::host_ranges(hosts)));
    }
    html += fmt::format("<tr><th>{}</th>{}</tr>\n", name, cells);
  }
  std::string legend;
  for (const auto& [look, sign, meaning] : kGridMarks) {
    if (!sign.empty())
      legend += fmt::format("<span class=\"key {}\">{}</span>&nbsp;{} ", look, sign, meaning);
  }
  return fmt::format("<p class=\"note\">{}</p>\n{}</table></div>\n{}", legend, html, groups);
}

}  // namespace scalebench::report
