#pragma once

#include <cstdint>
#include <span>

#include "device/cuda/runtime.hpp"
#include "kernels/common/view.hpp"
#include "plan/ir/tensor.hpp"

struct cudnnContext;
struct cublasLtContext;

namespace scalebench::device::cuda {

// A stream, with the state that operations running side by side must not share.
class StreamContext {
 public:
  StreamContext(int priority, int multiprocessors);

  // With no stream and no GPU. Our own providers need no more to say what they offer.
  explicit StreamContext(int multiprocessors) : multiprocessors_(multiprocessors) {}

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }
  [[nodiscard]] int multiprocessors() const { return multiprocessors_; }
  [[nodiscard]] unsigned* tile_counters() const {
    return reinterpret_cast<unsigned*>(tile_counters_.get());
  }
  void clear_tile_counters();

  // Made on first use, which takes time.
  cudnnContext* cudnn();
  cublasLtContext* cublas();

 private:
  Stream stream_;
  int multiprocessors_;
  Memory tile_counters_;
  std::shared_ptr<cudnnContext> cudnn_;
  std::shared_ptr<cublasLtContext> cublas_;
};

// Where one operation runs, and where its operands lie.
struct LaunchContext {
  StreamContext& stream_context;
  std::span<const std::uintptr_t> buffers;  // their addresses; none if only the shapes matter
  void* workspace = nullptr;
  bool last_image_first = false;

  // An absent tensor gives a view with no data, and a null pointer.
  [[nodiscard]] kernels::View view(const plan::Tensor& tensor) const;

  template <class T = void>
  [[nodiscard]] T* at(const plan::Tensor& tensor) const {
    return view(tensor).as<T>();
  }

  [[nodiscard]] kernels::Queue queue() const {
    return {stream_context.stream(), stream_context.multiprocessors(), last_image_first};
  }
};

}  // namespace scalebench::device::cuda
