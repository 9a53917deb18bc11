#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "kernels/common/view.hpp"
#include "kernels/ptx/arithmetic.cuh"

namespace scalebench::kernels {

// V adjacent values that move in as few instructions as there can be.
template <class T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Pack {
  T values[V];

  __device__ float operator[](int i) const { return static_cast<float>(values[i]); }
};

// Copying through plain words keeps the compiler from splitting a move into halves.
template <class P>
__device__ void move_pack(P* to, const P* from) {
  using Word = std::conditional_t<
      alignof(P) == 16, uint4,
      std::conditional_t<alignof(P) == 8, uint2, std::conditional_t<alignof(P) == 4, unsigned, P>>>;
#pragma unroll
  for (unsigned i = 0; i < sizeof(P) / sizeof(Word); ++i) {
    reinterpret_cast<Word*>(to)[i] = reinterpret_cast<const Word*>(from)[i];
  }
}

template <int V, class T>
__device__ Pack<T, V> load(const T* from) {
  Pack<T, V> pack;
  move_pack(&pack, reinterpret_cast<const Pack<T, V>*>(from));
  return pack;
}

template <class T, int V>
__device__ Pack<T, V> pack_of(const float (&values)[V]) {
  Pack<T, V> pack;
  if constexpr (V % 2 == 0 && std::is_same_v<T, __half>) {
#pragma unroll
    for (int i = 0; i < V; i += 2) {
      reinterpret_cast<__half2&>(pack.values[i]) = __floats2half2_rn(values[i], values[i + 1]);
    }
  } else if constexpr (V % 2 == 0 && std::is_same_v<T, __nv_bfloat16>) {
#pragma unroll
    for (int i = 0; i < V; i += 2) {
      reinterpret_cast<__nv_bfloat162&>(pack.values[i]) =
          __floats2bfloat162_rn(values[i], values[i + 1]);
    }
  } else {
#pragma unroll
    for (int i = 0; i < V; ++i) pack.values[i] = static_cast<T>(values[i]);
  }
  return pack;
}

template <int V, class T>
__device__ void store(T* to, const float (&values)[V]) {
  const Pack<T, V> pack = pack_of<T>(values);
  move_pack(reinterpret_cast<Pack<T, V>*>(to), &pack);
}

// One of the two 16-bit values in a word.
template <class T>
__device__ float half_of(unsigned word, int which) {
  return reinterpret_cast<const Pack<T, 2>&>(word)[which];
}

template <class T>
__device__ unsigned word_of(float first, float second) {
  unsigned word = 0;
  store(reinterpret_cast<T*>(&word), {first, second});
  return word;
}

// A Pack that stays in 32-bit words until it is read. Splitting it would wait for its load.
template <class T, int V>
struct RawPack {
  static constexpr int kBytes = sizeof(T) * V;

  __device__ void load(const T* from) {
    if constexpr (kBytes == 2) {
      words.values[0] = *reinterpret_cast<const std::uint16_t*>(from);
    } else {
      words = kernels::load<kBytes / 4>(reinterpret_cast<const unsigned*>(from));
    }
  }

  __device__ float operator[](int i) const {
    if constexpr (std::is_same_v<T, float>) {
      return __uint_as_float(words.values[i]);
    } else {
      return half_of<T>(words.values[i / 2], i % 2);
    }
  }

  Pack<unsigned, (kBytes + 2) / 4> words;
};

// Unlike fmaxf, this keeps a NaN, so that a broken step cannot look healthy.
__device__ inline float at_least(float value, float floor) {
#if __CUDA_ARCH__ >= 800
  return ptx::max_nan(value, floor);
#else
  return value < floor ? floor : value;
#endif
}

__device__ inline float relu(float value) { return at_least(value, 0); }

// Divides numbers below 2^31 with one multiplication (Granlund and Montgomery, 1994).
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int divisor) : value(divisor) {
    while ((1LL << shift_) < divisor) ++shift_;
    magic_ = static_cast<unsigned>((((1ULL << shift_) - divisor) << 32U) / divisor + 1);
  }

  __device__ int divide(int number) const { return (__umulhi(number, magic_) + number) >> shift_; }

  int value = 1;

 private:
  unsigned magic_ = 1;
  unsigned shift_ = 0;
};

}  // namespace scalebench::kernels
