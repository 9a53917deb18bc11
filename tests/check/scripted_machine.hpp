#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "check/checks.hpp"
#include "check/evidence.hpp"
#include "check/tampered_step.hpp"
#include "check/worker/machine.hpp"

// Whole checks, with their real worker processes, of made-up GPUs whose work takes no real time.
namespace scalebench::test {

enum class Trouble : std::uint8_t { none, hangs, crashes, throws, is_wrong };

// As it is made, a healthy H100.
struct CheckedGpu {
  std::string name = "NVIDIA H100 80GB HBM3";
  double speed = 1;  // of its memory and arithmetic
  double link_speed = 1;
  Trouble in_gemm = Trouble::none;
  std::optional<int> other_processes = 0;
  bool job_arrives = false;  // once the GPU is open
  std::optional<int> ecc_errors = 0;
  std::optional<device::Xids> xids = device::Xids{};
  device::Health health{false, false, 0, 18, 18, 0, 0, 0, 92};
  double new_replays = 0;  // of NVLink and PCIe, between two readings
  device::Reading reading{.power_limit_w = 700,
                          .default_power_limit_w = 700,
                          .temperature_c = 60,
                          .throttle_reasons = std::set<std::string>{},
                          .pcie_generation = 5,
                          .max_pcie_generation = 5,
                          .pcie_width = 16,
                          .max_pcie_width = 16};
  bool peer_access = true;
  std::optional<std::size_t> flipped_word;  // in its memory

  bool trains = false;  // on the CPU, which takes real time
  TamperedStep::Hook after_operation = [](auto&, auto) {};
  double slowing = 1;  // of each run of steps against the one before
};

struct CheckedNode {
  std::vector<CheckedGpu> gpus{1};
  std::vector<std::string> lost;
  bool acs = false, iommu = false;
  double network_speed = 1;
  Trouble in_network = Trouble::none;
  std::set<std::string> transports{"NET/IB"};
  bool gpu_direct_rdma = true;
};

// The hosts are node0 and up, and the UUIDs GPU-0-0 and up.
struct ScriptedCheck {
  std::vector<CheckedNode> nodes{1};
  check::Level level = check::Level::quick;
  double timeout_seconds = 60;
  std::vector<std::string> select_gpus;
  std::string model;
  results::Results baseline;
  // If it is set, it makes each node in place of the script.
  std::function<std::unique_ptr<check::Machine>(int place)> make_machine;

  std::vector<check::NodeEvidence> evidence;
  std::vector<check::Row> rows;

  // Gives the failures, each as "GPU-0-1 ecc" or "node0 network".
  std::set<std::string> run();

  [[nodiscard]] const check::Outcome& outcome(const std::string& subject, check::Check check) const;
};

}  // namespace scalebench::test
