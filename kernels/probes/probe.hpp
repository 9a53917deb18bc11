#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "kernels/probes/probe_data.hpp"

// The hardware probes' kernels. They only enqueue; the caller asks for the launch error. Counts of
// floats are multiples of kReadRun, except in probe_fill and probe_find_wrong.
namespace scalebench::kernels {

enum class ProbeType : std::uint8_t { f64, f32, f16, bf16, e4m3 };

// values[i] = random_uniform(seed, i)
void probe_fill(float* values, std::size_t count, int seed, cudaStream_t stream);

// Sets `wrong` to 1 if a value of this run of `output` is wrong, and otherwise leaves it.
void probe_find_wrong(const float* output, const OutputRun& run, float* wrong, cudaStream_t stream);

// values[i] = random_normal(seed, i)
void probe_fill_matrix(void* values, ProbeType type, std::size_t count, int seed,
                       cudaStream_t stream);

// out[i] = values[first + i * stride]
void probe_gather(const void* values, ProbeType type, std::size_t first, std::size_t stride,
                  int count, double* out, cudaStream_t stream);

// Reads or writes the arrays `passes` times in one launch, so that small arrays time the cache and
// not the launch.
void probe_traffic(Traffic traffic, const float* a, const float* b, float* out, std::size_t count,
                   int passes, cudaStream_t stream);

// Real and imaginary parts alternate.
void probe_complex_multiply(const float* a, const float* b, float* out, std::size_t count,
                            cudaStream_t stream);

// Copies through shared memory with one load in flight a thread, so that its rate follows the
// number of resident warps. Call probe_occupancy first; it gives their share of the most possible.
double probe_occupancy(std::size_t shared_bytes);
void probe_staged_copy(const float* a, float* out, std::size_t count, std::size_t shared_bytes,
                       cudaStream_t stream);

void probe_nothing(int launches, cudaStream_t stream);

struct alignas(16) ClockReading {
  unsigned long long cycles;
  unsigned long long nanoseconds;
};

// The SM numbered i, if i < count, writes readings[i].
void probe_read_clocks(ClockReading* readings, int count, cudaStream_t stream);

// Each thread iterates x = x * x + c in registers. The map is chaotic, so a result that equals
// probe_fma_result's shows that every step was done, and done right.
inline constexpr int kFmaBlock = 256;
void probe_fma(ProbeType type, int blocks, double* out, cudaStream_t stream);
double probe_fma_flops_per_thread(ProbeType type);
double probe_fma_result(ProbeType type, int thread);

}  // namespace scalebench::kernels
