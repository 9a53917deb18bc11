#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "device/device.hpp"

namespace scalebench::device {

// This build cannot use the GPU or its driver, which says nothing against the hardware.
class UnfitBuild : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// CUDA has a driver and GPUs, and still does not start. That is a fault of the node.
class CudaCannotStart : public std::runtime_error {
 public:
  explicit CudaCannotStart(const std::string& cause)
      : std::runtime_error("CUDA cannot start: " + cause) {}
};

// Whether CUDA's error at its start is of that kind. These are not: no error, a stub for a driver,
// an old driver, no GPU, and a mistake in CUDA_VISIBLE_DEVICES.
constexpr bool is_fault_of_node(int cuda_error) {
  return cuda_error != 0 && cuda_error != 34 && cuda_error != 35 && cuda_error != 100 &&
         cuda_error != 101;
}

// Creates no context. Throws std::runtime_error, naming `--device cpu`, if there is no usable
// driver or GPU, or else CudaCannotStart.
std::vector<DeviceInfo> visible_gpus();

// Binds this process to the GPU. Throws UnfitBuild, naming the build that is needed, if
// this one cannot run on it.
std::unique_ptr<Device> open_cuda_device(const std::string& uuid);

}  // namespace scalebench::device
