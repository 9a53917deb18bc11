#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "analysis/compare/outliers.hpp"
#include "analysis/compare/stages.hpp"
#include "results/acceptance.hpp"

// What a host lacks that the hosts like it have.
namespace scalebench::analysis {
namespace {

using namespace results;

// Hosts that should have done the same work: their card, and their count of nodes less one.
using HostKind = std::pair<std::string, std::ptrdiff_t>;
using FilesByHost = std::map<std::string, const Input*>;

HostKind kind_of(const Reading& reading) {
  return {reading.card, std::ranges::count(reading.host, ',')};
}

// A host that has a baseline of its own is held to that, and is left out.
std::map<HostKind, FilesByHost> hosts_by_kind(const std::vector<Reading>& readings,
                                              const Comparison& comparison) {
  std::set<std::string> known{""};
  std::set<const Input*> with_rates;
  for (const Reading& reading : readings) {
    if (comparison.is_baseline(*reading.input)) known.insert(reading.host);
    with_rates.insert(reading.input);
  }
  std::map<HostKind, FilesByHost> kinds;
  for (const Reading& reading : readings) {
    if (!known.contains(reading.host)) kinds[kind_of(reading)].emplace(reading.host, reading.input);
  }
  // Elsewhere a host may take part only in the points that span nodes.
  for (const Input& input : comparison.inputs) {
    if (comparison.is_baseline(input) || (with_rates.contains(&input) && !is_check(input.results)))
      continue;
    for (const RankRecord& rank : input.results.system.ranks) {
      if (!known.contains(rank.host)) kinds[{card_named(rank.gpu), 0}].emplace(rank.host, &input);
    }
  }
  return kinds;
}

void add_gap(const std::string& host, const Input* input, std::vector<HostRate>& rows) {
  HostRate gap{{.host = host,
                .card = rows.front().card,
                .input = input,
                .curve = rows.front().curve,
                .point = rows.front().point,
                .probe = rows.front().probe,
                .entry = rows.front().entry}};
  gap.missing = true;
  rows.push_back(std::move(gap));
}

// The same work on a host with fewer GPUs means that one is gone.
void note_fewer_gpus(const FilesByHost& peers, std::vector<HostRate>& rows) {
  std::vector<int> counts;
  for (const HostRate& row : rows) {
    if (peers.contains(row.host)) counts.push_back(row.host_gpus);
  }
  if (counts.size() < kFewestHosts) return;
  std::ranges::sort(counts, std::greater{});
  const int usual = counts[kSmallestGroup - 1];
  for (HostRate& row : rows) {
    if (peers.contains(row.host) && row.host_gpus > 0 && row.host_gpus < usual)
      row.usual_gpus = usual;
  }
}

// How far the hosts went along one curve.
struct Reach {
  std::map<std::string, int> most_gpus;  // that each host tried
  int of_a_group = 0;                    // the most that two hosts or more have a rate for
};

Task curve_of(Task task) {
  task.work = task.work.on_any_gpus();
  return task;
}

std::map<Task, Reach> reaches_in(const Fleet& fleet) {
  std::map<Task, Reach> reaches;
  for (const auto& [task, rows] : fleet) {
    Reach& reach = reaches[curve_of(task)];
    std::size_t rated = 0;
    for (const HostRate& row : rows) {
      reach.most_gpus[row.host] = std::max(reach.most_gpus[row.host], task.work.gpus);
      rated += row.runs > 0 && !row.in_baseline ? 1 : 0;
    }
    if (rated >= kSmallestGroup) reach.of_a_group = std::max(reach.of_a_group, task.work.gpus);
  }
  return reaches;
}

}  // namespace

void add_missing_work(const std::vector<Reading>& readings, const Comparison& comparison,
                      Fleet& fleet) {
  std::map<HostKind, FilesByHost> kinds = hosts_by_kind(readings, comparison);
  const std::map<Task, Reach> reaches = reaches_in(fleet);
  for (auto& [task, rows] : fleet) {
    const FilesByHost& peers = kinds[kind_of(rows.front())];
    if (peers.size() < kFewestHosts) continue;
    note_fewer_gpus(peers, rows);
    const auto& [reach, of_a_group] = reaches.at(curve_of(task));
    std::set<std::string> tried;
    std::size_t rated = 0;
    std::size_t ends_here = 0;
    for (const HostRate& row : rows) {
      if (!peers.contains(row.host)) continue;
      tried.insert(row.host);
      rated += row.runs > 0 ? 1 : 0;
      ends_here += row.runs > 0 && reach.at(row.host) == task.work.gpus ? 1 : 0;
    }
    // A probe that spans two nodes has cases that only the first of them takes.
    const bool most =
        task.probe_case.empty() ? 2 * rated >= peers.size() : 2 * rated > peers.size();
    if (most) {
      for (const auto& [host, input] : peers) {
        // Where most hosts have lost a GPU, the others do not owe their last point.
        const auto own = reach.find(host);
        const bool went_further =
            own != reach.end() && own->second > task.work.gpus && ends_here == rated;
        if (!tried.contains(host) && !went_further) add_gap(host, input, rows);
      }
    } else if (task.work.gpus == of_a_group) {
      for (const auto& [host, gpus] : reach) {
        if (gpus < of_a_group && peers.contains(host)) add_gap(host, peers.at(host), rows);
      }
    }
  }
}

}  // namespace scalebench::analysis
