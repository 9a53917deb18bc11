#include <cuda_fp16.h>

#include <cmath>
#include <stdexcept>

#include "kernels/probes/probe.hpp"
#include "kernels/ptx/special_registers.cuh"

// The probes of arithmetic and clocks. A thread owns eight chains of multiply-adds in registers,
// and overwrites one result. read_clocks runs one thread a block, which overwrites its SM's
// reading.
namespace scalebench::kernels {
namespace {

constexpr int kChains = 8;  // independent, to cover the pipeline's latency
constexpr int kSteps = 16384;

// With c in this range, x stays within [-2, 2].
__host__ __device__ float constant_of(int thread) {
  return -1.625F - 0.25F * random_uniform(kSeedA, thread);
}

__host__ __device__ float start_of(int thread, int chain) {
  return random_uniform(kSeedB, thread * kChains + chain);
}

// fp16 reaches its peak only in pairs, and only if the halves differ: a repeated half is encoded in
// a way that one of Hopper's two fp16 pipes cannot read.
template <typename Value>
__device__ Value packed(float value, float /*second*/) {
  return value;
}
template <>
__device__ __half2 packed(float value, float second) {
  return __floats2half2_rn(value, second);
}

__device__ double step(double x, double c) { return fma(x, x, c); }
__device__ float step(float x, float c) { return fmaf(x, x, c); }
__device__ __half2 step(__half2 x, __half2 c) { return __hfma2(x, x, c); }

__device__ double to_double(double x) { return x; }
__device__ double to_double(__half2 x) { return double{__low2float(x)} + __high2float(x); }

__global__ void read_clocks(ClockReading* readings, unsigned count) {
  const ClockReading now{static_cast<unsigned long long>(clock64()), ptx::globaltimer()};
  const unsigned multiprocessor = ptx::smid();
  if (multiprocessor < count) readings[multiprocessor] = now;
}

// A thread overwrites out[thread] with the sum of its chains.
template <typename Value>
__global__ void __launch_bounds__(kFmaBlock) iterate(double* out) {
  const int thread = blockIdx.x * kFmaBlock + threadIdx.x;
  const Value c = packed<Value>(constant_of(thread), constant_of(thread + 1));
  Value x[kChains];
#pragma unroll
  for (int chain = 0; chain < kChains; ++chain) {
    x[chain] = packed<Value>(start_of(thread, chain), start_of(thread + 1, chain));
  }
#pragma unroll 32
  for (int i = 0; i < kSteps; ++i) {
#pragma unroll
    for (int chain = 0; chain < kChains; ++chain) x[chain] = step(x[chain], c);
  }
  double sum = 0;
#pragma unroll
  for (int chain = 0; chain < kChains; ++chain) sum += to_double(x[chain]);
  out[thread] = sum;
}

double rounded_to_half(double value) { return __half2float(__double2half(value)); }

double sum_of_chains(ProbeType type, int thread) {
  const bool half = type == ProbeType::f16;
  const double c = half ? rounded_to_half(constant_of(thread)) : constant_of(thread);
  double sum = 0;
  for (int chain = 0; chain < kChains; ++chain) {
    double x = half ? rounded_to_half(start_of(thread, chain)) : start_of(thread, chain);
    for (int i = 0; i < kSteps; ++i) {
      if (type == ProbeType::f32) {
        x = std::fmaf(x, x, c);
      } else {
        x = half ? rounded_to_half(x * x + c) : std::fma(x, x, c);
      }
    }
    sum += x;
  }
  return sum;
}

}  // namespace

void probe_read_clocks(ClockReading* readings, int count, cudaStream_t stream) {
  read_clocks<<<count, 1, 0, stream>>>(readings, count);
}

void probe_fma(ProbeType type, int blocks, double* out, cudaStream_t stream) {
  auto* kernel = iterate<float>;
  if (type == ProbeType::f64) kernel = iterate<double>;
  if (type == ProbeType::f16) kernel = iterate<__half2>;
  if (type > ProbeType::f16) throw std::logic_error("the FMA probe has no kernel of that type");
  kernel<<<blocks, kFmaBlock, 0, stream>>>(out);
}

double probe_fma_flops_per_thread(ProbeType type) {
  return (type == ProbeType::f16 ? 4.0 : 2.0) * kChains * kSteps;
}

double probe_fma_result(ProbeType type, int thread) {
  return sum_of_chains(type, thread) +
         (type == ProbeType::f16 ? sum_of_chains(type, thread + 1) : 0);
}

}  // namespace scalebench::kernels
