#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "check/virtual_node/driver.hpp"
#include "device/driver/kernel_log.hpp"
#include "device/pcie.hpp"
#include "error/error.hpp"
#include "text/text.hpp"

namespace scalebench::test {
namespace {

namespace fs = std::filesystem;

void write_file(const fs::path& path, const std::string& line) {
  fs::create_directories(path.parent_path());
  std::ofstream(path) << line << '\n';
}

// Each GPU is behind two bridges: the one of its slot, and one above that.
void write_gpu(const fs::path& sysfs, const NodeDescription& node, int gpu) {
  const fs::path uplink = sysfs / "devices" / fmt::format("0000:00:{:02x}.0", gpu);
  const fs::path slot = uplink / fmt::format("0000:0f:{:02x}.0", gpu);
  const double generation =
      node.reported("max_pcie_gen", gpu).value_or(node.number("pcie_gen", gpu));
  for (const auto& [bridge, key] :
       {std::pair{uplink, "uplink_width"}, std::pair{slot, "slot_width"}}) {
    write_file(bridge / "config", "");
    if (!node.reported(key, gpu)) continue;
    write_file(bridge / "max_link_width", fmt::format("{}", node.number(key, gpu)));
    write_file(
        bridge / "max_link_speed",
        fmt::format("{:.1f} GT/s PCIe", device::pcie_transfers(static_cast<int>(generation))));
  }
  const fs::path card = slot / NodeDescription::pci_address(gpu);
  write_file(card / "vendor", "0x10de");
  write_file(card / "class", "0x030200");
  write_file(card / "config", node.on("lost", gpu) ? "\xff\xff" : "\xde\x10");
  write_file(card / "iommu_group/type", node.on("iommu", gpu) ? "DMA-FQ" : "identity");
  fs::create_symlink("../drivers/nvidia", card / "driver");
  fs::create_directories(sysfs / "bus/pci/devices");
  fs::create_symlink(card, sysfs / "bus/pci/devices" / card.filename());
}

// A port is described as "InfiniBand 400", "RoCE 100 down" or "Ethernet 25", in Gb/s.
void write_port(const fs::path& sysfs, const std::string& port, int number) {
  const auto words = text::split(port, " ");
  if (words.size() < 2) throw InputError("a port is like \"InfiniBand 400\", not \"" + port + '"');
  const bool up = words.back() != "down";
  if (words[0] != "Ethernet") {
    const fs::path path = sysfs / fmt::format("class/infiniband/mlx5_{}/ports/1", number);
    write_file(path / "state", up ? "4: ACTIVE" : "1: DOWN");
    write_file(path / "link_layer", words[0] == "RoCE" ? "Ethernet" : std::string(words[0]));
    write_file(path / "rate", fmt::format("{} Gb/sec (4X)", words[1]));
  }
  if (words[0] != "Ethernet" && words[0] != "RoCE") return;
  const fs::path path = sysfs / fmt::format("class/net/eth{}", number);
  write_file(path / "device/vendor", "0x15b3");
  write_file(path / "operstate", up ? "up" : "down");
  write_file(path / "speed", fmt::format("{}000", words[1]));
}

void write_kernel_log(const fs::path& path, const NodeDescription::Lines& lines) {
  const double microseconds = 1e6 * std::max(0.0, device::seconds_since_boot() - 60);
  std::string records = "6,0,0,-;Linux has started";
  int number = 0;
  for (const std::string& line : lines) {
    records += fmt::format("\n4,{},{:.0f},-;{}", ++number, microseconds, line);
  }
  write_file(path, records);
}

}  // namespace

NodeFolder::NodeFolder(const NodeDescription& node) {
  std::string name = fs::absolute(fs::temp_directory_path()) / "virtual-node-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw std::system_error(errno, std::generic_category(), name);
  path_ = name;
  for (int gpu = 0; gpu < node.gpus(); ++gpu) write_gpu(path_ / "sys", node, gpu);
  int number = 0;
  for (const std::string& port : node.lines("ports").value_or(NodeDescription::Lines{})) {
    write_port(path_ / "sys", port, number++);
  }
  if (const auto lines = node.lines("kernel_log")) write_kernel_log(path_ / "kmsg", *lines);
}

NodeFolder::~NodeFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace scalebench::test
