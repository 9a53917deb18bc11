#include "check/output.hpp"

#include <fmt/format.h>

#include <cmath>
#include <functional>
#include <map>
#include <utility>

#include "check/judge/judge.hpp"
#include "results/acceptance.hpp"
#include "text/text.hpp"

namespace scalebench::check {
namespace {

using results::CheckRecord;

constexpr std::string_view kRevive =
    "See whether it is up and on the network, and read its dmesg. Restart it, and check it again.";

CheckRecord record_of(const Row& row) {
  const Outcome& outcome = row.outcome;
  const Definition& definition = definition_of(row.check);
  CheckRecord record{.host = row.host,
                     .gpu = row.gpu,
                     .uuid = row.uuid,
                     .check = std::string(definition.name),
                     .status = outcome.status,
                     .measured = outcome.measured,
                     .expected = outcome.expected,
                     .message = outcome.message,
                     .source = outcome.source,
                     .pci_address = row.pci_address};
  record.advice = outcome.advice;
  if (!std::isnan(outcome.measured) || !std::isnan(outcome.expected)) {
    record.unit = outcome.unit.empty() ? definition.unit : outcome.unit;
  }
  return record;
}

std::string label(std::string_view name, std::string_view value) {
  const std::string one_line = text::printable(value);
  return fmt::format("{}=\"{}\"", name,
                     text::replaced(text::replaced(one_line, "\\", "\\\\"), "\"", "\\\""));
}

}  // namespace

std::vector<Row> rows_of(Findings findings, Level level, const results::Results& baseline) {
  for (int place = 0; place < std::ssize(findings.nodes); ++place) {
    // Only all the rounds together show which node of a slow pair is to blame.
    if (!findings.complete || findings.gone.contains(place)) findings.nodes[place].meetings.clear();
  }
  std::vector<Row> rows = judge(findings.nodes, level, baseline);
  // A node's rows have one of `gpus`, and after it only rows of the whole node.
  int nodes_passed = 0;
  for (Row& row : rows) {
    const bool of_node = definition_of(row.check).scope == Scope::node;
    if (row.check == Check::gpus) ++nodes_passed;
    const auto gone = findings.gone.find(of_node ? nodes_passed - 1 : nodes_passed);
    const bool is_gone = gone != findings.gone.end();
    Outcome& outcome = row.outcome;
    if (is_gone && row.check == Check::gpus) {
      outcome = rules::failure(fmt::format("{} {}", gone->second, kRevive), kRevive);
    } else if ((is_gone || !findings.complete) && (of_node || row.check == Check::peer_copy) &&
               row.check != Check::gpus && outcome.status == Status::skip &&
               std::isnan(outcome.measured)) {
      outcome.message = results::kCutShort;
    }
  }
  return rows;
}

std::string as_prometheus(const std::vector<CheckRecord>& rows, std::time_t now) {
  std::string text;
  const auto introduce = [&](std::string_view name, std::string_view help) {
    text += fmt::format("# HELP scalebench_check_{0} {1}\n# TYPE scalebench_check_{0} gauge\n",
                        name, help);
  };
  // `sample` gives a row's last label and its value, which is NaN to leave the row out.
  using Sample = std::pair<std::string, double>;
  const auto add = [&](std::string_view name, std::string_view help,
                       const std::function<Sample(const CheckRecord&)>& sample) {
    introduce(name, help);
    for (const CheckRecord& row : rows) {
      const auto [last_label, value] = sample(row);
      if (std::isnan(value)) continue;
      text += fmt::format("scalebench_check_{}{{{},{},{},{},{}}} {}\n", name,
                          label("host", row.host), label("gpu", row.gpu), label("uuid", row.uuid),
                          label("check", row.check), last_label, value);
    }
  };
  const auto unit = [](const CheckRecord& row) { return label("unit", row.unit); };
  add("status", "1 for the status of each check: pass, fail or skip.",
      [](const CheckRecord& row) { return Sample{label("status", name_of(row.status)), 1}; });
  add("failure", "1 for each check that failed, with the reason and what to do.",
      [](const CheckRecord& row) {
        return Sample{label("message", row.message), row.status == Status::fail ? 1 : NAN};
      });
  add("measured", "What a check measured.",
      [&](const CheckRecord& row) { return Sample{unit(row), row.measured}; });
  add("expected", "What a check expected.",
      [&](const CheckRecord& row) { return Sample{unit(row), row.expected}; });
  introduce("timestamp_seconds", "When the check ended.");
  return text + fmt::format("scalebench_check_timestamp_seconds {}\n", now);
}

std::string failure_text(const Row& row) { return results::failure_text(record_of(row)); }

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
      if (pair.first != place || nodes[pair.second].gpus.empty()) continue;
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
    const CheckRecord& record = results.checks.emplace_back(record_of(row));
    if (record.status != Status::fail) continue;
    results.alarms.push_back({record.check, results::failure_text(record), row.uuid, true});
  }
  results.warnings = results.alarms;  // which plain `show` prints
  return results;
}

}  // namespace scalebench::check
