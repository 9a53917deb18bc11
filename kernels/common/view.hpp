#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace scalebench::kernels {

// `bit` packs element i of the storage order into bit i % 8 of byte i / 8.
enum class Type : std::uint8_t { f64, f32, f16, bf16, i32, u8, bit, e4m3, e5m2 };

inline bool is_16_bit(Type type) { return type == Type::f16 || type == Type::bf16; }
inline bool is_fp8(Type type) { return type == Type::e4m3 || type == Type::e5m2; }

// `c` adjacent channels of an n x stored_channels x h x w array in device memory, with fewer than
// 2^31 elements. A view with no data leaves out an optional operand.
struct View {
  void* data = nullptr;  // the first of these channels
  Type type = Type::f32;
  bool channels_last = true;
  int n = 0;
  int c = 0;
  int h = 0;
  int w = 0;
  int stored_channels = 0;

  __host__ __device__ explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] __host__ __device__ int pixels() const { return n * h * w; }
  [[nodiscard]] __host__ __device__ int elements() const { return pixels() * c; }

  template <class T>
  [[nodiscard]] __host__ __device__ T* as() const {
    return static_cast<T*>(data);
  }
};

// Where and how a kernel is enqueued. Launchers throw std::runtime_error if that fails.
struct Queue {
  cudaStream_t stream = nullptr;
  int multiprocessors = 1;
  bool last_image_first = false;  // the order of the walk, which never changes the result
};

}  // namespace scalebench::kernels
