#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "device/sensors.hpp"

namespace scalebench::device {

// Where all facts about a node's GPUs come from.
struct Driver {
  // Gives a function of NVML by its name, or null.
  std::function<void*(const char*)> nvml = [](const char* /*name*/) { return nullptr; };
  std::filesystem::path sysfs = "/sys";
  std::filesystem::path kernel_log = "/dev/kmsg";
};

// NVML is loaded at its first use, so that the program starts without a driver.
Driver this_driver();

// Without NVML, the sensors report nothing.
std::unique_ptr<Sensors> open_gpu_sensors(const Driver& driver, const std::string& uuid);

// As nvidia-smi lists them, whatever CUDA_VISIBLE_DEVICES says. Unlike CUDA, NVML still answers for
// the other GPUs when one is lost. Empty without NVML.
std::vector<ListedGpu> list_gpus(const Driver& driver);

}  // namespace scalebench::device
