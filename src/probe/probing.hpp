#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "job/telemetry.hpp"
#include "probe/probe_case.hpp"
#include "probe/probes.hpp"

// Private to this folder.
namespace scalebench::measure {

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;

// One rank's share of one probe.
struct Probing {
  Job& job;
  device::Prober& prober;
  const std::vector<int>& counts;
  CollectiveProbes& collectives;
  device::ProbeLimits limits = prober.limits();
  std::vector<results::ProbeCase> cases{};
  std::vector<TimedReading> readings{};  // one after each case, while the GPU is still awake

  results::ProbeCase& add(std::string_view variant, double size, const char* unit,
                          const MakeTrial& make, Sampling sampling = Sampling::back_to_back) {
    const results::ProbeCase record{
        .variant = std::string(variant), .size = size, .rank = job.world.rank(), .unit = unit};
    cases.push_back(measure_case(record, make, sampling, *cluster::solitary_group(), job.progress));
    readings.push_back({0, job.sensors.read()});
    return cases.back();
  }

  [[nodiscard]] int node_of(int rank) const { return job.system.ranks.at(rank).node; }

  // The world's order keeps a node's ranks together.
  [[nodiscard]] int first_rank_on(int node) const {
    const auto& ranks = job.system.ranks;
    return static_cast<int>(std::ranges::find(ranks, node, &results::RankRecord::node) -
                            ranks.begin());
  }
};

// Collective over the world.
void probe_collective(Probing& probing, cluster::CollectiveKind kind);

}  // namespace scalebench::measure
