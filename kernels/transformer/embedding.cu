#include "kernels/common/launch.cuh"
#include "kernels/common/pack.cuh"
#include "kernels/transformer/transformer.hpp"

// The embeddings, their gradients, and copies of tokens. A thread owns eight channels of one token
// of the output, and overwrites them. In scatter_tokens it owns one value of dy, and adds it with
// an atomic.
namespace scalebench::kernels {
namespace {

constexpr int V = kTokenPack;

// The values of a view that are this thread's.
struct Place {
  __device__ explicit Place(const View& view) {
    const int pack = blockIdx.x * kThreads + threadIdx.x;
    inside = pack < view.elements() / V;
    row = pack / (view.c / V);
    channel = pack % (view.c / V) * V;
    sequence = row / (view.h * view.w);
    token = row % (view.h * view.w);
  }

  // The same channels of this sequence, at any token of any view.
  template <class T>
  __device__ T* in(const View& view, int at_token) const {
    return view.as<T>() + (sequence * view.h * view.w + at_token) * view.c + channel;
  }

  bool inside;
  int row, channel, sequence, token;
};

Grid grid_over(const View& view) { return {divide_up(view.elements() / V, kThreads)}; }

template <class T, class From>
__device__ void store_with_position(const Place& at, const From* from, const float* positions,
                                    const View& y) {
  const auto values = load<V>(from);
  const auto position =
      positions != nullptr ? load<V>(positions + at.token * y.c + at.channel) : Pack<float, V>{};
  float sums[V];
#pragma unroll
  for (int i = 0; i < V; ++i) sums[i] = values[i] + position[i];
  store(at.in<T>(y, at.token), sums);
}

template <class T>
__global__ void embed_tokens_kernel(TokenRows tokens, const float* table, const float* positions,
                                    View y) {
  griddep_wait();
  const Place at(y);
  if (!at.inside) return;
  const int row = tokens.row(at.row);
  const float zeros[V]{};
  if (row < 0) return store(at.in<T>(y, at.token), zeros);
  store_with_position<T>(at, table + row * y.c + at.channel, positions, y);
}

template <class T>
__global__ void embed_patches_kernel(View patches, const float* class_token, const float* positions,
                                     View y) {
  griddep_wait();
  const Place at(y);
  if (!at.inside) return;
  if (at.token == 0) return store_with_position<T>(at, class_token + at.channel, positions, y);
  store_with_position<T>(at, at.in<T>(patches, at.token - 1), positions, y);
}

template <class T>
__global__ void scatter_tokens_kernel(TokenRows tokens, View dy, float* dtable) {
  griddep_wait();
  const unsigned i = blockIdx.x * kThreads + threadIdx.x;
  if (i >= static_cast<unsigned>(dy.elements())) return;
  const int row = tokens.row(i / dy.c);
  if (row < 0) return;
  atomicAdd(dtable + row * dy.c + i % dy.c, static_cast<float>(dy.as<T>()[i]));
}

template <class T>
__global__ void batch_sum_kernel(View x, View y) {
  griddep_wait();
  const Place at(y);
  if (!at.inside) return;
  const int first = at.row * y.c + at.channel;
  float sums[V]{};
#pragma unroll 4
  for (int n = 0; n < x.n; ++n) {
    const auto values = load<V>(x.as<T>() + n * x.h * x.w * x.c + first);
#pragma unroll
    for (int i = 0; i < V; ++i) sums[i] += values[i];
  }
  store(y.as<T>() + first, sums);
}

template <class T>
__global__ void copy_tokens_kernel(View x, View y, int first) {
  griddep_wait();
  const Place at(y);
  if (!at.inside) return;
  const int token = at.token + first;
  const auto values = token < x.h * x.w ? load<V>(at.in<T>(x, token)) : Pack<T, V>{};
  move_pack(reinterpret_cast<Pack<T, V>*>(at.in<T>(y, at.token)), &values);
}

template <class T>
__global__ void scale_tokens_kernel(View x, const float* factors, View y) {
  griddep_wait();
  const Place at(y);
  if (!at.inside) return;
  const auto values = load<V>(at.in<T>(x, at.token));
  float scaled[V];
#pragma unroll
  for (int i = 0; i < V; ++i) scaled[i] = values[i] * factors[at.row];
  store(at.in<T>(y, at.token), scaled);
}

}  // namespace

void embed_tokens(const TokenRows& tokens, const float* table, const float* positions,
                  const View& y, const Queue& queue) {
  with_storage_type(y.type, [&](auto value) {
    launch(embed_tokens_kernel<decltype(value)>, grid_over(y), queue, tokens, table, positions, y);
  });
}

void embed_patches(const View& patches, const float* class_token, const float* positions,
                   const View& y, const Queue& queue) {
  with_storage_type(y.type, [&](auto value) {
    launch(embed_patches_kernel<decltype(value)>, grid_over(y), queue, patches, class_token,
           positions, y);
  });
}

void scatter_tokens(const TokenRows& tokens, const View& dy, float* dtable, const Queue& queue) {
  with_storage_type(dy.type, [&](auto value) {
    launch(scatter_tokens_kernel<decltype(value)>, {divide_up(dy.elements(), kThreads)}, queue,
           tokens, dy, dtable);
  });
}

void batch_sum(const View& x, const View& y, const Queue& queue) {
  with_storage_type(y.type, [&](auto value) {
    launch(batch_sum_kernel<decltype(value)>, grid_over(y), queue, x, y);
  });
}

void copy_tokens(const View& x, const View& y, int first, const Queue& queue) {
  with_storage_type(y.type, [&](auto value) {
    launch(copy_tokens_kernel<decltype(value)>, grid_over(y), queue, x, y, first);
  });
}

void scale_tokens(const View& x, const float* factors, const View& y, const Queue& queue) {
  with_storage_type(y.type, [&](auto value) {
    launch(scale_tokens_kernel<decltype(value)>, grid_over(y), queue, x, factors, y);
  });
}

}  // namespace scalebench::kernels
