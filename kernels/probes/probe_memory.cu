#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include "kernels/common/rounding.hpp"
#include "kernels/probes/probe.hpp"

// The probes of memory, and the kernels that make and sample their data. Each overwrites its
// output. A thread owns one element, unless a kernel says otherwise.
namespace scalebench::kernels {
namespace {

constexpr int kBlock = 256;
constexpr int kLoads = kReadRun / 4 / kBlock;

unsigned blocks_over(std::size_t count) { return divide_up(count, kBlock); }

__device__ std::size_t thread_index() { return std::size_t{blockIdx.x} * kBlock + threadIdx.x; }

template <typename Launch>
void with_type(ProbeType type, const Launch& launch) {
  switch (type) {
    case ProbeType::f64:
      return launch(double{});
    case ProbeType::f32:
      return launch(float{});
    case ProbeType::f16:
      return launch(__half{});
    case ProbeType::bf16:
      return launch(__nv_bfloat16{});
    case ProbeType::e4m3:
      return launch(__nv_fp8_e4m3{});
  }
}

template <typename Value, bool kNormal>
__global__ void fill(Value* values, std::size_t count, int seed) {
  const std::size_t i = thread_index();
  if (i < count) values[i] = Value(kNormal ? random_normal(seed, i) : random_uniform(seed, i));
}

__global__ void find_wrong(const float* output, OutputRun run, float* wrong) {
  const std::size_t i = thread_index();
  if (i < run.count && !is_right(run, i, output[run.first + i])) *wrong = 1;
}

template <typename Value>
__global__ void gather(const Value* values, std::size_t stride, int count, double* out) {
  const std::size_t i = thread_index();
  if (i >= count) return;
  if constexpr (sizeof(Value) <= 2) {
    out[i] = static_cast<float>(values[i * stride]);
  } else {
    out[i] = values[i * stride];
  }
}

// A block owns one run of kReadRun floats, and blockIdx.y only repeats the grid. Loads bypass the
// L1 cache, because the repeats could hit in it.
template <Traffic kTraffic>
__global__ void __launch_bounds__(kBlock)
    move_arrays(const float4* __restrict__ a, const float4* __restrict__ b,
                float4* __restrict__ out) {
  const std::size_t first = std::size_t{blockIdx.x} * kLoads * kBlock + threadIdx.x;
  float4 values[kLoads];
#pragma unroll
  for (int k = 0; k < kLoads; ++k) {
    const std::size_t i = first + k * kBlock;
    if constexpr (kTraffic == Traffic::write) {
      values[k] = {written_value(4 * i), written_value(4 * i + 1), written_value(4 * i + 2),
                   written_value(4 * i + 3)};
    } else {
      values[k] = __ldcg(a + i);
    }
    if constexpr (kTraffic == Traffic::triad) {
      const float4 x = values[k];
      const float4 y = __ldcg(b + i);
      values[k] = {x.x + kTriadScale * y.x, x.y + kTriadScale * y.y, x.z + kTriadScale * y.z,
                   x.w + kTriadScale * y.w};
    }
  }
#pragma unroll
  for (int k = 0; k < kLoads; ++k) out[first + k * kBlock] = values[k];
}

// A warp owns one run, so that no block waits at a barrier.
__global__ void __launch_bounds__(kBlock)
    sum_runs(const float4* __restrict__ a, float* __restrict__ out, std::size_t runs) {
  const std::size_t run = thread_index() / 32;
  if (run >= runs) return;
  const float4* own = a + run * (kReadRun / 4) + threadIdx.x % 32;
  float sum = 0;
#pragma unroll
  for (int k = 0; k < kReadRun / 4; k += 32) {
    const float4 value = __ldcg(own + k);
    sum += (value.x + value.y) + (value.z + value.w);
  }
  for (int lanes = 16; lanes > 0; lanes /= 2) sum += __shfl_xor_sync(~0U, sum, lanes);
  if (threadIdx.x % 32 == 0) out[run] = sum;
}

// A thread owns two complex numbers.
__global__ void multiply(const float4* __restrict__ a, const float4* __restrict__ b,
                         float4* __restrict__ out) {
  const float4 x = a[thread_index()];
  const float4 y = b[thread_index()];
  out[thread_index()] = {x.x * y.x - x.y * y.y, x.x * y.y + x.y * y.x, x.z * y.z - x.w * y.w,
                         x.z * y.w + x.w * y.z};
}

// A thread stores what its mirror image loaded, so that the staging cannot be optimised away.
__global__ void staged_copy(const float4* __restrict__ a, float4* __restrict__ out) {
  extern __shared__ float4 stage[];
  const unsigned mirror = kBlock - 1 - threadIdx.x;
  stage[threadIdx.x] = a[thread_index()];
  __syncthreads();
  out[std::size_t{blockIdx.x} * kBlock + mirror] = stage[mirror];
}

__global__ void nothing() {}

const float4* packed(const float* values) { return reinterpret_cast<const float4*>(values); }
float4* packed(float* values) { return reinterpret_cast<float4*>(values); }

}  // namespace

void probe_fill(float* values, std::size_t count, int seed, cudaStream_t stream) {
  fill<float, false><<<blocks_over(count), kBlock, 0, stream>>>(values, count, seed);
}

void probe_find_wrong(const float* output, const OutputRun& run, float* wrong,
                      cudaStream_t stream) {
  find_wrong<<<blocks_over(run.count), kBlock, 0, stream>>>(output, run, wrong);
}

void probe_fill_matrix(void* values, ProbeType type, std::size_t count, int seed,
                       cudaStream_t stream) {
  with_type(type, [&](auto zero) {
    using Value = decltype(zero);
    fill<Value, true>
        <<<blocks_over(count), kBlock, 0, stream>>>(static_cast<Value*>(values), count, seed);
  });
}

void probe_gather(const void* values, ProbeType type, std::size_t first, std::size_t stride,
                  int count, double* out, cudaStream_t stream) {
  with_type(type, [&](auto zero) {
    const auto* start = static_cast<const decltype(zero)*>(values) + first;
    gather<<<blocks_over(count), kBlock, 0, stream>>>(start, stride, count, out);
  });
}

void probe_traffic(Traffic traffic, const float* a, const float* b, float* out, std::size_t count,
                   int passes, cudaStream_t stream) {
  const std::size_t runs = count / kReadRun;
  if (traffic == Traffic::read) {
    sum_runs<<<dim3(blocks_over(runs * 32), passes), kBlock, 0, stream>>>(packed(a), out, runs);
    return;
  }
  auto* kernel = move_arrays<Traffic::copy>;
  if (traffic == Traffic::write) kernel = move_arrays<Traffic::write>;
  if (traffic == Traffic::triad) kernel = move_arrays<Traffic::triad>;
  kernel<<<dim3(runs, passes), kBlock, 0, stream>>>(packed(a), packed(b), packed(out));
}

void probe_complex_multiply(const float* a, const float* b, float* out, std::size_t count,
                            cudaStream_t stream) {
  multiply<<<blocks_over(count / 4), kBlock, 0, stream>>>(packed(a), packed(b), packed(out));
}

void probe_nothing(int launches, cudaStream_t stream) {
  for (int i = 0; i < launches; ++i) nothing<<<1, 1, 0, stream>>>();
}

double probe_occupancy(std::size_t shared_bytes) {
  int device = 0;
  int most_threads = 1;
  int blocks = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&most_threads, cudaDevAttrMaxThreadsPerMultiProcessor, device);
  cudaFuncSetAttribute(staged_copy, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, staged_copy, kBlock, shared_bytes);
  return static_cast<double>(blocks) * kBlock / most_threads;
}

void probe_staged_copy(const float* a, float* out, std::size_t count, std::size_t shared_bytes,
                       cudaStream_t stream) {
  staged_copy<<<blocks_over(count / 4), kBlock, shared_bytes, stream>>>(packed(a), packed(out));
}

}  // namespace scalebench::kernels
