#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <stdexcept>
#include <string>
#include <type_traits>

#include "kernels/common/rounding.hpp"
#include "kernels/common/view.hpp"
#include "kernels/ptx/sync.cuh"

namespace scalebench::kernels {

inline constexpr int kThreads = 256;
inline constexpr unsigned kWholeWarp = 0xffffffffU;

inline void check(cudaError_t result, const char* call) {
  if (result == cudaSuccess) return;
  throw std::runtime_error(std::string(call) + ": " + cudaGetErrorString(result));
}

using ptx::griddep_wait;

// In place of griddep_wait, for a kernel that is over in microseconds. The next kernel's launch
// then overlaps it. After a large kernel, blocks that wait would only take the SMs from other
// streams.
__device__ inline void start_small_kernel() {
  griddep_wait();
  ptx::griddep_launch_dependents();
}

struct Grid {
  int blocks = 1;
  int threads = kThreads;
  int shared_bytes = 0;
};

template <class Kernel>
cudaFuncAttributes allow_shared_bytes(Kernel kernel, int bytes) {
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, kernel), "cudaFuncGetAttributes");
  if (bytes > compiled.maxDynamicSharedSizeBytes) {
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
          "cudaFuncSetAttribute");
  }
  return compiled;
}

inline bool graphs_support_dependent_launch() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  return driver >= 12030;
}

// From sm_90 on, this is a programmatic dependent launch, so the kernel must call griddep_wait.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), Grid grid, const Queue& queue, Arguments... arguments) {
  if (grid.blocks == 0) return;
  const cudaFuncAttributes compiled = allow_shared_bytes(kernel, grid.shared_bytes);
  cudaLaunchAttribute dependent_launch{};
  dependent_launch.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  dependent_launch.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = grid.threads;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = queue.stream;
  config.attrs = &dependent_launch;
  config.numAttrs = compiled.ptxVersion >= 90 && graphs_support_dependent_launch() ? 1 : 0;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "cudaLaunchKernelEx");
}

// Calls `use` with a value of the C++ type that stores `type`.
template <class Use>
void with_storage_type(Type type, Use use) {
  switch (type) {
    case Type::f32:
      return use(float{});
    case Type::f16:
      return use(__half{});
    case Type::bf16:
      return use(__nv_bfloat16{});
    default:
      throw std::logic_error("kernels store values as f32, f16 or bf16");
  }
}

template <class Use>
void with_16_bit_type(Type type, Use use) {
  switch (type) {
    case Type::f16:
      return use(__half{});
    case Type::bf16:
      return use(__nv_bfloat16{});
    default:
      throw std::logic_error("this kernel takes only f16 or bf16 values");
  }
}

}  // namespace scalebench::kernels
