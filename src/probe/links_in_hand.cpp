#include "probe/links_in_hand.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>

#include "cluster/collectives.hpp"
#include "device/pcie.hpp"
#include "rules/links.hpp"

namespace scalebench::measure {
namespace {

using device::NetworkPort;
using results::kNoFigure;

struct LinkInHand {
  std::string name;
  double gb_per_sec = kNoFigure;
};

// A rate above the line rate shows that the data took another way, and then nothing is known.
bool could_carry(double gb_per_sec, const results::ProbeCase& one) {
  constexpr double kSlack = 1.03;
  return !(one.rate.value > kSlack * gb_per_sec);
}

void note(results::ProbeCase& one, const LinkInHand& link) {
  one.link = link.name;
  one.link_gb_per_sec = link.gb_per_sec;
}

LinkInHand pcie_link(int generation, int lanes) {
  if (generation == 0 || lanes == 0) return {};
  return {rules::pcie_name(generation, lanes),
          device::pcie_gb_per_sec(device::pcie_transfers(generation), lanes)};
}

// The weakest GPU sets the pace of a ring. NVLink counts only if it joins every pair.
LinkInHand link_within_node(cluster::Group& group, const std::vector<device::PeerLink>& peers,
                            bool nvswitch, bool sharp) {
  enum : std::uint8_t { kJoined, kLinks, kSpeed, kGeneration, kLanes, kFacts };
  std::array<double, kFacts> least{1, 0, INFINITY, INFINITY, INFINITY};
  for (const device::PeerLink& peer : peers) {
    if (peer.nvlinks == 0) least[kJoined] = 0;
    least[kLinks] =
        nvswitch ? std::fmax(least[kLinks], peer.nvlinks) : least[kLinks] + peer.nvlinks;
    least[kSpeed] = std::fmin(least[kSpeed], peer.gb_per_sec_of_an_nvlink.value_or(0));
    least[kGeneration] = std::fmin(least[kGeneration], peer.pcie_generation.value_or(0));
    least[kLanes] = std::fmin(least[kLanes], peer.pcie_width.value_or(0));
  }
  group.reduce(least, cluster::Reduction::min);
  if (peers.empty()) return {};
  if (least[kJoined] == 0) {
    return pcie_link(static_cast<int>(least[kGeneration]), static_cast<int>(least[kLanes]));
  }
  return {rules::nvlink_name(static_cast<int>(least[kLinks]), sharp),
          least[kSpeed] > 0 ? least[kLinks] * least[kSpeed] : kNoFigure};
}

// NCCL gives each GPU one adapter. A node may have slower ones too, for its storage.
double rdma_gb_per_sec(const std::vector<NetworkPort>& ports, std::size_t gpus) {
  double best = 0;
  for (const auto kind : {NetworkPort::Kind::infiniband, NetworkPort::Kind::other_rdma}) {
    std::vector<double> rates;
    for (const NetworkPort& port : ports) {
      if (port.kind == kind) rates.push_back(port.gb_per_sec);
    }
    std::ranges::sort(rates, std::greater());
    rates.resize(gpus);
    best = std::max(best, std::accumulate(rates.begin(), rates.end(), 0.0));
  }
  return best;
}

// NCCL's choice is not known, so this is the slowest interface that could have carried the rate.
double socket_gb_per_sec(const std::vector<NetworkPort>& ports, const results::ProbeCase& one) {
  constexpr double kMostOfTcp = 25.0 / 8;  // then the CPU limits it, and not the wire
  double slowest = kNoFigure;
  for (const NetworkPort& port : ports) {
    if (port.kind != NetworkPort::Kind::ethernet) continue;
    if (port.gb_per_sec == 0) return 0;
    if (could_carry(port.gb_per_sec, one)) slowest = std::fmin(slowest, port.gb_per_sec);
  }
  return slowest > 0 ? std::min(slowest, kMostOfTcp) : 0;
}

LinkInHand link_between_nodes(cluster::Group& group, device::Sensors& sensors, std::size_t gpus,
                              const results::ProbeCase& one, bool sockets) {
  const std::vector<NetworkPort> ports = sensors.network_ports();
  double line = sockets ? socket_gb_per_sec(ports, one) : rdma_gb_per_sec(ports, gpus);
  results::ProbeCase host_copy;
  note_host_link(host_copy, sensors);
  line = std::fmin(line, static_cast<double>(gpus) * host_copy.link_gb_per_sec);
  line = cluster::reduce(group, line, cluster::Reduction::max);
  if (line == 0) return {};
  return {fmt::format("{:.0f} Gb/s", 8 * line), line};
}

}  // namespace

void note_host_link(results::ProbeCase& copy, device::Sensors& sensors) {
  const device::Board board = sensors.board();
  if (board.chip_to_chip) return note(copy, {"NVLink-C2C"});
  const device::Reading now = sensors.read();
  LinkInHand link = pcie_link(now.pcie_generation.value_or(0), now.pcie_width.value_or(0));
  const double bridge = board.bridge_gb_per_sec.value_or(kNoFigure);
  if (bridge < link.gb_per_sec && could_carry(bridge, copy)) {
    link = {fmt::format("{} behind a bridge of {:.1f} GB/s", link.name, bridge), bridge};
  }
  if (could_carry(link.gb_per_sec, copy)) note(copy, link);
}

void note_peer_link(results::ProbeCase& copy, const device::PeerLink& link) {
  const LinkInHand own =
      link.nvlinks == 0
          ? pcie_link(link.pcie_generation.value_or(0), link.pcie_width.value_or(0))
          : LinkInHand{rules::nvlink_name(link.nvlinks, false),
                       link.nvlinks * link.gb_per_sec_of_an_nvlink.value_or(kNoFigure)};
  if (link.nvlinks > 0 || could_carry(own.gb_per_sec, copy)) note(copy, own);
}

void note_routes(std::span<results::ProbeCase> cases, cluster::Group& group,
                 const device::Communicator& communicator, device::Sensors& sensors,
                 const std::vector<device::PeerLink>& peers) {
  // Each rank knows only its own routes.
  std::set<std::string> all = communicator.transports();
  for (const std::string& bytes : group.gather(cluster::pack({all.begin(), all.end()}))) {
    for (const std::string& transport : cluster::unpack(bytes)) all.insert(transport);
  }
  const bool sockets = cluster::any(group, all.contains("NET/Socket"));
  const bool any_with = cluster::any(group, communicator.gpu_direct_rdma() == true);
  const bool any_without = cluster::any(group, communicator.gpu_direct_rdma() == false);
  const bool one_node = !cluster::any(group, std::ssize(peers) + 1 < group.size());
  const LinkInHand link =
      one_node ? link_within_node(group, peers, sensors.board().nvswitch,
                                  cluster::any(group, communicator.nvlink_sharp()))
               : link_between_nodes(group, sensors, peers.size() + 1,
                                    cases.empty() ? results::ProbeCase{} : cases.back(), sockets);
  for (results::ProbeCase& one : cases) {
    one.transports = fmt::format("{}", fmt::join(all, ","));
    if (any_with || any_without) one.gpu_direct_rdma = !any_without;
    if (!link.name.starts_with("PCIe") || could_carry(link.gb_per_sec, one)) note(one, link);
  }
}

}  // namespace scalebench::measure
