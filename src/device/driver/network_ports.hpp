#pragma once

#include <filesystem>
#include <vector>

#include "device/sensors.hpp"

namespace scalebench::device {

// A port that can do RDMA over Ethernet is listed twice, once as each kind.
std::vector<NetworkPort> active_ports(const std::filesystem::path& sysfs);

bool has_infiniband(const std::vector<NetworkPort>& ports);

}  // namespace scalebench::device
