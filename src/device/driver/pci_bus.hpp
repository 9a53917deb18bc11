#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

// What Linux says of the PCI bus.
namespace scalebench::device {

struct BusGpu {
  enum class State : std::uint8_t { driven, no_driver, silent };

  std::string pci_address;
  State state = State::driven;
};

// Without those that another driver owns, as for a virtual machine.
std::vector<BusGpu> nvidia_gpus_on_bus(const std::filesystem::path& sysfs);

// The bridges between a device and the CPU. Only root can see ACS.
struct PciPath {
  bool acs = false;
  bool iommu = false;
  std::optional<int> slot_width;
  std::optional<double> bridge_gb_per_sec;  // of the narrowest
};

PciPath pci_path_of(const std::filesystem::path& sysfs, const std::string& pci_address);

}  // namespace scalebench::device
