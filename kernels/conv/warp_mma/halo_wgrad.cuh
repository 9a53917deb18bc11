#pragma once

#include <algorithm>

#include "kernels/conv/warp_mma/halo_tiles.cuh"

// The wgrad of a small-channel convolution. It adds to the f32 dw with atomics.
//
// A block owns up to 64 filters and 32 channels, over every n-th tile of 256 positions
// (halo_tiles.cuh). A warp owns 16 filters x 16 channels for all taps, or for half of a stem's, and
// shares the tile's positions with the other warps that own the same. The window's rows shift x and
// its columns shift dy, so six fragments make nine products.
namespace scalebench::kernels::warp_mma {

template <class S>
struct HaloWgradArguments {
  ConvOperands c;
  Positions<S> positions;
  Divisor across, parts;
  int x_rows;
  int second_buffer;  // its offset in shared memory, or 0 if there is no room for one
};

template <class Generation, class T, class S>
struct HaloWgrad {
  using Mma = typename Generation::template Mma<T>;
  // Half a stem's window halves the registers, so twice the warps fit. That needs more loads of
  // fragments, which Volta cannot afford: they conflict in shared memory's banks.
  static constexpr int kWindowParts = S::kStem && Generation::kAsyncCopies ? 2 : 1;
  static constexpr int kOwnColumns = S::kSide / kWindowParts;
  using Tile = WarpTile<Generation, T, kOwnColumns * kFragment, S::kSide * kFragment>;
  using X = typename Generation::template TransposedHaloRows<T, S::kChannels>;
  using Dy = typename Generation::template TransposedHaloRows<T, S::kFilters>;
  static constexpr int kWarps = S::kStem ? 4 * kWindowParts : 8;
  static constexpr int kThreads = 32 * kWarps;
  static constexpr int kWarpsAcross = S::kChannels / kFragment;
  static constexpr int kTapFragments = S::kFilters / kFragment * kWarpsAcross;
  static constexpr int kOwners = kWindowParts * kTapFragments;
  static constexpr int kDyRows = kTilePositions + S::kSide - 1;
  static constexpr int kDyBytes = divide_up(kDyRows * Dy::kPitch, 128) * 128;
  static constexpr int kFragmentPieces = kFragment / kPieceValues<T>;
  static constexpr int kFragmentValues = kFragment * kFragment;

  static int x_rows(const View& dy) { return kTilePositions + (S::kSide - 1) * (dy.w + S::kPad); }
  static int buffer_bytes(const View& dy) {
    const int sums = kWarps * S::kSide * kFragmentValues * sizeof(float);
    return divide_up(std::max(kDyBytes + x_rows(dy) * X::kPitch, sums), 128) * 128;
  }

  // Two buffers, where copies can run ahead and there is room.
  static int shared_bytes(const View& dy) {
    const int one = buffer_bytes(dy);
    return Generation::kAsyncCopies && 2 * one <= Generation::kSharedBytes ? 2 * one : one;
  }

  // One column of the window at a time, through shared memory.
  __device__ static void add_to_dw(const Tile& tile, const View& dw, int filter, int channel,
                                   float* shared) {
    constexpr int kWarpValues = S::kSide * kFragmentValues;
#pragma unroll
    for (int column = 0; column < kOwnColumns; ++column) {
      __syncthreads();
#pragma unroll
      for (int row = 0; row < S::kSide; ++row) {
        Mma::store(tile.sums[column][row], shared + warp_id() * kWarpValues + row * kFragmentValues,
                   kFragment);
      }
      __syncthreads();
      for (unsigned i = 4 * threadIdx.x; i < kOwners * kWarpValues; i += 4 * kThreads) {
        float total[4] = {};
#pragma unroll
        for (int warp = 0; warp < kWarps; warp += kOwners) {
          const auto part = load<4>(shared + warp * kWarpValues + i);
#pragma unroll
          for (int k = 0; k < 4; ++k) total[k] += part[k];
        }
        const unsigned owner = i / kWarpValues % kTapFragments;
        const unsigned first_column = i / kWarpValues / kTapFragments * kOwnColumns;
        const int index = S::weight_index(
            dw, filter + owner / kWarpsAcross * kFragment + i / kFragment % kFragment,
            i / kFragmentValues % S::kSide * S::kSide + first_column + column,
            channel + owner % kWarpsAcross * kFragment + i % kFragment);
        if (index >= 0) ptx::red_add<4>(dw.as<float>() + index, total);
      }
    }
  }

  // Where dy comes from, for the filters from `filter` on.
  struct StoredDy {
    __device__ void copy(char* to, int position) const {
      a.positions.template copy<Generation, T, Dy, kThreads, false, 4>(to, a.c.y, position, kDyRows,
                                                                       filter);
    }
    __device__ void prefetch(int start) const {
      a.positions.template prefetch<T, kThreads, false>(a.c.y, start, filter);
    }

    const HaloWgradArguments<S>& a;
    int filter;
  };

  // dy_of(filter, leads) returns the loader of dy: a StoredDy or an UnpooledDy. For each filter,
  // `leads` is true in exactly one block, which writes the batch norm's dscale and dshift.
  template <class DyOf>
  __device__ static void run(const HaloWgradArguments<S>& a, char* shared, DyOf dy_of) {
    const Positions<S>& positions = a.positions;
    const int team = a.parts.divide(blockIdx.x);
    const int teams = a.parts.divide(gridDim.x);
    const int part = blockIdx.x - team * a.parts.value;
    const int filter = a.across.divide(part) * S::kFilters;
    const int channel = (part - a.across.divide(part) * a.across.value) * S::kChannels;
    const unsigned owner = warp_id() % kTapFragments;
    const int shift = S::kSide - 1 - warp_id() % kOwners / kTapFragments * kOwnColumns;
    griddep_wait();
    const auto gradient = dy_of(filter, team == 0 && channel == 0);
    const auto copy_tile = [&](int tile, char* to) {
      const int start = positions.start_of(tile);
      positions.template copy<Generation, T, X, kThreads, S::kStem, 4>(to + kDyBytes, a.c.x, start,
                                                                       a.x_rows, channel);
      gradient.copy(to, start + positions.first() - (S::kSide - 1));
    };
    const bool overlapped = Generation::kAsyncCopies && a.second_buffer > 0;
    int buffer = 0;
    Tile product;
#pragma unroll 1
    for (int tile = team; tile < positions.tiles; tile += teams) {
      if (!overlapped || tile == team) {
        __syncthreads();
        copy_tile(tile, shared);
      }
      Generation::await_copies();
      __syncthreads();
      const char* dy = shared + buffer;
      const char* x = dy + kDyBytes;
      buffer ^= a.second_buffer;
      if (overlapped && tile + teams < positions.tiles) copy_tile(tile + teams, shared + buffer);
      if (const int ahead = tile + (overlapped ? 2 : 1) * teams; ahead < positions.tiles) {
        const int start = positions.start_of(ahead);
        gradient.prefetch(start);
        positions.template prefetch<T, kThreads, S::kStem>(a.c.x, start, channel);
      }
#pragma unroll(Generation::kAsyncCopies ? 2 : 1)
      for (int i = 0; i < kTilePositions; i += kWarps / kOwners * Tile::kDepth) {
        const int own = i + warp_id() / kOwners * Tile::kDepth;
        product.template add_products<typename Mma::TransposedA, typename Mma::TransposedB>(
            [&](auto& factor, int column) {
              Mma::template load<Dy>(factor, dy + (own + shift - column) * Dy::kPitch,
                                     owner / kWarpsAcross * kFragmentPieces);
            },
            [&](auto& factor, int row) {
              Mma::template load<X>(factor, x + (own + row * positions.pitch.value) * X::kPitch,
                                    owner % kWarpsAcross * kFragmentPieces);
            });
      }
    }
    add_to_dw(product, a.c.weights, filter, channel, reinterpret_cast<float*>(shared));
  }
};

template <class Generation, class T, class S>
__global__ void __launch_bounds__(HaloWgrad<Generation, T, S>::kThreads,
                                  Generation::blocks_per_sm(HaloWgrad<Generation, T, S>::kThreads,
                                                            2))
    halo_wgrad_kernel(const __grid_constant__ HaloWgradArguments<S> a) {
  extern __shared__ __align__(128) char shared[];
  using Halo = HaloWgrad<Generation, T, S>;
  Halo::run(a, shared,
            [&](int filter, bool /*leads*/) { return typename Halo::StoredDy{a, filter}; });
}

template <class Generation, class T, class S, class Function, class... More>
void launch_halo_wgrad(Function kernel, const ConvOperands& c, const Queue& queue,
                       const More&... more) {
  using Halo = HaloWgrad<Generation, T, S>;
  const int across = divide_up(c.x.c, S::kChannels);
  const int parts = c.y.c / S::kFilters * across;
  const int bytes = Halo::shared_bytes(c.y);
  const int second_buffer = bytes - Halo::buffer_bytes(c.y);
  const HaloWgradArguments<S> a{c,
                                Positions<S>(c.y, queue),
                                Divisor(across),
                                Divisor(parts),
                                Halo::x_rows(c.y),
                                second_buffer};
  const int teams = std::clamp(resident_blocks(kernel, Halo::kThreads, bytes, queue) / parts, 1,
                               a.positions.tiles);
  launch(kernel, {teams * parts, Halo::kThreads, bytes}, queue, a, more...);
}

template <class Generation, class T, class S>
void run_halo_wgrad(const ConvOperands& c, const Queue& queue) {
  launch_halo_wgrad<Generation, T, S>(halo_wgrad_kernel<Generation, T, S>, c, queue);
}

template <class Generation>
std::vector<WgradKernel> halo_wgrad_kernels(const ConvOperands& shapes) {
  std::vector<WgradKernel> kernels;
  for_halo_shapes<Generation, true>(shapes, [&](auto value, auto shape) {
    using T = decltype(value);
    using S = decltype(shape);
    const int bytes = HaloWgrad<Generation, T, S>::shared_bytes(shapes.y);
    if (bytes > Generation::kSharedBytes) return;
    kernels.push_back({"halo", S::kFilters, S::kChannels, bytes, run_halo_wgrad<Generation, T, S>});
  });
  return kernels;
}

}  // namespace scalebench::kernels::warp_mma
