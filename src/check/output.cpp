#include "check/output.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "report/table.hpp"
#include "text/text.hpp"

namespace scalebench::check {
namespace {

using report::Format;
using report::text_cell;
using Rows = std::span<const Row>;

std::string_view name_of(const Row& row) { return definition_of(row.check).name; }

std::string_view unit_of(const Row& row) {
  if (std::isnan(row.outcome.measured) && std::isnan(row.outcome.expected)) return "";
  return row.outcome.unit.empty() ? definition_of(row.check).unit : row.outcome.unit;
}

Status status_of(const Row& row) { return row.outcome.status; }

report::Cell figure_cell(double value) {
  return value == std::round(value) ? report::number_cell(value) : report::figure_cell(value);
}

// The rows of each GPU, and of each node as a whole.
std::vector<Rows> by_subject(Rows rows) {
  std::vector<Rows> subjects;
  while (!rows.empty()) {
    const auto next = std::ranges::find_if(rows, [&](const Row& row) {
      return row.host != rows[0].host || row.gpu != rows[0].gpu || row.uuid != rows[0].uuid;
    });
    subjects.emplace_back(rows.begin(), next);
    rows = {next, rows.end()};
  }
  return subjects;
}

std::string subject_of(const Row& row) {
  std::vector<std::string> parts{row.host, row.gpu, row.uuid, row.pci_address};
  std::erase(parts, "");
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string details(Rows subject, bool only_failures) {
  report::Table table;
  for (const Row& row : subject) {
    const Outcome& outcome = row.outcome;
    if (only_failures && outcome.status != Status::fail) continue;
    table.add({{"check", text_cell(name_of(row))},
               {"status", text_cell(name_of(outcome.status))},
               {"measured", figure_cell(outcome.measured)},
               {"expected", figure_cell(outcome.expected)},
               {"unit", text_cell(unit_of(row))},
               {"message", text_cell(outcome.message)}});
  }
  return report::render_titled(subject_of(subject.front()), table, Format::table);
}

report::Row verdict(Rows subject) {
  const auto count = [&](Status status) { return std::ranges::count(subject, status, status_of); };
  // Sensors alone do not show that a GPU works.
  const bool worked = std::ranges::any_of(subject, [](const Row& row) {
    return (row.gpu.empty() || row.check == Check::training_step) && status_of(row) == Status::pass;
  });
  std::vector<std::string_view> failed;
  for (const Row& row : subject) {
    if (status_of(row) == Status::fail) failed.push_back(name_of(row));
  }
  const Row& first = subject.front();
  const Status status = !failed.empty() ? Status::fail : worked ? Status::pass : Status::skip;
  return {{"host", text_cell(first.host)},
          {"gpu", text_cell(first.gpu.empty()    ? "(the node)"
                            : first.uuid.empty() ? first.gpu
                                                 : first.uuid)},
          {"status", text_cell(name_of(status))},
          {"passed", report::number_cell(static_cast<double>(count(Status::pass)))},
          {"skipped", report::number_cell(static_cast<double>(count(Status::skip)))},
          {"failed", text_cell(fmt::format("{}", fmt::join(failed, ", ")))}};
}

std::string label(std::string_view name, std::string_view value) {
  const std::string one_line = text::printable(value);
  return fmt::format("{}=\"{}\"", name,
                     text::replaced(text::replaced(one_line, "\\", "\\\\"), "\"", "\\\""));
}

}  // namespace

std::string as_table(const std::vector<Row>& rows) {
  std::set<std::string> hosts;
  for (const Row& row : rows) hosts.insert(row.host);
  std::string text;
  report::Table verdicts;
  for (const Rows subject : by_subject(rows)) {
    text += details(subject, hosts.size() > 1);
    verdicts.add(verdict(subject));
  }
  if (hosts.size() > 1) {
    std::map<std::string, std::set<std::string_view>> skipped;  // checks, by reason
    for (const Row& row : rows) {
      if (status_of(row) == Status::skip) skipped[row.outcome.message].insert(name_of(row));
    }
    std::vector<std::string> reasons;
    for (const auto& [reason, checks] : skipped) {
      reasons.push_back(fmt::format("{}: {}", fmt::join(checks, ", "), reason));
    }
    text += report::render_list("Skipped somewhere", reasons, Format::table);
  }
  return (text + report::render_titled("Verdicts", verdicts, Format::table)).substr(1);
}

std::string as_json(const std::vector<Row>& rows) {
  report::Table table;
  for (const Row& row : rows) {
    table.add({{"host", text_cell(row.host)},
               {"gpu", text_cell(row.gpu)},
               {"uuid", text_cell(row.uuid)},
               {"check", text_cell(name_of(row))},
               {"status", text_cell(name_of(status_of(row)))},
               {"measured", figure_cell(row.outcome.measured)},
               {"expected", figure_cell(row.outcome.expected)},
               {"unit", text_cell(unit_of(row))},
               {"message", text_cell(row.outcome.message)},
               {"source", text_cell(row.outcome.source)},
               {"pci_address", text_cell(row.pci_address)}});
  }
  return report::render(table, Format::json);
}

std::string as_prometheus(const std::vector<Row>& rows, std::time_t now) {
  std::string text;
  const auto introduce = [&](std::string_view name, std::string_view help) {
    text += fmt::format("# HELP scalebench_check_{0} {1}\n# TYPE scalebench_check_{0} gauge\n",
                        name, help);
  };
  // `sample` gives a row's last label and its value, which is NaN to leave the row out.
  using Sample = std::pair<std::string, double>;
  const auto add = [&](std::string_view name, std::string_view help,
                       const std::function<Sample(const Row&)>& sample) {
    introduce(name, help);
    for (const Row& row : rows) {
      const auto [last_label, value] = sample(row);
      if (std::isnan(value)) continue;
      text += fmt::format("scalebench_check_{}{{{},{},{},{},{}}} {}\n", name,
                          label("host", row.host), label("gpu", row.gpu), label("uuid", row.uuid),
                          label("check", name_of(row)), last_label, value);
    }
  };
  const auto unit = [](const Row& row) { return label("unit", unit_of(row)); };
  add("status", "1 for the status of each check: pass, fail or skip.",
      [](const Row& row) { return Sample{label("status", name_of(status_of(row))), 1}; });
  add("failure", "1 for each check that failed, with the reason and what to do.",
      [](const Row& row) {
        return Sample{label("message", row.outcome.message),
                      status_of(row) == Status::fail ? 1 : NAN};
      });
  add("measured", "What a check measured.",
      [&](const Row& row) { return Sample{unit(row), row.outcome.measured}; });
  add("expected", "What a check expected.",
      [&](const Row& row) { return Sample{unit(row), row.outcome.expected}; });
  introduce("timestamp_seconds", "When the check ended.");
  return text + fmt::format("scalebench_check_timestamp_seconds {}\n", now);
}

std::string failure_text(const Row& row) {
  return fmt::format("{}{}{}: {} failed. {}", row.host, row.uuid.empty() ? "" : ", ", row.uuid,
                     name_of(row), row.outcome.message);
}

results::Results as_results(const std::vector<NodeEvidence>& nodes, const std::vector<Row>& rows) {
  results::Results results{.complete = true};
  std::vector<results::RankRecord>& ranks = results.system.ranks;
  std::vector<int> first_ranks;
  std::map<std::pair<std::string, std::string_view>, std::vector<results::ProbeCase>> probes;
  const auto add = [&](Check check, results::ProbeCase one, int rank) -> results::ProbeCase* {
    if (one.variant.empty()) return nullptr;  // it never started
    one.rank = rank;
    return &probes[{ranks[rank].gpu, definition_of(check).probe}].emplace_back(std::move(one));
  };
  for (const NodeEvidence& node : nodes) {
    const int place = ranks.empty() ? 0 : ranks.back().node + 1;
    first_ranks.push_back(static_cast<int>(ranks.size()));
    for (const GpuEvidence& gpu : node.gpus) {
      results::RankRecord& rank =
          ranks.emplace_back(results::RankRecord{.host = node.host,
                                                 .driver = gpu.gpu.driver,
                                                 .gpu = gpu.gpu.name,
                                                 .uuid = gpu.gpu.uuid,
                                                 .pci_address = gpu.gpu.pci_address,
                                                 .node = place,
                                                 .memory_bytes = gpu.memory_bytes,
                                                 .serial = gpu.gpu.serial,
                                                 .vbios = gpu.gpu.vbios});
      if (gpu.compute_capability > 0) {
        rank.compute_capability = gpu.compute_capability;
        rank.multiprocessors = gpu.multiprocessors;
      }
      for (const auto& [check, one] : gpu.rates)
        add(check, one, static_cast<int>(ranks.size()) - 1);
    }
    for (const auto& [check, one] : node.rates) add(check, one, first_ranks.back());
  }
  for (int place = 0; place < std::ssize(nodes); ++place) {
    for (const auto& [pair, measured, paths] : nodes[place].meetings) {
      if (pair.first != place) continue;
      if (auto* added = add(Check::network, measured, first_ranks[place]))
        added->peer = first_ranks[pair.second];
    }
  }
  for (auto& [key, cases] : probes) {
    results.probes.push_back({.name = std::string(key.second),
                              .label = key.first,
                              .gpu = key.first,
                              .cases = std::move(cases)});
  }
  for (const Row& row : rows) {
    const Outcome& outcome = row.outcome;
    results.checks.push_back({row.host, row.gpu, row.uuid, std::string(name_of(row)),
                              outcome.status, outcome.measured, outcome.expected,
                              std::string(unit_of(row)), outcome.message, outcome.source,
                              row.pci_address});
    if (status_of(row) != Status::fail) continue;
    results.alarms.push_back({std::string(name_of(row)), failure_text(row), row.uuid, true});
  }
  results.warnings = results.alarms;  // which `show` and `report` print
  return results;
}

}  // namespace scalebench::check
