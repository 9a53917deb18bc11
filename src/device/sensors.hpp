#pragma once

#include <memory>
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
  bool partitioned = false;  // into MIG instances
};

struct PeerLink {
  std::string name;  // nvlink1 and up, or pcie3 and up; empty if unknown
  std::optional<bool> peer_access;
};

// One GPU's sensors and surroundings. Calls may come from any thread, and never throw. This base
// class reports nothing, which suits the CPU device.
class Sensors {
 public:
  virtual ~Sensors() = default;

  virtual Reading read() { return {}; }
  virtual Condition condition() { return {}; }
  virtual Health health() { return {}; }

  // To another GPU of this node.
  virtual PeerLink link_to(const std::string& /*uuid*/) { return {}; }

  virtual std::vector<int> nearby_cpus() { return {}; }

  // Such as 580.95.05; CUDA itself knows only which CUDA the driver supports.
  virtual std::string driver_version() { return {}; }
};

// Through NVML, which is loaded now. Where that fails, the sensors report nothing.
std::unique_ptr<Sensors> open_gpu_sensors(const std::string& uuid);

struct ListedGpu {
  std::string name, uuid, pci_address;
  std::string error;  // why the driver cannot reach it; the rest is then empty
  // Each is empty if the driver does not report it. GeForce cards have no serial number.
  std::string serial{}, vbios{}, driver{};
};

// As nvidia-smi lists them, whatever CUDA_VISIBLE_DEVICES says. Unlike CUDA, NVML still answers for
// the other GPUs when one is lost. Empty without NVML.
std::vector<ListedGpu> list_gpus();

}  // namespace scalebench::device
