#include "check/worker/machine.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "check/worker/kernel_log.hpp"
#include "cluster/host.hpp"
#include "device/cpu/cpu_device.hpp"
#include "device/cuda/cuda_device.hpp"

namespace scalebench::check {
namespace {

constexpr const char* kPciDevices = "/sys/bus/pci/devices";

class GpuMachine final : public Machine {
 public:
  [[nodiscard]] Sizes sizes() const override { return {}; }

  Survey survey() override {
    Survey survey = survey_of(device::list_gpus(), nvidia_gpus_on_bus(kPciDevices));
    survey.infiniband = cluster::host_limits().infiniband;
    // CUDA is slow to start, and only it knows which GPUs that variable means.
    if (!survey.gpus.empty() && std::getenv("CUDA_VISIBLE_DEVICES") == nullptr) return survey;
    try {
      const std::vector<device::DeviceInfo> visible = device::visible_gpus();
      const std::vector<Gpu> listed = std::exchange(survey.gpus, {});
      for (const auto& gpu : visible) {
        const auto known = std::ranges::find(listed, gpu.uuid, &Gpu::uuid);
        survey.gpus.push_back(known != listed.end() ? *known
                                                    : Gpu{gpu.name, gpu.uuid, gpu.pci_address});
      }
      survey.installed = std::max(survey.installed, static_cast<int>(visible.size()));
    } catch (const std::runtime_error& error) {
      survey.gpus.clear();
      survey.error = error.what();
    }
    return survey;
  }

  std::unique_ptr<device::Sensors> sensors(const Gpu& gpu) override {
    return device::open_gpu_sensors(gpu.uuid);
  }

  std::optional<Xids> xids(const Gpu& gpu, double last_seconds) override {
    if (gpu.pci_address.empty()) return std::nullopt;
    return logged_xids("/dev/kmsg", gpu.pci_address, seconds_since_boot() - last_seconds);
  }

  PciPath pci_path(const Gpu& gpu) override { return pci_path_of(kPciDevices, gpu.pci_address); }

  std::unique_ptr<device::Device> open(const Gpu& gpu, const std::vector<Gpu>& peers) override {
    std::string visible = peers.empty() ? gpu.uuid : "";
    for (const Gpu& peer : peers) visible += (visible.empty() ? "" : ",") + peer.uuid;
    setenv("CUDA_VISIBLE_DEVICES", visible.c_str(), 1);
    return device::open_cuda_device(gpu.uuid);
  }

  std::unique_ptr<device::Prober> prober() override { return device::open_cuda_prober(); }

  std::unique_ptr<device::PatternMemory> memory(std::size_t words) override {
    return device::allocate_cuda_words(words);
  }
};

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
  return std::make_unique<GpuMachine>();
}

}  // namespace scalebench::check
