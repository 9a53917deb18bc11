#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "check/evidence.hpp"
#include "device/device.hpp"
#include "device/pattern_memory.hpp"
#include "device/prober.hpp"
#include "device/sensors.hpp"

namespace scalebench::check {

// How large the tests are. The defaults are for a GPU.
struct Sizes {
  std::size_t bandwidth_bytes = std::size_t{4} << 30;
  int gemm_order = rules::kJudgedGemmOrder;
  std::size_t most_pattern_bytes = SIZE_MAX;
  std::size_t collective_bytes = std::size_t{16} << 30;
  std::string model = "resnet50";  // unless the task names one
  int batch_size = 256;
  int sequences = 32;  // a language model's batch size
  std::optional<int> sequence_length{};
  double timing_seconds = 3;
};

// Everything that a worker touches. A worker opens one GPU, before it asks for a prober or memory.
class Machine {
 public:
  virtual ~Machine() = default;

  [[nodiscard]] virtual Sizes sizes() const = 0;
  virtual Survey survey() = 0;

  // How long the driver may take to start, beyond any other timeout.
  virtual double start_seconds() { return 0; }

  // They put no load on the GPU.
  virtual std::unique_ptr<device::Sensors> sensors(const Gpu& gpu) = 0;

  // The process then sees only the GPU and its `peers`.
  virtual std::unique_ptr<device::Device> open(const Gpu& gpu, const std::vector<Gpu>& peers) = 0;
  virtual std::unique_ptr<device::Prober> prober() = 0;
  virtual std::unique_ptr<device::PatternMemory> memory(std::size_t words) = 0;
};

using MakeMachine = std::function<std::unique_ptr<Machine>(device::Kind)>;

std::unique_ptr<Machine> this_machine(device::Kind kind);

}  // namespace scalebench::check
