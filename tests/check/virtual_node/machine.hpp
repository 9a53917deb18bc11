#pragma once

#include <filesystem>
#include <memory>

#include "check/virtual_node/driver.hpp"
#include "check/worker/gpu_machine.hpp"

namespace scalebench::test {

// The real survey and sensors, on a described node. CUDA is a stand-in: its timed trials take no
// time and give the described rates, and its steps run on the CPU.
class VirtualMachine final : public check::GpuMachine {
 public:
  // `folder` is a NodeFolder's. The steps take real time, so without `trains` they are skipped.
  VirtualMachine(const NodeDescription& node, const std::filesystem::path& folder, bool trains)
      : VirtualMachine(std::make_shared<DriverState>(DriverState{node}), folder, trains) {}

  [[nodiscard]] check::Sizes sizes() const override;
  [[nodiscard]] bool hides_gpus() const override;
  std::vector<device::DeviceInfo> visible_gpus() override;
  std::unique_ptr<device::Device> open(const check::Gpu& gpu,
                                       const std::vector<check::Gpu>& peers) override;
  std::unique_ptr<device::Prober> prober() override;
  std::unique_ptr<device::PatternMemory> memory(std::size_t words) override;

 private:
  VirtualMachine(const std::shared_ptr<DriverState>& state, const std::filesystem::path& folder,
                 bool trains)
      : GpuMachine(virtual_driver(state, folder)), state_(state), trains_(trains) {}

  std::shared_ptr<DriverState> state_;
  bool trains_;
  int gpu_ = 0;    // that is open
  int peers_ = 0;  // on this node, with it
};

// The timed trials of one GPU. A collective of more than `on_node` ranks crosses the network.
std::unique_ptr<device::Prober> virtual_prober(const NodeDescription& node, int gpu, int on_node);

}  // namespace scalebench::test
