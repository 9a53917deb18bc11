#include <algorithm>
#include <array>
#include <deque>
#include <set>
#include <utility>

#include "check/worker/rig.hpp"
#include "cluster/collectives.hpp"
#include "probe/links_in_hand.hpp"
#include "rules/rates.hpp"

namespace scalebench::check {
namespace {

using cluster::CollectiveKind;
using results::ProbeCase;

constexpr auto kCollectives = std::to_array<std::pair<Check, CollectiveKind>>({
    {Check::allreduce, CollectiveKind::allreduce},
    {Check::allgather, CollectiveKind::allgather},
    {Check::reduce_scatter, CollectiveKind::reduce_scatter},
    {Check::alltoall, CollectiveKind::alltoall},
    {Check::broadcast, CollectiveKind::broadcast},
    {Check::sendrecv, CollectiveKind::sendrecv},
});

ProbeCase copy_to_peers(Rig& rig) {
  std::deque<ProbeCase> copies;
  std::vector<const ProbeCase*> all;
  for (const Gpu& peer : rig.task.neighbours) {
    if (peer.uuid == rig.task.gpu.uuid) continue;
    ProbeCase& copy = copies.emplace_back(measure::measure_case(
        {.variant = "gpu-to-gpu", .size = kCopyBytes, .gpus = 2, .unit = measure::kGigabytes},
        [&] { return rig.prober->peer_transfer(peer.uuid, kCopyBytes); },
        measure::Sampling::back_to_back, *cluster::solitary_group(), rig.progress));
    all.push_back(&copy);
    const device::PeerLink link = rig.sensors->link_to(peer.uuid);
    measure::note_peer_link(copy, link);
    if (link.peer_access == false) rig.evidence.paths.no_peer_access = true;
    if (copy.status != results::Status::ok) copy.reason += ", with " + peer.uuid;
  }
  return rules::typical_copy(all);
}

std::vector<device::PeerLink> links_to_neighbours(const Rig& rig) {
  std::vector<device::PeerLink> links;
  for (const Gpu& peer : rig.task.neighbours) {
    if (peer.uuid != rig.task.gpu.uuid) links.push_back(rig.sensors->link_to(peer.uuid));
  }
  return links;
}

void measure_collective(Rig& rig, cluster::Group& group, device::Communicator& communicator,
                        const std::vector<device::PeerLink>& peers, Check check,
                        CollectiveKind kind) {
  rig.begin(check);
  const double free = cluster::reduce(group, static_cast<double>(rig.device->free_memory_bytes()),
                                      cluster::Reduction::min);
  // Published figures are for a node's allreduce at the largest size. The rest need not take so
  // long.
  std::size_t bytes = rig.sizes.collective_bytes;
  if (check != Check::allreduce || static_cast<double>(bytes) > free / 2) {
    bytes = std::min(bytes, std::size_t{1} << 30);
  }
  const std::size_t multiple = has_parts(kind) ? group.size() : 1;
  const cluster::CollectiveCall call{kind, group.rank(), group.size(),
                                     bytes / sizeof(float) / multiple * multiple};
  const bool pair = check == Check::network;
  ProbeCase record = measure::measure_case(
      {.variant = pair ? "pair" : "node",
       .size = static_cast<double>(call.count * sizeof(float)),
       .gpus = group.size(),
       .nodes = pair ? 2 : 1,
       .unit = measure::kGigabytes},
      [&] { return rig.prober->collective(communicator, call); }, measure::Sampling::back_to_back,
      group, rig.progress);
  const double share = bus_share(kind, group.size());
  results::Estimate& rate = record.rate;
  record.algorithm_gb_per_sec = rate.value;
  rate = {rate.value * share, rate.low * share, rate.high * share};

  measure::note_routes({&record, 1}, group, communicator, *rig.sensors, peers);
  const std::set<std::string> transports = communicator.transports();
  Paths& paths = rig.evidence.paths;
  paths.sockets = transports.contains("NET/Socket");
  paths.host_memory = transports.contains("SHM");
  paths.no_gpu_direct_rdma = !paths.sockets && record.gpu_direct_rdma == false;
  rig.evidence.rates[check] = record;
}

}  // namespace

void test_node_links(Rig& rig, cluster::Group& group) {
  rig.begin(Check::allreduce);
  const auto communicator = rig.device->connect(group);
  const std::vector<device::PeerLink> peers = links_to_neighbours(rig);
  for (const auto& [check, kind] : kCollectives) {
    measure_collective(rig, group, *communicator, peers, check, kind);
  }
  // Copies come last, because they leave a CUDA context on every peer.
  rig.begin(Check::peer_copy);
  cluster::barrier(group);
  rig.line.in_turn([&] { rig.evidence.rates[Check::peer_copy] = copy_to_peers(rig); });
  rig.begin(Check::allreduce);  // for closing the communicator
  cluster::barrier(group);
}

void test_network(Rig& rig, cluster::Group& group) {
  rig.begin(Check::network);
  measure_collective(rig, group, *rig.device->connect(group), links_to_neighbours(rig),
                     Check::network, CollectiveKind::allreduce);
}

}  // namespace scalebench::check
