#include "results/acceptance.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <set>
#include <tuple>
#include <utility>

namespace scalebench::results {
namespace {

// A card that replaces another has a new UUID and the same PCI address.
std::string_view slot_of(const auto& record) {
  if (!record.pci_address.empty()) return record.pci_address;
  return record.uuid.empty() ? record.gpu : record.uuid;
}

using Slots = std::set<std::pair<std::string_view, std::string_view>>;  // each with its host

Slots working_gpus(const Results& file) {
  Slots working;
  for (const CheckRecord& row : file.checks) {
    if (row.check == kProofOfWork && row.status == CheckStatus::pass) {
      working.emplace(row.host, slot_of(row));
    }
  }
  if (!has_only_failures(file)) return working;
  for (const Probe& probe : file.probes) {
    for (const ProbeCase& one : probe.cases) {
      const auto rank = static_cast<std::size_t>(one.rank.value_or(-1));
      if (probe.name != "gemm" || rank >= file.system.ranks.size()) continue;
      working.emplace(file.system.ranks[rank].host, slot_of(file.system.ranks[rank]));
    }
  }
  return working;
}

// A job that was given half of a node's GPUs must not accept the other half.
std::string hidden_gpus(const CheckedNode& node) {
  const auto count = std::ranges::find(node.checks, "gpus", &CheckRecord::check);
  const bool hidden = count != node.checks.end() && (*count)->measured > std::ssize(node.gpus);
  if (!hidden || node.file->options.contains("select-gpus")) return "";
  return fmt::format(
      "Only {} of its {} GPUs were visible. Give the job all of them, or choose with "
      "--select-gpus.",
      node.gpus.size(), (*count)->measured);
}

std::string why_unchecked(const CheckedNode& node, const Slots& working) {
  if (!node.file->complete) return std::string(kCutShort);
  const auto idle = std::ranges::find_if(node.gpus, [&](const RankRecord* gpu) {
    return !working.contains({node.host, slot_of(*gpu)});
  });
  if (idle == node.gpus.end() && !node.gpus.empty()) return hidden_gpus(node);
  for (const CheckRecord* row : node.checks) {
    const bool tells =
        node.gpus.empty() || (row->check == kProofOfWork && slot_of(*row) == slot_of(**idle));
    if (!tells || row->message.empty()) continue;
    return row->uuid.empty() ? row->message
                             : fmt::format("GPU {}: {}", slot_of(*row), row->message);
  }
  return node.gpus.empty() ? "No GPU was checked." : "A GPU got no load.";
}

// Takes the files from the oldest to the latest.
class Ledger {
 public:
  void add(const Results& file) {
    for (const RankRecord& gpu : file.system.ranks) {
      const std::size_t place = place_of(gpu.host, file);
      entry(nodes_[place].gpus, gpu_entries_, {place, slot_of(gpu), ""}) = &gpu;
    }
    for (const CheckRecord& row : file.checks) {
      const std::size_t place = place_of(row.host, file);
      const CheckRecord*& kept =
          entry(nodes_[place].checks, check_entries_, {place, slot_of(row), row.check});
      const bool outdated = kept == nullptr || kept->uuid != row.uuid ||
                            kept->status == CheckStatus::skip || row.status != CheckStatus::skip;
      // Two nodes of one check may have the same name, and a failure of either must stay.
      const bool twin = kept != nullptr && kept->status == CheckStatus::fail &&
                        kept >= file.checks.data() && kept < &row;
      if (outdated && !twin) kept = &row;
    }
    for (const auto& slot : working_gpus(file)) working_.insert(slot);
  }

  std::vector<CheckedNode> verdicts() && {
    for (CheckedNode& node : nodes_) {
      if (std::ranges::count(node.checks, CheckStatus::fail, &CheckRecord::status) > 0) {
        node.verdict = Acceptance::failed;
        continue;
      }
      node.why_unchecked = why_unchecked(node, working_);
      if (node.why_unchecked.empty()) node.verdict = Acceptance::accepted;
    }
    return std::move(nodes_);
  }

 private:
  using Key = std::tuple<std::size_t, std::string_view, std::string_view>;  // node, slot, check

  std::size_t place_of(const std::string& host, const Results& file) {
    const auto [found, is_new] = places_.emplace(host, nodes_.size());
    if (is_new) nodes_.push_back({.host = host});
    nodes_[found->second].file = &file;
    return found->second;
  }

  template <typename Record>
  static const Record*& entry(std::vector<const Record*>& records,
                              std::map<Key, std::size_t>& entries, const Key& key) {
    const auto [found, is_new] = entries.emplace(key, records.size());
    return is_new ? records.emplace_back() : records.at(found->second);
  }

  std::vector<CheckedNode> nodes_;
  std::map<std::string_view, std::size_t> places_;
  std::map<Key, std::size_t> gpu_entries_, check_entries_;
  Slots working_;
};

}  // namespace

bool is_check(const Results& results) {
  if (!results.checks.empty()) return true;
  // The program's path is in quotes if it has a space.
  const std::string_view line = results.command;
  const std::size_t end = line.starts_with('\'') ? line.find("' ") + 1 : line.find(' ');
  return results.curves.empty() && end < line.size() && line.substr(end).starts_with(" check ");
}

bool has_only_failures(const Results& results) {
  return is_check(results) && !results.options.contains("level");
}

std::vector<CheckRecord> failures_in_alarms(const Results& results) {
  std::map<std::string_view, const RankRecord*> gpus;
  for (const RankRecord& rank : results.system.ranks) gpus.emplace(rank.uuid, &rank);
  std::vector<CheckRecord> rows;
  for (const Warning& alarm : results.alarms) {
    CheckRecord row{.uuid = alarm.uuid, .check = alarm.kind, .status = CheckStatus::fail};
    const std::string middle = failure_text(row);
    const std::size_t at = alarm.text.find(middle);
    if (at == std::string::npos) continue;
    row.host = alarm.text.substr(0, at);
    row.message = alarm.text.substr(at + middle.size());
    if (const auto gpu = gpus.find(row.uuid); !row.uuid.empty() && gpu != gpus.end()) {
      row.gpu = gpu->second->gpu;
      row.pci_address = gpu->second->pci_address;
    }
    rows.push_back(std::move(row));
  }
  return rows;
}

std::string failure_text(const CheckRecord& row) {
  return fmt::format("{}{}{}: {} failed. {}", row.host, row.uuid.empty() ? "" : ", ", row.uuid,
                     row.check, row.message);
}

std::string_view name_of(Acceptance acceptance) {
  constexpr std::array<std::string_view, 3> kNames{"failed", "unchecked", "accepted"};
  return kNames.at(static_cast<std::size_t>(acceptance));
}

std::vector<CheckedNode> checked_nodes(std::span<const Results* const> files) {
  std::vector<const Results*> checks;
  std::ranges::copy_if(files, std::back_inserter(checks),
                       [](const Results* file) { return is_check(*file); });
  std::ranges::stable_sort(checks, {}, &Results::started);
  Ledger ledger;
  for (const Results* file : checks) ledger.add(*file);
  return std::move(ledger).verdicts();
}

std::vector<CheckedNode> checked_nodes(const Results& file) {
  return checked_nodes(std::array{&file});
}

std::string acceptance_text(std::span<const CheckedNode> nodes) {
  return fmt::format("{} of {} nodes accepted",
                     std::ranges::count(nodes, Acceptance::accepted, &CheckedNode::verdict),
                     nodes.size());
}

}  // namespace scalebench::results
