#pragma once

#include <utility>

#include "check/worker/machine.hpp"
#include "device/driver/driver.hpp"
#include "device/driver/pci_bus.hpp"

namespace scalebench::check {

// A node with NVIDIA GPUs. The survey and the sensors come from the driver, and the rest from CUDA.
class GpuMachine : public Machine {
 public:
  explicit GpuMachine(device::Driver driver) : driver_(std::move(driver)) {}

  [[nodiscard]] Sizes sizes() const override { return {}; }
  Survey survey() final;
  double start_seconds() final;
  std::unique_ptr<device::Sensors> sensors(const Gpu& gpu) final;

  // Whether CUDA_VISIBLE_DEVICES is set, and what CUDA then sees, as device::visible_gpus gives it.
  [[nodiscard]] virtual bool hides_gpus() const;
  virtual std::vector<device::DeviceInfo> visible_gpus();

  std::unique_ptr<device::Device> open(const Gpu& gpu, const std::vector<Gpu>& peers) override;
  std::unique_ptr<device::Prober> prober() override;
  std::unique_ptr<device::PatternMemory> memory(std::size_t words) override;

 private:
  device::Driver driver_;
};

// Sets the driver's list against the bus. A GPU that works but is not listed is another job's.
Survey survey_of(const std::vector<Gpu>& listed, const std::vector<device::BusGpu>& on_bus);

}  // namespace scalebench::check
