#include <cuda_fp8.h>

#include <algorithm>
#include <cstdint>

#include "kernels/common/launch.cuh"
#include "kernels/layers/compare.hpp"

// Counts the values in which two tensors differ. A thread owns every n-th value, and adds its
// result to the Differences with one atomic.
namespace scalebench::kernels {
namespace {

template <class Use>
__device__ void for_own_values(unsigned count, Use use) {
  griddep_wait();
#pragma unroll 4
  for (unsigned i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    use(i);
  }
}

template <class T>
__global__ void scale_kernel(const T* values, int count, Differences* differences) {
  float largest = 0;
  for_own_values(
      count, [&](unsigned i) { largest = fmaxf(largest, fabsf(static_cast<float>(values[i]))); });
  // Floats that are not negative have the order of their bits.
  atomicMax(reinterpret_cast<int*>(&differences->scale), __float_as_int(largest));
}

template <class T>
__global__ void compare_kernel(const T* actual, const T* expected, int count, Allowance allowance,
                               Differences* differences) {
  griddep_wait();
  const float of_scale = allowance.of_scale * fmaxf(differences->scale, allowance.smallest_normal);
  unsigned wrong = 0;
  for_own_values(count, [&](unsigned i) {
    const float wanted = static_cast<float>(expected[i]);
    const float error = fabsf(static_cast<float>(actual[i]) - wanted);
    const float relative = allowance.relative * fmaxf(fabsf(wanted), allowance.smallest_normal);
    if (!isfinite(error) || error > relative + of_scale) ++wrong;
  });
  if (wrong > 0) atomicAdd(&differences->count, wrong);
}

template <class T>
__global__ void compare_mask_kernel(const std::uint8_t* mask, const T* y, int count,
                                    Differences* differences) {
  unsigned wrong = 0;
  for_own_values(count, [&](unsigned i) {
    if (((mask[i / 8] >> i % 8 & 1) != 0) != (static_cast<float>(y[i]) > 0)) ++wrong;
  });
  if (wrong > 0) atomicAdd(&differences->count, wrong);
}

Grid grid_over(const View& view, const Queue& queue) {
  return {std::min(divide_up(view.elements(), kThreads), 8 * queue.multiprocessors)};
}

}  // namespace

void count_differences(const View& actual, const View& expected, Allowance allowance,
                       Differences* differences, const Queue& queue) {
  const auto compare = [&](auto value) {
    using T = decltype(value);
    const Grid grid = grid_over(expected, queue);
    launch(scale_kernel<T>, grid, queue, expected.as<const T>(), expected.elements(), differences);
    launch(compare_kernel<T>, grid, queue, actual.as<const T>(), expected.as<const T>(),
           expected.elements(), allowance, differences);
  };
  if (expected.type == Type::e4m3) return compare(__nv_fp8_e4m3{});
  if (expected.type == Type::e5m2) return compare(__nv_fp8_e5m2{});
  expected.type == Type::f64 ? compare(double{}) : with_storage_type(expected.type, compare);
}

void count_mask_differences(const View& mask, const View& y, Differences* differences,
                            const Queue& queue) {
  with_storage_type(y.type, [&](auto value) {
    using T = decltype(value);
    launch(compare_mask_kernel<T>, grid_over(y, queue), queue, mask.as<const std::uint8_t>(),
           y.as<const T>(), y.elements(), differences);
  });
}

}  // namespace scalebench::kernels
