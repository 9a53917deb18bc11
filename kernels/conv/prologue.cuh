#pragma once

#include "kernels/conv/epilogue_run.cuh"
#include "kernels/ptx/memory.cuh"

// The prologue of a fused convolution: it computes a factor as it loads it, in place of a pass of
// layers/norm.hpp. A forward convolution applies a Normalize to its input, and a wgrad forms dy
// from a NormalizeGradient. Each has only its first norm, and dense channels-last views. A kernel
// calls
//
//   make_terms<T>(a, table, ...);                   by all, into shared memory; then a barrier
//   Terms<Normalize> terms(table, count, channel);  a thread's own, for a run of channels
//   normalize_run(a, terms, x, v);                  or form_gradient_run
//   keep_run<T>(a, index, v, keeps);                once for each value, for its other readers
//
// Padding must stay zero, so a kernel leaves alone what lies outside the image.
namespace scalebench::kernels {

inline constexpr int kRun = 8;  // adjacent channels, which share a byte of a ReLU mask

template <class Arguments>
inline constexpr int kTermsOf = std::is_same_v<Arguments, Normalize> ? 2 : 3;

// One thread a channel `leads`. It keeps the statistics, or writes dscale and dshift.
template <class T>
__device__ void channel_terms(const Normalize& a, int channel, bool leads, float* terms) {
  norm_terms(a.first, channel, leads, terms);
}

template <class T>
__device__ void channel_terms(const NormalizeGradient& a, int channel, bool leads, float* terms) {
  norm_gradient_terms<T>(a.first, channel, leads, terms);
}

// table[term][i] is for channel first + i. Past the last channel they start again, as the channels
// of the next pixel do. All `threads` take part.
template <class T, class Arguments>
__device__ void make_terms(const Arguments& a, float* table, int count, int first, bool leads,
                           int thread, int threads) {
  const int channels = a.first.x.c;
#pragma unroll 1
  for (int i = thread; i < count; i += threads) {
    float own[kTermsOf<Arguments>];
    channel_terms<T>(a, (first + i) % channels, leads && first + i < channels, own);
#pragma unroll
    for (int term = 0; term < kTermsOf<Arguments>; ++term) table[term * count + i] = own[term];
  }
}

template <class Arguments, int V = kRun>
struct Terms {
  Terms() = default;
  __device__ Terms(const float* table, int count, int first) {
#pragma unroll
    for (int term = 0; term < kTermsOf<Arguments>; ++term) {
      of[term] = load<V>(table + term * count + first);
    }
  }

  Pack<float, V> of[kTermsOf<Arguments>];
};

template <int V, class Values>
__device__ void normalize_run(const Normalize& a, const Terms<Normalize, V>& terms, const Values& x,
                              float (&y)[V]) {
  const float floor = a.relu ? 0 : -INFINITY;  // a branch would cost more
#pragma unroll
  for (int i = 0; i < V; ++i) y[i] = at_least(terms.of[0][i] * x[i] + terms.of[1][i], floor);
}

// Bit i says whether the value at index + i passes the ReLU mask.
__device__ inline unsigned passing_bits(const NormalizeGradient& a, int index) {
  return a.relu_mask ? a.relu_mask.as<std::uint8_t>()[index >> 3] >> (index & 7) : ~0U;
}

template <int V, class Values>
__device__ void form_gradient_run(const Terms<NormalizeGradient, V>& terms, const Values& g,
                                  const Values& x, unsigned passes, float (&dx)[V]) {
#pragma unroll
  for (int i = 0; i < V; ++i) {
    dx[i] = terms.of[1][i] * x[i] + terms.of[2][i];
    if ((passes & 1U << i) != 0) dx[i] += terms.of[0][i] * g[i];
  }
}

template <class T, int V>
__device__ void store_if(bool wanted, T* to, const float (&values)[V]) {
  const Pack<T, V> rounded = pack_of<T>(values);
  if constexpr (sizeof rounded == sizeof(float)) {
    ptx::store_global_if(wanted, reinterpret_cast<unsigned*>(to),
                         reinterpret_cast<const unsigned&>(rounded));
  } else if constexpr (sizeof rounded < sizeof(uint4)) {
    if (wanted) move_pack(reinterpret_cast<Pack<T, V>*>(to), &rounded);
  } else {
#pragma unroll
    for (unsigned i = 0; i < sizeof rounded / sizeof(uint4); ++i) {
      ptx::store_global_if(wanted, reinterpret_cast<uint4*>(to) + i,
                           reinterpret_cast<const uint4*>(&rounded)[i]);
    }
  }
}

// `index` is pixel * channels + channel.
template <class T>
__device__ void keep_run(const Normalize& a, unsigned index, const float (&y)[kRun], bool keeps) {
  store_if(keeps, a.y.as<T>() + index, y);
  ptx::store_global_if(keeps && a.mask, a.mask.as<std::uint8_t>() + index / 8,
                       positive_bits<RunMap<kRun>>(y, 0));
}

template <class T, int V>
__device__ void keep_run(const NormalizeGradient& a, unsigned index, const float (&dx)[V],
                         bool keeps) {
  store_if(keeps, a.first.dx.as<T>() + index, dx);
}

}  // namespace scalebench::kernels
