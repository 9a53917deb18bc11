#include "device/driver/pci_bus.hpp"

#include <algorithm>
#include <fstream>
#include <system_error>

#include "device/driver/sysfs.hpp"
#include "device/pcie.hpp"

namespace scalebench::device {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPciDevices = "bus/pci/devices";

constexpr int kMostLanes = 32;

// The extended capabilities fill the rest of the configuration space.
constexpr std::size_t kFirstExtended = 0x100;
constexpr std::size_t kConfigBytes = 0x1000;

// As many of the first bytes of a device's configuration space as this user may read.
std::string config_of(const fs::path& device, std::size_t most) {
  std::ifstream file(device / "config", std::ios::binary);
  std::string bytes(most, '\0');
  file.read(bytes.data(), static_cast<std::streamsize>(most));
  bytes.resize(file.gcount());
  return bytes;
}

unsigned register_at(const std::string& config, std::size_t at) {
  if (at + 2 > config.size()) return 0;
  return static_cast<unsigned char>(config[at]) + 256U * static_cast<unsigned char>(config[at + 1]);
}

bool redirects_peers(const fs::path& bridge) {
  constexpr unsigned kAcs = 0x000d;
  constexpr std::size_t kControl = 6;
  constexpr unsigned kRedirects = 0b1100;  // of requests and of completions
  const std::string config = config_of(bridge, kConfigBytes);
  std::size_t at = kFirstExtended;
  for (std::size_t steps = 0; at >= kFirstExtended && steps < kConfigBytes / 4; ++steps) {
    if (register_at(config, at) == kAcs)
      return (register_at(config, at + kControl) & kRedirects) != 0;
    at = register_at(config, at + 2) >> 4U;
  }
  return false;
}

}  // namespace

std::vector<BusGpu> nvidia_gpus_on_bus(const fs::path& sysfs) {
  using enum BusGpu::State;
  std::vector<BusGpu> gpus;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(sysfs / kPciDevices, absent)) {
    const fs::path& device = entry.path();
    if (first_in(device / "vendor") != "0x10de" ||
        !first_in(device / "class").starts_with("0x03")) {
      continue;
    }
    const fs::path driver = fs::read_symlink(device / "driver", absent).filename();
    if (!driver.empty() && driver != "nvidia") continue;
    BusGpu& gpu = gpus.emplace_back(BusGpu{device.filename(), driver.empty() ? no_driver : driven});
    // A read that no device answers gives all ones.
    if (register_at(config_of(device, 2), 0) == 0xffff) gpu.state = silent;
  }
  std::ranges::sort(gpus, {}, &BusGpu::pci_address);
  return gpus;
}

PciPath pci_path_of(const fs::path& sysfs, const std::string& pci_address) {
  std::error_code absent;
  const fs::path device = fs::canonical(sysfs / kPciDevices / pci_address, absent);
  if (absent || pci_address.empty()) return {};
  PciPath path{.iommu = first_in(device / "iommu_group" / "type").starts_with("DMA")};
  for (fs::path bridge = device.parent_path(); fs::exists(bridge / "config", absent);
       bridge = bridge.parent_path()) {
    path.acs = path.acs || redirects_peers(bridge);
    // A bridge with no link of its own gives 0 or 255.
    const int lanes = first_in<int>(bridge / "max_link_width");
    if (lanes < 1 || lanes > kMostLanes) continue;
    if (bridge == device.parent_path()) path.slot_width = lanes;
    const double rate = pcie_gb_per_sec(first_in<double>(bridge / "max_link_speed"), lanes);
    if (rate > 0) path.bridge_gb_per_sec = std::min(path.bridge_gb_per_sec.value_or(rate), rate);
  }
  return path;
}

}  // namespace scalebench::device
