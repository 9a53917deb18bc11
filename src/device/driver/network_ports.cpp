#include "device/driver/network_ports.hpp"

#include <algorithm>

#include "device/driver/sysfs.hpp"

namespace scalebench::device {

std::vector<NetworkPort> active_ports(const std::filesystem::path& sysfs) {
  using enum NetworkPort::Kind;
  using Folder = std::filesystem::directory_iterator;
  constexpr int kActive = 4;  // the file says "4: ACTIVE"
  std::vector<NetworkPort> ports;
  std::error_code absent;
  for (const auto& adapter : Folder(sysfs / "class/infiniband", absent)) {
    for (const auto& port : Folder(adapter.path() / "ports", absent)) {
      if (first_in<int>(port.path() / "state") != kActive) continue;
      ports.push_back(
          {first_in(port.path() / "link_layer") == "InfiniBand" ? infiniband : other_rdma,
           first_in<double>(port.path() / "rate") / 8});
    }
  }
  for (const auto& interface : Folder(sysfs / "class/net", absent)) {
    // A bridge or a container's interface has no device, and its speed is made up.
    const std::filesystem::path& path = interface.path();
    if (!exists(path / "device", absent) || first_in(path / "operstate") != "up") continue;
    ports.push_back({ethernet, std::max(first_in<double>(path / "speed"), 0.0) / 8000});
  }
  return ports;
}

bool has_infiniband(const std::vector<NetworkPort>& ports) {
  return std::ranges::count(ports, NetworkPort::Kind::infiniband, &NetworkPort::kind) > 0;
}

}  // namespace scalebench::device
