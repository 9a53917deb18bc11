#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "cluster/collectives.hpp"
#include "error/error.hpp"
#include "posix/memory.hpp"
#include "probe/links_in_hand.hpp"
#include "probe/node_rounds.hpp"
#include "probe/probing.hpp"

namespace scalebench::measure {
namespace {

using cluster::CollectiveKind;

constexpr std::size_t kDefaultLargestBytes = 128 * kMiB;

// NCCL allocates a connection's buffers on first use, and MPI makes copies of the arrays.
std::size_t needed_bytes(const Job& job, const cluster::CollectiveCall& call) {
  constexpr std::size_t kNcclBuffers = 512 * kMiB;
  if (job.options.device == device::Kind::cpu) return 4 * sizeof(float) * call.count;
  return sizeof(float) * (call.outputs() + (call.in_place() ? 0 : call.inputs())) + kNcclBuffers;
}

// Powers of eight. The size of --max-size comes last, even if it is not one of them.
std::vector<std::size_t> sizes_of(const Probing& probing) {
  const std::optional<std::size_t> asked = probing.collectives.largest_bytes;
  const std::size_t largest = asked.value_or(std::min(kDefaultLargestBytes, probing.limits.bytes));
  std::vector<std::size_t> sizes;
  for (std::size_t bytes = kSmallestCollectiveBytes; bytes <= largest; bytes *= 8) {
    sizes.push_back(bytes);
  }
  if (asked && *asked >= sizes.back() + sizeof(float)) sizes.push_back(*asked);
  return sizes;
}

// This rank's links to the others of `group` on its node. Collective.
std::vector<device::PeerLink> links_within(const Probing& probing, cluster::Group& group) {
  Job& job = probing.job;
  std::vector<double> members(group.size());
  members[group.rank()] = job.world.rank();
  group.reduce(members, cluster::Reduction::max);
  std::vector<device::PeerLink> links;
  for (const double member : members) {
    const int peer = static_cast<int>(member);
    if (peer == job.world.rank() || probing.node_of(peer) != probing.node_of(job.world.rank()))
      continue;
    links.push_back(job.shared_gpu ? device::PeerLink{}
                                   : job.sensors.link_to(job.system.ranks.at(peer).uuid));
  }
  return links;
}

// Collective over `group`. Its first rank keeps the cases.
void probe_sizes(Probing& probing, cluster::Group& group, device::Communicator& communicator,
                 CollectiveKind kind, results::ProbeCase record,
                 const std::vector<std::size_t>& sizes) {
  Job& job = probing.job;
  job.enter(fmt::format("the {} probe", name_of(kind)), "");
  record.gpus = group.size();
  record.unit = kGigabytes;
  const std::size_t free_bytes =
      job.device.free_memory_bytes() / ranks_on_device(job, job.world.size());
  cluster::barrier(group);  // or a neighbour's arrays would count twice
  const std::size_t multiple = has_parts(kind) ? group.size() : 1;
  const std::size_t first_case = probing.cases.size();
  std::size_t previous = 0;
  for (const std::size_t bytes : sizes) {
    const cluster::CollectiveCall call{kind, group.rank(), group.size(),
                                       bytes / sizeof(float) / multiple * multiple};
    if (std::exchange(previous, call.count) == call.count) continue;
    record.size = static_cast<double>(call.count * sizeof(float));
    const auto make = [&] {
      const std::size_t needed = needed_bytes(job, call);
      if (needed > free_bytes) throw OutOfMemory(needed, free_bytes);
      // A limit on this process is not in the free memory, and MPI ends the job if it meets one.
      if (job.options.device == device::Kind::cpu) posix::require_memory(needed);
      return probing.prober.collective(communicator, call);
    };
    results::ProbeCase measured =
        measure_case(record, make, Sampling::back_to_back, group, job.progress);
    const double share = bus_share(kind, group.size());
    results::Estimate& rate = measured.rate;
    measured.algorithm_gb_per_sec = rate.value;
    rate = {rate.value * share, rate.low * share, rate.high * share};
    if (group.rank() == 0) probing.cases.push_back(std::move(measured));
  }
  note_routes(std::span(probing.cases).subspan(first_case), group, communicator, job.sensors,
              links_within(probing, group));
  if (previous > 0 || group.rank() > 0) return;
  record.status = results::Status::unsupported;
  record.reason = "--max-size is under one value for each rank";
  probing.cases.push_back(std::move(record));
}

// Collective over the world. Measures the pairs at once, and gives every rank all their rates.
void probe_node_pairs(Probing& probing, std::vector<results::NodePair>& pairs, std::size_t bytes) {
  cluster::Group& world = probing.job.world;
  const int node = probing.node_of(world.rank());
  const auto mine = std::ranges::find_if(
      pairs, [&](const auto& pair) { return pair.first == node || pair.second == node; });
  const int index = mine == pairs.end() ? -1 : static_cast<int>(mine - pairs.begin());
  std::vector<double> rates(2 * pairs.size());  // each pair's value and its interval's lower end
  if (const auto group = world.split(index, world.rank())) {
    probe_sizes(probing, *group, *connect(probing.job, *group), CollectiveKind::allreduce,
                {.variant = "pair",
                 .nodes = 2,
                 .rank = probing.first_rank_on(mine->first),
                 .peer = probing.first_rank_on(mine->second)},
                {bytes});
    if (group->rank() == 0) {
      rates[2 * index] = std::fmax(probing.cases.back().rate.value, 0);
      rates[2 * index + 1] = std::fmax(probing.cases.back().rate.low, 0);
    }
  }
  world.reduce(rates, cluster::Reduction::max);
  for (std::size_t i = 0; i < pairs.size(); ++i) pairs[i].rate = {rates[2 * i], rates[2 * i + 1]};
}

// Each node alone, and then with changing partners until the slow nodes are known.
void probe_nodes(Probing& probing, int nodes, std::size_t bytes) {
  cluster::Group& world = probing.job.world;
  const int node = probing.node_of(world.rank());
  if (const auto group = world.split(node, world.rank()); group->size() > 1) {
    probe_sizes(probing, *group, *connect(probing.job, *group), CollectiveKind::allreduce,
                {.variant = "node", .nodes = 1, .rank = probing.first_rank_on(node)}, {bytes});
  }
  std::vector<results::NodePair> measured;
  for (int round = 0;; ++round) {
    std::vector<results::NodePair> pairs = next_node_pairs(nodes, round, measured);
    if (pairs.empty()) return;
    probe_node_pairs(probing, pairs, bytes);
    measured.insert(measured.end(), pairs.begin(), pairs.end());
  }
}

// Collective over the world.
void connect_first_ranks(Job& job, int count, CollectiveProbes::Connection& connection) {
  if (connection.ranks == count) return;
  connection.communicator.reset();
  connection.ranks = count;
  connection.group = first_ranks(job, count);
  if (connection.group) connection.communicator = connect(job, *connection.group);
}

}  // namespace

void probe_collective(Probing& probing, CollectiveKind kind) {
  Job& job = probing.job;
  const std::vector<std::size_t> sizes = sizes_of(probing);
  if (probing.counts.back() == 1 && job.world.rank() == 0) {
    probing.cases.push_back({.variant = "all",
                             .status = results::Status::unsupported,
                             .reason = "it needs two ranks or more"});
  }
  const bool every_count = kind == CollectiveKind::allreduce || probing.collectives.every_count;
  CollectiveProbes::Connection& connection = probing.collectives.connection;
  for (const int count : probing.counts) {
    if (count == 1 || (!every_count && count < probing.counts.back())) continue;
    connect_first_ranks(job, count, connection);
    if (!connection.group) continue;
    probe_sizes(probing, *connection.group, *connection.communicator, kind,
                {.variant = "all", .nodes = node_count(job, count)}, sizes);
  }
  const int nodes = node_count(job, job.world.size());
  if (kind == CollectiveKind::allreduce && nodes > 1) {
    probe_nodes(probing, nodes, std::min(sizes.back(), kDefaultLargestBytes));
  }
}

}  // namespace scalebench::measure
