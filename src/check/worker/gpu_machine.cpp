#include "check/worker/gpu_machine.hpp"

#include <algorithm>
#include <cstdlib>

#include "device/cuda/cuda_device.hpp"
#include "device/driver/network_ports.hpp"
#include "job/launch_checks.hpp"

namespace scalebench::check {

using device::BusGpu;

Survey survey_of(const std::vector<Gpu>& listed, const std::vector<BusGpu>& on_bus) {
  Survey survey{.installed = static_cast<int>(std::max(listed.size(), on_bus.size()))};
  std::vector<std::string> errors;
  for (const Gpu& gpu : listed) {
    if (gpu.error.empty()) {
      survey.gpus.push_back(gpu);
    } else {
      errors.push_back(gpu.error);
    }
  }
  for (const auto& [address, state] : on_bus) {
    if (state == BusGpu::State::driven) continue;
    if (std::ranges::count(survey.gpus, address, &Gpu::pci_address) > 0) continue;
    survey.lost.push_back(
        "the GPU at " + address +
        (state == BusGpu::State::silent ? " has fallen off the bus" : " has no driver"));
  }
  // Both may speak of the same GPUs, and only the bus knows their addresses.
  if (errors.size() > survey.lost.size()) survey.lost = errors;
  return survey;
}

Survey GpuMachine::survey() {
  Survey survey = survey_of(device::list_gpus(driver_), device::nvidia_gpus_on_bus(driver_.sysfs));
  survey.infiniband = device::has_infiniband(device::active_ports(driver_.sysfs));
  // CUDA is slow to start, and only it knows which GPUs CUDA_VISIBLE_DEVICES means.
  if (!survey.gpus.empty() && !hides_gpus()) return survey;
  const std::vector<Gpu> listed = std::exchange(survey.gpus, {});
  try {
    for (const device::DeviceInfo& gpu : visible_gpus()) {
      const auto known = std::ranges::find(listed, gpu.uuid, &Gpu::uuid);
      survey.gpus.push_back(known != listed.end() ? *known
                                                  : Gpu{gpu.name, gpu.uuid, gpu.pci_address});
    }
    survey.installed = std::max(survey.installed, static_cast<int>(survey.gpus.size()));
  } catch (const device::CudaCannotStart& error) {
    // Their sensors may still say why.
    survey.gpus = listed;
    for (Gpu& gpu : survey.gpus) gpu.error = error.what();
    if (listed.empty()) survey.error = measure::with_fix(error.what());
    survey.broken = listed.empty() && survey.installed > 0;
  } catch (const std::runtime_error& error) {
    survey.error = error.what();
  }
  return survey;
}

// Without persistence mode the driver starts each GPU anew, which NVIDIA puts at 1 to 3 s.
double GpuMachine::start_seconds() {
  constexpr double kSecondsAGpu = 4;
  return kSecondsAGpu * static_cast<double>(device::nvidia_gpus_on_bus(driver_.sysfs).size());
}

std::unique_ptr<device::Sensors> GpuMachine::sensors(const Gpu& gpu) {
  return device::open_gpu_sensors(driver_, gpu.uuid);
}

bool GpuMachine::hides_gpus() const { return std::getenv("CUDA_VISIBLE_DEVICES") != nullptr; }

std::vector<device::DeviceInfo> GpuMachine::visible_gpus() { return device::visible_gpus(); }

std::unique_ptr<device::Device> GpuMachine::open(const Gpu& gpu, const std::vector<Gpu>& peers) {
  std::string visible = peers.empty() ? gpu.uuid : "";
  for (const Gpu& peer : peers) visible += (visible.empty() ? "" : ",") + peer.uuid;
  setenv("CUDA_VISIBLE_DEVICES", visible.c_str(), 1);
  return device::open_cuda_device(gpu.uuid);
}

std::unique_ptr<device::Prober> GpuMachine::prober() { return device::open_cuda_prober(); }

std::unique_ptr<device::PatternMemory> GpuMachine::memory(std::size_t words) {
  return device::allocate_cuda_words(words);
}

}  // namespace scalebench::check
