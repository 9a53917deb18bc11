#include "check/worker/machine.hpp"

#include "check/worker/gpu_machine.hpp"
#include "device/cpu/cpu_device.hpp"

namespace scalebench::check {
namespace {

class CpuMachine final : public Machine {
 public:
  // Small, since a rehearsal may run on a login node.
  [[nodiscard]] Sizes sizes() const override {
    return {.bandwidth_bytes = std::size_t{16} << 20,
            .gemm_order = 256,
            .most_pattern_bytes = std::size_t{16} << 20,
            .collective_bytes = std::size_t{512} << 10,
            .model = "resnet20",
            .batch_size = 2,
            .sequences = 2,
            .sequence_length = 16,
            .timing_seconds = 0.1};
  }

  Survey survey() override { return {.gpus = {{.name = "CPU"}}, .rehearsal = true}; }

  std::unique_ptr<device::Sensors> sensors(const Gpu& /*gpu*/) override {
    return std::make_unique<device::Sensors>();
  }

  std::unique_ptr<device::Device> open(const Gpu& /*gpu*/,
                                       const std::vector<Gpu>& /*peers*/) override {
    return device::open_cpu_device();
  }

  std::unique_ptr<device::Prober> prober() override { return device::open_cpu_prober(); }

  std::unique_ptr<device::PatternMemory> memory(std::size_t words) override {
    return device::allocate_cpu_words(words);
  }
};

}  // namespace

std::unique_ptr<Machine> this_machine(device::Kind kind) {
  if (kind == device::Kind::cpu) return std::make_unique<CpuMachine>();
  return std::make_unique<GpuMachine>(device::this_driver());
}

}  // namespace scalebench::check
