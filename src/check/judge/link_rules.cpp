#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "check/judge/rules.hpp"
#include "results/naming.hpp"
#include "results/statistics.hpp"
#include "rules/network.hpp"
#include "text/text.hpp"

namespace scalebench::check {
namespace {

// For the nodes that met others, by their places. Only nodes with the same GPUs meet.
std::map<int, Outcome> against_other_pairs(const std::vector<NodeEvidence>& nodes) {
  struct Kind {
    std::vector<results::NodePair> pairs;
    std::vector<double> own_rates;
  };
  std::map<std::pair<std::string, std::size_t>, Kind> kinds;
  for (int place = 0; place < std::ssize(nodes); ++place) {
    const NodeEvidence& node = nodes[place];
    if (node.meetings.empty()) continue;
    Kind& kind = kinds[{node.gpus.front().gpu.name, node.gpus.size()}];
    for (const Meeting& meeting : node.meetings) {
      if (meeting.pair.first != place) continue;
      kind.pairs.emplace_back(meeting.pair).link_gb_per_sec = meeting.measured.link_gb_per_sec;
    }
    const auto own = node.rates.find(Check::allreduce);
    if (own != node.rates.end() && rules::has_rate(own->second)) {
      kind.own_rates.push_back(own->second.rate.value);
    }
  }
  std::map<int, Outcome> outcomes;
  for (const auto& [key, kind] : kinds) {
    outcomes.merge(rules::judge_pairs(kind.pairs, results::median(kind.own_rates)));
  }
  return outcomes;
}

Outcome judge_node(const NodeEvidence& node, Outcome outcome, const Expectations& expectations) {
  const Meeting& best =
      *std::ranges::max_element(node.meetings, {}, [](auto& one) { return one.pair.rate.value; });
  if (best.pair.rate.value <= 0) {
    const auto broken = std::ranges::count(node.meetings, results::Status::invalid,
                                           [](auto& one) { return one.measured.status; });
    // With a partner that is busy, nothing is known.
    const bool bad = broken == std::ssize(node.meetings) || broken > 1;
    return {bad ? Status::fail : Status::skip,
            fmt::format("It finished no allreduce with its {}: {}.",
                        results::counted(node.meetings.size(), "partner"), best.measured.reason)};
  }
  // A node that is slow against faster pairs has been judged. Otherwise a baseline decides.
  const bool among_the_fastest =
      outcome.source != rules::kOtherPairs || outcome.status == Status::pass;
  const GpuEvidence& first = node.gpus.front();
  if (among_the_fastest && expectations.from_baseline(Check::network, best.measured, first.gpu)) {
    outcome = expectations.judge(Check::network, best.measured, first);
  }
  const char* transports = best.paths.sockets ? "NET/Socket" : "";
  if (const auto sockets = rules::judge_transports(transports, false, node.survey.infiniband)) {
    outcome.status = Status::fail;
    outcome.advice = sockets->advice;
    rules::add_sentence(outcome.message, sockets->message);
  }
  if (outcome.status == Status::fail) {
    rules::add_sentence(outcome.message, link_causes(node, best.paths));
  } else if (best.paths.no_gpu_direct_rdma) {
    rules::add_sentence(outcome.message, "GPUDirect RDMA is off.");
  }
  return outcome;
}

}  // namespace

std::string link_causes(const NodeEvidence& node, Paths paths) {
  std::string causes;
  const auto add = [&](bool present, const std::string& text) {
    if (present) rules::add_sentence(causes, text);
  };
  add(paths.no_gpu_direct_rdma,
      "GPUDirect RDMA is off: load nvidia-peermem, and check NCCL_NET_GDR_LEVEL.");
  const bool through_host = paths.no_peer_access || paths.host_memory;
  add(through_host, "Some GPUs have no peer access, so their data goes through the host's memory.");
  // They slow only direct transfers, which most GeForce cards never make.
  const bool direct = !through_host || !text::contains(node.gpus.front().gpu.name, "GeForce");
  add(direct && std::ranges::any_of(node.gpus, [](auto& gpu) { return gpu.board.acs; }),
      "PCIe ACS is on, and sends direct transfers through the CPU: turn it off in the BIOS.");
  add(direct && std::ranges::any_of(node.gpus, [](auto& gpu) { return gpu.board.iommu; }),
      "The IOMMU translates the GPUs' addresses: turn it off, or boot with iommu=pt.");
  std::vector<std::string> unlinked;
  for (const GpuEvidence& gpu : node.gpus) {
    const auto links = judge_sensors(Check::nvlinks, gpu);
    if (links && links->status == Status::fail) unlinked.push_back(gpu.gpu.uuid);
  }
  add(!unlinked.empty(), fmt::format("An NVLink of {} is down.", fmt::join(unlinked, ", of ")));
  return causes;
}

std::vector<Outcome> judge_network(const std::vector<NodeEvidence>& nodes,
                                   const Expectations& expectations) {
  std::map<int, Outcome> by_pairs = against_other_pairs(nodes);
  std::vector<Outcome> outcomes;
  for (int place = 0; place < std::ssize(nodes); ++place) {
    const NodeEvidence& node = nodes[place];
    if (!node.meetings.empty()) {
      outcomes.push_back(judge_node(node, by_pairs[place], expectations));
    } else if (nodes.size() == 1) {
      outcomes.push_back({Status::skip, "It needs several nodes, under srun or mpirun."});
    } else {
      outcomes.push_back(
          {Status::skip,
           "It needs another node with the same GPUs, all of them idle and working."});
    }
  }
  return outcomes;
}

}  // namespace scalebench::check
