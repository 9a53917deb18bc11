#include "report/check_tables.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include "report/record_cells.hpp"
#include "results/hosts.hpp"

namespace scalebench::report {
namespace {

using results::CheckRecord;
using results::CheckStatus;
using CheckRows = std::span<const CheckRecord>;

class GpusOfRows {
 public:
  explicit GpusOfRows(const results::Results& file) {
    for (const results::RankRecord& gpu : file.system.ranks) {
      if (!gpu.uuid.empty()) gpus_[{gpu.host, gpu.uuid}] = &gpu;
    }
  }

  // Blank for a row of a whole node.
  const results::RankRecord& operator[](const CheckRecord& row) const {
    const auto found = gpus_.find({row.host, row.uuid});
    return found == gpus_.end() ? blank_ : *found->second;
  }

 private:
  std::map<std::pair<std::string_view, std::string_view>, const results::RankRecord*> gpus_;
  results::RankRecord blank_;
};

Cell count_or_figure_cell(double value) {
  return value == std::round(value) ? number_cell(value) : figure_cell(value);
}

// The rows of each GPU, and of each node as a whole.
std::vector<CheckRows> by_subject(CheckRows rows) {
  std::vector<CheckRows> subjects;
  while (!rows.empty()) {
    const auto next = std::ranges::find_if(rows, [&](const CheckRecord& row) {
      return row.host != rows[0].host || row.gpu != rows[0].gpu || row.uuid != rows[0].uuid;
    });
    subjects.emplace_back(rows.begin(), next);
    rows = {next, rows.end()};
  }
  return subjects;
}

std::string subject_title(const CheckRecord& row, const results::RankRecord& gpu) {
  const auto named = [](const char* name, const std::string& value) {
    return value.empty() ? "" : fmt::format("{} {}", name, value);
  };
  std::vector<std::string> parts{row.host,
                                 row.gpu,
                                 row.uuid,
                                 row.pci_address,
                                 named("serial", gpu.serial),
                                 named("VBIOS", gpu.vbios),
                                 named("driver", gpu.driver)};
  std::erase(parts, "");
  return fmt::format("{}", fmt::join(parts, ", "));
}

Row subject_verdict(CheckRows subject) {
  const auto count = [&](CheckStatus status) {
    return number_cell(
        static_cast<double>(std::ranges::count(subject, status, &CheckRecord::status)));
  };
  CheckStatus status = CheckStatus::skip;
  std::vector<std::string_view> failed;
  for (const CheckRecord& row : subject) {
    const bool proves = row.gpu.empty() || row.check == results::kProofOfWork;
    if (proves && row.status == CheckStatus::pass) status = CheckStatus::pass;
    if (row.status == CheckStatus::fail) failed.push_back(row.check);
  }
  const CheckRecord& first = subject.front();
  const std::string& gpu = first.uuid.empty() ? first.gpu : first.uuid;
  return {{"host", text_cell(first.host)},
          {"gpu", text_cell(gpu.empty() ? "(the node)" : gpu)},
          {"status", cell_of(failed.empty() ? status : CheckStatus::fail)},
          {"passed", count(CheckStatus::pass)},
          {"skipped", count(CheckStatus::skip)},
          {"failed", text_cell(fmt::format("{}", fmt::join(failed, ", ")))}};
}

std::vector<std::string> reasons_for_skips(CheckRows rows) {
  std::map<std::string_view, std::set<std::string_view>> skipped;  // checks, by reason
  for (const CheckRecord& row : rows) {
    if (row.status == CheckStatus::skip) skipped[row.message].insert(row.check);
  }
  std::vector<std::string> reasons;
  for (const auto& [reason, checks] : skipped) {
    reasons.push_back(fmt::format("{}: {}", fmt::join(checks, ", "), reason));
  }
  return reasons;
}

}  // namespace

void add_check_rows(Table& table, const results::Results& file) {
  const GpusOfRows gpus(file);
  std::map<std::string, results::Acceptance> verdicts;
  for (const results::CheckedNode& node : checked_nodes(file)) verdicts[node.host] = node.verdict;
  for (const CheckRecord& check : file.checks) {
    Row row;
    add_fields(row, check);
    const results::RankRecord& gpu = gpus[check];
    row.insert(row.end(), {{"serial", text_cell(gpu.serial)},
                           {"vbios", text_cell(gpu.vbios)},
                           {"driver", text_cell(gpu.driver)},
                           {"started", text_cell(file.started)},
                           {"complete", flag_cell(file.complete)},
                           {"node_verdict", text_cell(name_of(verdicts.at(check.host)))}});
    table.add(std::move(row));
  }
}

Row check_cells(const CheckRecord& row) {
  return {{"check", text_cell(row.check)},
          {"status", cell_of(row.status)},
          {"measured", count_or_figure_cell(row.measured)},
          {"expected", count_or_figure_cell(row.expected)},
          {"unit", text_cell(row.unit)},
          {"message", text_cell(row.message)}};
}

std::string figures_text(const CheckRecord& row) {
  if (std::isnan(row.measured) || std::isnan(row.expected)) return "";
  return fmt::format("Measured {}{}{}, expected {}. ", count_or_figure_cell(row.measured).text,
                     row.unit.empty() ? "" : " ", row.unit,
                     count_or_figure_cell(row.expected).text);
}

std::vector<std::string> check_notes(std::span<const results::CheckedNode> nodes) {
  std::vector<std::string> notes;
  const auto note = [&](const char* text, const auto& applies) {
    if (std::ranges::any_of(nodes, applies)) notes.emplace_back(text);
  };
  note("A rehearsal on the CPU says nothing of any GPU.",
       [](auto& node) { return !node.gpus.empty() && node.gpus.front()->gpu == "CPU"; });
  note(
      "A file of scalebench 0.1.0 holds a check's failures and rates, but not its passes and "
      "skips.",
      [](auto& node) { return has_only_failures(*node.file); });
  return notes;
}

std::vector<std::string> unchecked_texts(std::span<const results::CheckedNode> nodes) {
  std::map<std::string_view, std::vector<std::string_view>> hosts;  // by reason
  for (const results::CheckedNode& node : nodes) {
    if (node.verdict == results::Acceptance::unchecked)
      hosts[node.why_unchecked].push_back(node.host);
  }
  std::vector<std::string> texts;
  for (const auto& [reason, names] : hosts) {
    texts.push_back(
        fmt::format("{} could not be checked. {}", results::host_ranges(names), reason));
  }
  return texts;
}

std::string check_text(const results::Results& file, Format format, bool only_failures) {
  const GpusOfRows gpus(file);
  std::string text;
  Table verdicts;
  for (const CheckRows subject : by_subject(file.checks)) {
    Table table;
    for (const CheckRecord& row : subject) {
      if (!only_failures || row.status == CheckStatus::fail) table.add(check_cells(row));
    }
    text += render_titled(subject_title(subject.front(), gpus[subject.front()]), table, format);
    if (!has_only_failures(file)) verdicts.add(subject_verdict(subject));
  }
  if (only_failures)
    text += render_list("Skipped somewhere", reasons_for_skips(file.checks), format);
  const std::vector<results::CheckedNode> nodes = checked_nodes(file);
  std::vector<std::string> notes = check_notes(nodes);
  std::ranges::copy(unchecked_texts(nodes), std::back_inserter(notes));
  return text + render_titled("Verdicts", verdicts, format) + "\n" + acceptance_text(nodes) +
         ".\n" + render_list("", notes, format);
}

}  // namespace scalebench::report
