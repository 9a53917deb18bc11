#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace scalebench::device {

// What a card does not report is absent.
struct Reading {
  std::optional<double> sm_clock_mhz, max_sm_clock_mhz, memory_clock_mhz;
  std::optional<double> power_w, power_limit_w, default_power_limit_w;
  std::optional<double> energy_j;  // since the driver was loaded
  std::optional<double> temperature_c;
  std::optional<std::set<std::string>> throttle_reasons;  // power_cap, thermal and hardware
  std::optional<int> pcie_generation, max_pcie_generation, pcie_width, max_pcie_width;
  std::optional<double> instant_power_w;  // on most cards, power_w is the last second's mean
};

// What is slow to ask, and so is asked between points.
struct Condition {
  std::optional<int> processes;  // that compute on the GPU, ours included
  std::optional<int> uncorrected_ecc_errors;
};

// The driver's record of faults. Counts are since the driver was loaded.
struct Health {
  std::optional<bool> repair_pending;  // bad memory stays in use until the next reset
  std::optional<bool> repair_failed;
  std::optional<int> remapped_rows;
  std::optional<int> nvlinks, nvlinks_up;
  std::optional<double> nvlink_replays, nvlink_recoveries;
  std::optional<double> pcie_replays;
  std::optional<double> slowdown_temperature_c;
  bool partitioned = false;                // into MIG instances
  std::optional<int> lifetime_ecc_errors;  // uncorrected, and kept across reboots
  std::optional<bool> sram_threshold_exceeded;
  std::optional<int> recovery_action;  // as NVML numbers them; 0 is none
  std::optional<bool> persistent;      // the driver stays loaded while no process uses it
};

// What the kernel's log says of one GPU. Xids above the last count as the last.
struct Xids {
  std::bitset<256> logged;
  std::bitset<256> fatal;                 // those that the driver's own words call so
  std::optional<int> fatal_switch_error;  // an SXid, of any NVSwitch of the node
};

// Where a GPU sits. It does not change while the program runs.
struct Board {
  // These two are absent in a virtual machine, whose bridges are made up.
  std::optional<int> slot_width;
  std::optional<double> bridge_gb_per_sec;  // of the narrowest bridge on the way to the CPU
  bool virtual_machine = false;
  bool chip_to_chip = false;  // NVLink-C2C joins it to the CPU, in place of PCIe
  bool nvswitch = false;      // its NVLinks end in switches
  bool acs = false;           // a PCIe switch above it sends peers' traffic through the CPU
  bool iommu = false;         // its DMA addresses are translated

  // Of the node's GPUs of this model that MIG has not split, with this one.
  int like_gpus = 1;
  int most_nvlinks_up = 0;
  int most_pcie_width = 0;
  bool partitioned_neighbour = false;
};

struct PeerLink {
  std::string name;  // nvlink1 and up, or pcie3 and up; empty if unknown
  std::optional<bool> peer_access;
  int nvlinks = 0;  // that reach the peer, directly or through switches
  std::optional<double> gb_per_sec_of_an_nvlink{};
  std::optional<int> pcie_generation{}, pcie_width{};  // the lower of the two GPUs'
};

// One that is plugged in and up.
struct NetworkPort {
  enum class Kind : std::uint8_t { infiniband, other_rdma, ethernet };

  Kind kind = Kind::ethernet;
  double gb_per_sec = 0;  // 0 if unknown
};

// One GPU's sensors and surroundings. Calls may come from any thread, and never throw. This base
// class reports nothing, which suits the CPU device.
class Sensors {
 public:
  virtual ~Sensors() = default;

  virtual Reading read() { return {}; }
  virtual Condition condition() { return {}; }
  virtual Health health() { return {}; }
  virtual Board board() { return {}; }

  // Absent if the kernel's log cannot be read.
  virtual std::optional<Xids> xids(double /*last_seconds*/) { return {}; }

  // To another GPU of this node.
  virtual PeerLink link_to(const std::string& /*uuid*/) { return {}; }

  virtual std::vector<NetworkPort> network_ports() { return {}; }
  virtual std::vector<int> nearby_cpus() { return {}; }

  // Such as 580.95.05; CUDA itself knows only which CUDA the driver supports.
  virtual std::string driver_version() { return {}; }
};

struct ListedGpu {
  std::string name, uuid, pci_address;
  std::string error;  // why it cannot be used; the rest is empty if the driver cannot reach it
  // Each is empty if the driver does not report it. GeForce cards have no serial number.
  std::string serial{}, vbios{}, driver{};
};

}  // namespace scalebench::device
