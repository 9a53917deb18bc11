#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>

#include "device/cuda/launch_context.hpp"
#include "device/cuda/runtime.hpp"
#include "device/probe_checks.hpp"
#include "device/prober.hpp"

namespace scalebench::device::cuda {

// A trial that is timed by events on a stream of its own.
class StreamTrial : public Trial {
 public:
  double time(int repeats) final;

 protected:
  // Only `enqueue` is timed.
  virtual void prepare(int /*repeats*/) {}
  virtual void enqueue(int repeats) = 0;
  virtual void finish() {}
  virtual void while_waiting() {}

  [[nodiscard]] cudaStream_t stream() const { return context_.stream(); }
  StreamContext& context() { return context_; }

  // Zeroed, so that what an earlier trial left cannot pass for a result.
  [[nodiscard]] Memory zeros(std::size_t bytes) const;
  [[nodiscard]] Memory drawn(std::size_t count, int seed) const;

  // These wait for the stream. Any GPU's memory or the host's will do.
  void copy(void* target, const void* source, std::size_t bytes) const;
  [[nodiscard]] Reader reader_of(const void* floats) const;

 private:
  StreamContext context_{0, gpu_attribute(cudaDevAttrMultiProcessorCount)};
  Event start_ = make_event();
  Event stop_ = make_event();
};

inline float* floats_in(const Memory& memory) { return reinterpret_cast<float*>(memory.get()); }

std::unique_ptr<Trial> gemm_trial(plan::Precision precision, int order);
std::unique_ptr<Trial> fma_trial(plan::DataType type);

}  // namespace scalebench::device::cuda
