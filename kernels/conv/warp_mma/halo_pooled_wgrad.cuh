#pragma once

#include "kernels/conv/warp_mma/halo_wgrad.cuh"
#include "kernels/layers/norm_terms.cuh"

// The wgrad of a stem (halo_wgrad.cuh), fused with the gradients of the max pool and the batch norm
// after it, so that dy is never stored. It also overwrites the batch norm's dscale and dshift.
//
// The pool is 3 x 3 of stride 2, padded by 1, over an even height and width. A thread makes 16
// bytes of dy for a pair of pixels, which share their windows. Along each axis, pixel 2i is tap 1
// of window i. Pixel 2i + 1 is its tap 2, and also tap 0 of window i + 1.
namespace scalebench::kernels::warp_mma {

// Those of norm_gradient_terms, for a block's filters. A thread's own lie in groups of four, so
// that a warp's loads do not conflict in shared memory's banks.
template <class T, class S>
using PoolTerms = Pack<float, 4>[3][kPieceValues<T> / 4][S::kFilters / kPieceValues<T>];

template <class Generation, class T, class S>
class UnpooledDy {
  using Halo = HaloWgrad<Generation, T, S>;
  static constexpr int V = kPieceValues<T>;
  static constexpr int kPieces = Halo::Dy::kPieces;

  // A tile's dy starts at the second pixel of a pair.
  static constexpr int kPairs = (Halo::kDyRows + 1) / 2;

 public:
  // The block must synchronise before the first copy.
  __device__ UnpooledDy(const Positions<S>& positions, const MaxPoolGradient& pool, int filter,
                        bool leads, PoolTerms<T, S>& terms)
      : positions_(positions),
        pool_(pool),
        filter_(filter + threadIdx.x % kPieces * V),
        terms_(terms) {
    if (threadIdx.x >= S::kFilters) return;
    float own[3];
    norm_gradient_terms<T>(pool.norm, filter + threadIdx.x, leads, own);
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      terms[i][threadIdx.x % V / 4][threadIdx.x / V].values[threadIdx.x % 4] = own[i];
    }
  }

  __device__ void copy(char* to, int position) const {
#pragma unroll 1
    for (int pair = threadIdx.x / kPieces; pair < kPairs; pair += Halo::kThreads / kPieces) {
      float dy[2][V];
      make_pair(position - 1 + 2 * pair, dy);
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const int row = 2 * pair + k - 1;
        if (row < 0) continue;
        store(reinterpret_cast<T*>(to + Halo::Dy::offset(row, threadIdx.x % kPieces)), dy[k]);
      }
    }
  }

  __device__ void prefetch(int start) const {
    const View& x = pool_.norm.x;
    for (int i = threadIdx.x; i < kTilePositions; i += Halo::kThreads) {
      int line = 0;
      int column = 0;
      if (!positions_.locate(start + positions_.first() + i, line, column)) continue;
      ptx::prefetch_l2(x.as<T>() + (line * x.w + column) * x.c + filter_);
      // An odd line is the first to need the windows below it.
      const int window = window_index(min(line + 1, x.n * x.h - 1), column);
      ptx::prefetch_l2(column % 2 == 0 ? static_cast<const void*>(pool_.dy.as<T>() + window)
                                       : pool_.choice.as<char>() + window);
    }
  }

 private:
  struct PoolOutput {
    RawPack<T, V> dy;
    Pack<unsigned, V / 4> choices;
  };

  __device__ int window_index(int line, int column) const {
    return ((line >> 1) * pool_.dy.w + (column >> 1)) * pool_.dy.c + filter_;
  }

  __device__ PoolOutput window_at(unsigned index) const {
    PoolOutput window;
    window.dy.load(pool_.dy.as<T>() + index);
    window.choices =
        load<V / 4>(reinterpret_cast<const unsigned*>(pool_.choice.as<char>() + index));
    return window;
  }

  __device__ Pack<float, V> terms(int which) const {
    Pack<float, V> all;
#pragma unroll
    for (int half = 0; half < V / 4; ++half) {
      move_pack(reinterpret_cast<Pack<float, 4>*>(&all) + half,
                &terms_[which][half][threadIdx.x % kPieces]);
    }
    return all;
  }

  __device__ void add_if_chosen(const PoolOutput& window, unsigned tap, float (&dy)[V]) const {
    const auto of_g = terms(0);
#pragma unroll
    for (int i = 0; i < V; ++i) {
      const unsigned misses = window.choices.values[i / 4] ^ 0x01010101U * tap;
      if ((misses & 0xffU << i % 4 * 8) == 0) dy[i] += of_g[i] * window.dy[i];
    }
  }

  // The pair lies in WindowRows rows of windows. All loads come first, so that they overlap.
  template <int WindowRows>
  __device__ void unpool(int line, int column, float (&dy)[2][V]) const {
    constexpr unsigned kNoTap = 9;
    const View& x = pool_.norm.x;
    const bool has_right = column + 2 < x.w;
    const unsigned pixel = (line * x.w + column) * x.c + filter_;
    RawPack<T, V> inputs[2];
    inputs[0].load(x.as<T>() + pixel);
    inputs[1].load(x.as<T>() + (pixel + x.c));
    PoolOutput own[WindowRows];
    PoolOutput right[WindowRows];
#pragma unroll
    for (int k = 0; k < WindowRows; ++k) {
      const unsigned index = window_index(line, column) + k * pool_.dy.w * x.c;
      own[k] = window_at(index);
      right[k] = window_at(has_right ? index + x.c : index);
    }
    const auto of_x = terms(1);
    const auto constant = terms(2);
#pragma unroll
    for (int i = 0; i < 2 * V; ++i) {
      dy[i / V][i % V] = of_x[i % V] * inputs[i / V][i % V] + constant[i % V];
    }
#pragma unroll
    for (int k = 0; k < WindowRows; ++k) {
      const unsigned row = k == 0 ? 1 + (line & 1) : 0;
      add_if_chosen(own[k], 3 * row + 1, dy[0]);
      add_if_chosen(own[k], 3 * row + 2, dy[1]);
      add_if_chosen(right[k], has_right ? 3 * row : kNoTap, dy[1]);
    }
  }

  __device__ void make_pair(int position, float (&dy)[2][V]) const {
    int line = 0;
    int column = 0;
    if (!positions_.locate(position, line, column)) {
#pragma unroll
      for (int i = 0; i < 2 * V; ++i) dy[i / V][i % V] = 0;
    } else if ((line & 1) != 0 &&
               positions_.pixel_at(position + positions_.pitch.value) != kNoPixel) {
      unpool<2>(line, column, dy);
    } else {
      unpool<1>(line, column, dy);
    }
  }

  const Positions<S>& positions_;
  const MaxPoolGradient& pool_;
  int filter_;
  const PoolTerms<T, S>& terms_;  // in shared memory, as the registers are full
};

template <class Generation, class T, class S>
__global__ void __launch_bounds__(HaloWgrad<Generation, T, S>::kThreads, 2)
    halo_pooled_wgrad_kernel(const __grid_constant__ HaloWgradArguments<S> a,
                             const __grid_constant__ MaxPoolGradient pool) {
  extern __shared__ __align__(128) char shared[];
  __shared__ PoolTerms<T, S> terms;
  HaloWgrad<Generation, T, S>::run(a, shared, [&](int filter, bool leads) {
    return UnpooledDy<Generation, T, S>(a.positions, pool, filter, leads, terms);
  });
}

template <class Generation, class T, class S>
void run_pooled_wgrad(const ConvOperands& c, const MaxPoolGradient& pool, const Queue& queue) {
  launch_halo_wgrad<Generation, T, S>(halo_pooled_wgrad_kernel<Generation, T, S>, c, queue, pool);
}

template <class Generation>
std::vector<PooledWgradKernel> pooled_wgrad_kernels(const ConvOperands& shapes,
                                                    const MaxPoolGradient& pool) {
  const Window& w = pool.window;
  const bool fits = w.height == 3 && w.width == 3 && w.stride == 2 && w.pad_height == 1 &&
                    w.pad_width == 1 && shapes.y.h == 2 * pool.dy.h &&
                    shapes.y.w == 2 * pool.dy.w && pool.dy.c == pool.dy.stored_channels;
  std::vector<PooledWgradKernel> kernels;
  if (!fits) return kernels;
  Generation::with_type(shapes.x.type, [&](auto value) {
    using T = decltype(value);
    for_stem_shapes<T>(shapes, [&](auto stem) {
      using S = decltype(stem);
      const int bytes =
          HaloWgrad<Generation, T, S>::shared_bytes(shapes.y) + sizeof(PoolTerms<T, S>);
      if (bytes > Generation::kSharedBytes) return;
      kernels.push_back(
          {"pooled", S::kFilters, S::kChannels, bytes, run_pooled_wgrad<Generation, T, S>});
    });
  });
  return kernels;
}

}  // namespace scalebench::kernels::warp_mma
