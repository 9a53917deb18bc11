#pragma once

#include <algorithm>

#include "kernels/conv/warp_mma/kernels.hpp"
#include "kernels/conv/warp_mma/warp_tile.cuh"

// The wgrad of any window as an implicit GEMM: dw += dy^T . x, where a row of x is gathered from
// the pixels under one window. It adds to the f32 dw with atomics.
//
// dw is a matrix of filters x (taps x channels). A block owns one tile of it over every n-th group
// of pixels (split-K), so all blocks sweep dy and x together and share them in the L2 cache. A warp
// owns a rectangle of the tile, as in conv1x1.cuh.
namespace scalebench::kernels::warp_mma {

struct WgradArguments {
  ConvOperands c;
  Divisor width, height, across, tiles;
  int columns, groups, splits;
  bool backwards;
};

template <class Generation, class T, class S>
struct WgradGemm {
  using Tile = WarpTile<Generation, T, S::kWarpRows, S::kWarpColumns>;
  using Left = typename Generation::template TransposedRows<T, S::kRows>;
  using Right = typename Generation::template TransposedRows<T, S::kColumns>;
  static constexpr int kPixels = S::kDepthBytes / sizeof(T);  // of a group
  static constexpr int kLeftPieces = kPixels * Left::kPieces / S::kThreads;
  static constexpr int kRightPieces = kPixels * Right::kPieces / S::kThreads;
  static constexpr int kStageBytes = kPixels * (Left::kPitch + Right::kPitch);
  static constexpr int kSharedBytes = S::kStages * kStageBytes;
  using Pipeline =
      typename Generation::template Pipeline<S::kStages, kStageBytes, kLeftPieces + kRightPieces>;

  // A thread copies pieces of one pixel, so it finds that pixel's window only once.
  static constexpr int kThreadsPerPixel = S::kThreads / kPixels;

  static_assert(kSharedBytes <= Generation::kSharedBytes);
  static_assert(kSharedBytes >= S::kWarps * Tile::kAddingBytes);
  static_assert(Left::kPieces % kThreadsPerPixel == 0 && Right::kPieces % kThreadsPerPixel == 0);

  // Where one of this thread's pieces of x lies in the window.
  struct Tap {
    int offset;  // in values, from the window's corner
    short row, column;
  };

  __device__ static void run(const WgradArguments& a, char* shared) {
    const View& x = a.c.x;
    const View& dy = a.c.y;
    const Window& window = a.c.window;
    const int split = a.tiles.divide(blockIdx.x);
    const int tile = blockIdx.x - split * a.tiles.value;
    const int top = a.across.divide(tile) * S::kRows;
    const int left = (tile - a.across.divide(tile) * a.across.value) * S::kColumns;
    const int own_row = threadIdx.x / kThreadsPerPixel;
    const int own_piece = threadIdx.x % kThreadsPerPixel;
    constexpr int kStride = kThreadsPerPixel * kPieceValues<T>;

    // Columns past the end of dw repeat the last piece, and are never stored.
    Tap taps[kRightPieces];
#pragma unroll
    for (int i = 0; i < kRightPieces; ++i) {
      const int column =
          min(left + own_piece * kPieceValues<T> + i * kStride, a.columns - kPieceValues<T>);
      const int tap = column / x.c;
      taps[i].row = tap / window.width;
      taps[i].column = tap % window.width;
      taps[i].offset = (taps[i].row * x.w + taps[i].column) * x.c + column % x.c;
    }

    const auto load_step = [&](int step, auto copy) {
      const int group = step * a.splits + split;
      const int pixel = (a.backwards ? a.groups - 1 - group : group) * kPixels + own_row;
      const bool inside = pixel < dy.pixels();
      const int filter = top + own_piece * kPieceValues<T>;
      const T* own_dy = dy.as<T>() + (inside ? pixel : 0) * dy.c + filter;
#pragma unroll
      for (int i = 0; i < kLeftPieces; ++i) {
        copy(i, Left::offset(own_row, own_piece + i * kThreadsPerPixel), own_dy + i * kStride,
             inside && filter + i * kStride < dy.c);
      }
      const int line = a.width.divide(pixel);
      const int image = a.height.divide(line);
      const int row = (line - image * dy.h) * window.stride - window.pad_height;
      const int column = (pixel - line * dy.w) * window.stride - window.pad_width;
      const int corner = ((image * x.h + row) * x.w + column) * x.c;
#pragma unroll
      for (int i = 0; i < kRightPieces; ++i) {
        const bool found = inside && static_cast<unsigned>(row + taps[i].row) < x.h &&
                           static_cast<unsigned>(column + taps[i].column) < x.w;
        copy(kLeftPieces + i,
             kPixels * Left::kPitch + Right::offset(own_row, own_piece + i * kThreadsPerPixel),
             x.as<T>() + (found ? corner + taps[i].offset : 0), found);
      }
    };

    const int warp_top = warp_id() / S::kWarpsAcross * S::kWarpRows;
    const int warp_left = warp_id() % S::kWarpsAcross * S::kWarpColumns;
    const int steps = divide_up(a.groups - split, a.splits);
    Tile product;
    griddep_wait();
    Pipeline(shared, steps, load_step)
        .run(shared, steps, load_step, [&](int /*step*/, const char* stage) {
          product.template multiply_add_transposed<Left, Right, kPixels>(
              stage + warp_top * sizeof(T), stage + kPixels * Left::kPitch + warp_left * sizeof(T));
        });
    product.add_to(a.c.weights.as<float>(), dy.c, a.columns, top + warp_top, left + warp_left,
                   shared);
  }
};

template <class Generation, class T, class S>
__global__ void __launch_bounds__(S::kThreads, Generation::blocks_per_sm(S::kThreads, S::kBlocks))
    wgrad_gemm_kernel(const __grid_constant__ WgradArguments a) {
  extern __shared__ __align__(128) char shared[];
  WgradGemm<Generation, T, S>::run(a, shared);
}

template <class Generation, class T, class S>
void run_wgrad_gemm(const ConvOperands& c, const Queue& queue) {
  // Below this many groups each, more blocks would cost more in atomics than they save.
  constexpr int kFewestGroups = 8;
  using Gemm = WgradGemm<Generation, T, S>;
  auto* kernel = wgrad_gemm_kernel<Generation, T, S>;
  const int columns = c.weights.elements() / c.y.c;
  const int across = divide_up(columns, S::kColumns);
  const int tiles = divide_up(c.y.c, S::kRows) * across;
  const int groups = divide_up(c.y.pixels(), Gemm::kPixels);
  const int resident = resident_blocks(kernel, S::kThreads, Gemm::kSharedBytes, queue);
  // The fewest waves that keep nine tenths of the SMs busy.
  int waves = 1;
  while (waves < 4 && 10 * (waves * resident % tiles) > waves * resident) ++waves;
  const int splits = std::clamp(waves * resident / tiles, 1, divide_up(groups, kFewestGroups));
  launch(kernel, {splits * tiles, S::kThreads, Gemm::kSharedBytes}, queue,
         WgradArguments{c, Divisor(c.y.w), Divisor(c.y.h), Divisor(across), Divisor(tiles), columns,
                        groups, splits, queue.last_image_first});
}

template <class Generation, class... Tilings>
std::vector<WgradKernel> list_wgrad_gemm_kernels(const ConvOperands& c) {
  std::vector<WgradKernel> kernels;
  Generation::with_type(c.x.type, [&](auto value) {
    using T = decltype(value);
    if (!c.x.channels_last || c.x.c % kPieceValues<T> != 0 || c.y.c % kPieceValues<T> != 0) return;
    const int columns = c.weights.elements() / c.y.c;
    const auto add = [&](auto tiling) {
      using S = decltype(tiling);
      // A tile that is half empty is not worth timing.
      if (2 * c.y.c <= S::kRows || 2 * columns <= S::kColumns) return;
      kernels.push_back({"wgrad", S::kRows, S::kColumns, WgradGemm<Generation, T, S>::kSharedBytes,
                         run_wgrad_gemm<Generation, T, S>});
    };
    (add(Tilings{}), ...);
  });
  return kernels;
}

}  // namespace scalebench::kernels::warp_mma
