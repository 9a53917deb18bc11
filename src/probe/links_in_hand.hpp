#pragma once

#include <span>
#include <string>
#include <vector>

#include "cluster/group.hpp"
#include "device/communicator.hpp"
#include "device/sensors.hpp"
#include "results/records.hpp"

// Each notes, in a case that has just been measured, the link that it had and its line rate. The
// rules expect rates from that.
namespace scalebench::measure {

void note_host_link(results::ProbeCase& copy, device::Sensors& sensors);
void note_peer_link(results::ProbeCase& copy, const device::PeerLink& link);

// Collective over `group`, whose first rank needs the cases. `peers` are this GPU's links to the
// group's other GPUs on its node. It also notes NCCL's transports.
void note_routes(std::span<results::ProbeCase> cases, cluster::Group& group,
                 const device::Communicator& communicator, device::Sensors& sensors,
                 const std::vector<device::PeerLink>& peers);

}  // namespace scalebench::measure
