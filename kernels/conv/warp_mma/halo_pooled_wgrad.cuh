#pragma once

#include "kernels/conv/warp_mma/halo_wgrad.cuh"
#include "kernels/layers/norm_terms.cuh"

// The wgrad of a stem (halo_wgrad.cuh), fused with the gradients of the max pool and the batch norm
// after it, so that dy is never stored. It also overwrites the batch norm's dscale and dshift.
//
// The pool is 3 x 3 of stride 2, padded by 1, over an even height and width. A thread makes eight
// filters of dy for a pair of pixels, which share their windows. Along each axis, pixel 2i is tap 1
// of window i. Pixel 2i + 1 is its tap 2, and also tap 0 of window i + 1.
namespace scalebench::kernels::warp_mma {

// Those of norm_gradient_terms, for a block's filters.
using Terms = float[3][Stem::kFilters];

template <class Generation, class T>
class UnpooledDy {
  using Halo = HaloWgrad<Generation, T, Stem>;
  static constexpr int V = kPieceValues<T>;
  static constexpr int kPieces = Halo::Dy::kPieces;
  static constexpr int kPairsAtOnce = Halo::kThreads / kPieces;

  // A tile's dy starts at the second pixel of a pair.
  static constexpr int kPairs = (Halo::kDyRows + 1) / 2;

 public:
  // The block must synchronise before the first copy.
  __device__ UnpooledDy(const Positions<Stem>& positions, const MaxPoolGradient& pool, int filter,
                        bool leads, Terms& terms)
      : positions_(positions),
        pool_(pool),
        filter_(filter + threadIdx.x % kPieces * V),
        terms_(terms) {
    if (threadIdx.x >= Stem::kFilters) return;
    float own[3];
    norm_gradient_terms<T>(pool.norm, filter + threadIdx.x, leads, own);
#pragma unroll
    for (int i = 0; i < 3; ++i) terms[i][threadIdx.x] = own[i];
  }

  // One pair's loads are in flight while the pair before it is worked out.
  __device__ void copy(char* to, int position) const {
    const int own = threadIdx.x / kPieces;
    Pair next = fetch(position - 1 + 2 * own);
#pragma unroll
    for (int first = 0; first < kPairs; first += kPairsAtOnce) {
      const Pair pair = next;
      const int index = first + own;
      if (index + kPairsAtOnce < kPairs) next = fetch(position - 1 + 2 * (index + kPairsAtOnce));
      if (index >= kPairs) break;
      float dy[2][V] = {};
      if (pair.inside) unpool(pair, dy);
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const int row = 2 * index + k - 1;
        if (row < 0) continue;
        store(reinterpret_cast<T*>(to + Halo::Dy::offset(row, threadIdx.x % kPieces)), dy[k]);
      }
    }
  }

  __device__ void prefetch(int start) const {
    static_assert(2 * Halo::kThreads == kTilePositions);
    positions_.template prefetch<T, Halo::kThreads, false>(pool_.norm.x, start, filter_);
    int line = 0;
    int column = 0;
    if (!positions_.locate(start + positions_.first() + 2 * threadIdx.x, line, column)) return;
    ptx::prefetch_l2(pool_.dy.as<T>() + window_index(line, column));
    ptx::prefetch_l2(pool_.choice.as<char>() + window_index(line, column));
  }

 private:
  struct PoolOutput {
    RawPack<T, V> dy;
    uint2 choices;
  };

  struct Pair {
    bool inside, odd_line, has_below;
    RawPack<T, V> x[2];
    PoolOutput windows[2][2];  // its own and the one below, each with the one to its right
  };

  __device__ int window_index(int line, int column) const {
    return ((line >> 1) * pool_.dy.w + (column >> 1)) * pool_.dy.c + filter_;
  }

  __device__ Pair fetch(int position) const {
    const View& x = pool_.norm.x;
    Pair pair{};
    int line = 0;
    int column = 0;
    pair.inside = positions_.locate(position, line, column);
    if (!pair.inside) return pair;
    pair.odd_line = (line & 1) != 0;
    pair.has_below =
        pair.odd_line && positions_.pixel_at(position + positions_.pitch.value) != kNoPixel;
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      pair.x[k].load(x.as<T>() + (line * x.w + column + k) * x.c + filter_);
    }
    // A window that is not there has a gradient of zero.
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if ((k / 2 == 1 && !pair.has_below) || (k % 2 == 1 && column + 2 == x.w)) continue;
      const int index = window_index(line, column) + (k / 2 * pool_.dy.w + k % 2) * x.c;
      PoolOutput& window = pair.windows[k / 2][k % 2];
      window.dy.load(pool_.dy.as<T>() + index);
      window.choices = *reinterpret_cast<const uint2*>(pool_.choice.as<char>() + index);
    }
    return pair;
  }

  __device__ Pack<float, V> terms(int which) const {
    return load<V>(terms_[which] + threadIdx.x % kPieces * V);
  }

  __device__ void add_if_chosen(const PoolOutput& window, unsigned tap, float (&dy)[V]) const {
    const unsigned misses[] = {window.choices.x ^ 0x01010101U * tap,
                               window.choices.y ^ 0x01010101U * tap};
    const auto of_g = terms(0);
#pragma unroll
    for (int i = 0; i < V; ++i) {
      if ((misses[i / 4] & 0xffU << i % 4 * 8) == 0) dy[i] += of_g[i] * window.dy[i];
    }
  }

  __device__ void unpool(const Pair& pair, float (&dy)[2][V]) const {
    const auto of_x = terms(1);
    const auto constant = terms(2);
#pragma unroll
    for (int i = 0; i < 2 * V; ++i) {
      dy[i / V][i % V] = of_x[i % V] * pair.x[i / V][i % V] + constant[i % V];
    }
    const auto add_row = [&](const PoolOutput(&windows)[2], unsigned row) {
      add_if_chosen(windows[0], 3 * row + 1, dy[0]);
      add_if_chosen(windows[0], 3 * row + 2, dy[1]);
      add_if_chosen(windows[1], 3 * row, dy[1]);
    };
    add_row(pair.windows[0], pair.odd_line ? 2 : 1);
    if (pair.has_below) add_row(pair.windows[1], 0);
  }

  const Positions<Stem>& positions_;
  const MaxPoolGradient& pool_;
  int filter_;
  const Terms& terms_;  // in shared memory, as the registers are full
};

template <class Generation, class T>
__global__ void __launch_bounds__(HaloWgrad<Generation, T, Stem>::kThreads, 2)
    halo_pooled_wgrad_kernel(const __grid_constant__ HaloWgradArguments<Stem> a,
                             const __grid_constant__ MaxPoolGradient pool) {
  extern __shared__ __align__(128) char shared[];
  __shared__ __align__(16) Terms terms;
  HaloWgrad<Generation, T, Stem>::run(a, shared, [&](int filter, bool leads) {
    return UnpooledDy<Generation, T>(a.positions, pool, filter, leads, terms);
  });
}

template <class Generation, class T>
void run_pooled_wgrad(const ConvOperands& c, const MaxPoolGradient& pool, const Queue& queue) {
  launch_halo_wgrad<Generation, T, Stem>(halo_pooled_wgrad_kernel<Generation, T>, c, queue, pool);
}

template <class Generation>
std::vector<PooledWgradKernel> pooled_wgrad_kernels(const ConvOperands& shapes,
                                                    const MaxPoolGradient& pool) {
  const Window& w = pool.window;
  const bool fits = w.height == 3 && w.width == 3 && w.stride == 2 && w.pad_height == 1 &&
                    w.pad_width == 1 && shapes.y.h == 2 * pool.dy.h &&
                    shapes.y.w == 2 * pool.dy.w && pool.dy.c == pool.dy.stored_channels &&
                    Stem::fits(shapes) && Positions<Stem>::fit(shapes.y);
  std::vector<PooledWgradKernel> kernels;
  Generation::with_type(shapes.x.type, [&](auto value) {
    using T = decltype(value);
    if constexpr (sizeof(T) == 2) {
      const int bytes = HaloWgrad<Generation, T, Stem>::shared_bytes(shapes.y) + sizeof(Terms);
      if (!fits || bytes > Generation::kSharedBytes) return;
      kernels.push_back(
          {"pooled", Stem::kFilters, Stem::kChannels, bytes, run_pooled_wgrad<Generation, T>});
    }
  });
  return kernels;
}

}  // namespace scalebench::kernels::warp_mma
