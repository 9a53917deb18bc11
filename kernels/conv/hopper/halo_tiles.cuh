#pragma once

#include <algorithm>

#include "kernels/common/pack.cuh"
#include "kernels/conv/hopper/halo.hpp"
#include "kernels/conv/hopper/tile_prologue.cuh"

// What the halo convolutions share. A tile is 14 or 16 rows of 8 output pixels. Its input lies in
// shared memory once, with the halo of pixels that the window reaches around it:
//
//   h h h h h h h h h h
//   h o o o o o o o o h    Each row of 8 pixels is one group of eight rows of a wgmma operand.
//   h o o o o o o o o h    So a tap of the window is only another start address.
//   :                 :
//   h h h h h h h h h h
//
// The GEMM's rows are the 64 filters, and its columns are the tile's pixels. That makes each wgmma
// wide enough not to wait for shared memory.
namespace scalebench::kernels::hopper::halo {

inline constexpr int kFilters = 64;
inline constexpr int kColumns = 8;

// The blocks form teams, and team t takes every n-th tile from t on.
struct Tiles {
  Tiles(const View& y, int rows, const Queue& queue, int team_size = 1)
      : rows(rows),
        across(divide_up(y.w, kColumns)),
        down(divide_up(y.h, rows)),
        team_size(team_size),
        count(across.value * down.value * y.n),
        teams(std::clamp(queue.multiprocessors / team_size, 1, count)),
        rounds(count / teams),
        backwards(queue.last_image_first) {}

  int blocks() const { return teams * team_size.value; }
  __device__ int team() const { return team_size.divide(blockIdx.x); }
  __device__ int own_count() const { return rounds + (rounds * teams + team() < count ? 1 : 0); }

  __device__ Place corner_of(int own) const {
    const int number = own * teams + team();
    const int tile = backwards ? count - 1 - number : number;
    const int band = across.divide(tile);
    const int image = down.divide(band);
    return {image, (band - image * down.value) * rows, (tile - band * across.value) * kColumns};
  }

  int rows;
  Divisor across, down, team_size;
  int count, teams;
  int rounds;  // in which every team has a tile
  bool backwards;
};

// With 16 or 32 channels, four or two adjacent pixels are taken as one of 64.
inline View packed(View view) {
  if (view.c == 0 || view.c >= kFilters) return view;
  view.w /= kFilters / view.c;
  view.c = kFilters;
  return view;
}

// `count` rows of an image in one column, from `top` down, each `step` rows below the last.
__device__ inline Strip strip_down(const View& view, Place top, int step, int count) {
  const bool inside = static_cast<unsigned>(top.column) < view.w;
  Strip strip{};
  strip.index = ((top.image * view.h + top.row) * view.w + top.column) * view.c;
  strip.index_step = step * view.w * view.c;
  strip.count = count;
  strip.inside = inside ? bits_between(-top.row, min(count, divide_up(view.h - top.row, step))) : 0;
  return strip;
}

// For boxes of 64 channels.
inline CUtensorMap pixels_map(const View& view, int rows, int columns = kColumns) {
  if (!view) return {};
  return box_map(view.data, CU_TENSOR_MAP_DATA_TYPE_UINT16, {view.c, view.w, view.h, view.n},
                 {kFilters, columns, rows, 1}, CU_TENSOR_MAP_SWIZZLE_128B);
}

// For boxes of short pixels, whose rows are copied as runs of 16-bit words. A run must begin at a
// multiple of 16 bytes, in every row.
inline CUtensorMap runs_map(const View& view, int pixel_bytes, int rows, int columns) {
  if (!view) return {};
  return box_map(view.data, CU_TENSOR_MAP_DATA_TYPE_UINT16,
                 {view.w * pixel_bytes / 2, view.h, view.n}, {columns * pixel_bytes / 2, rows, 1},
                 CU_TENSOR_MAP_SWIZZLE_NONE);
}

__device__ inline void load_runs(void* to, const CUtensorMap& map, int pixel_bytes, Place corner,
                                 Mbarrier& barrier) {
  ptx::tma_load_3d(ptx::cvta_shared(to), map, corner.column * pixel_bytes / 2, corner.row,
                   corner.image, barrier);
}

// A 3 x 3 convolution from so many channels to as many. Its rows suit ImageNet's sizes, or CIFAR's.
template <int Channels>
struct Square {
  static constexpr int kChannels = Channels;
  static constexpr int kRows = Channels == kFilters ? 14 : 16;
  static constexpr int kPixels = kRows * kColumns;
  static constexpr int kPitch = (kColumns + 2) * kRowBytes;  // of the input
  static constexpr int kInputBytes = (kRows + 2) * kPitch;

  static CUtensorMap map(const View& x) { return pixels_map(packed(x), kRows + 2, kColumns + 2); }

  __device__ static void load(void* to, const CUtensorMap& map, Place at, Mbarrier& barrier,
                              int channel = 0) {
    load_box(ptx::cvta_shared(to), map, {at.image, at.row - 1, at.column - 1}, barrier, channel);
  }

  // Packed pixels have a window of their own. Given a column of it, a packed filter and a packed
  // channel, this is the column of the true window. Outside 0 to 2, the weight is zero.
  __device__ static constexpr int true_column(int column, int filter, int channel) {
    return (column - 1) * (kFilters / Channels) + channel / Channels - filter / Channels + 1;
  }
};

inline bool is_centred(const ConvOperands& c, int side, int stride) {
  const Window& w = c.window;
  return is_16_bit(c.x.type) && c.x.channels_last && w.height == side && w.width == side &&
         w.stride == stride && w.pad_height == side / 2 && w.pad_width == side / 2;
}

inline bool is_square(const ConvOperands& c) {
  return is_centred(c, 3, 1) && c.x.c == c.y.c &&
         (c.x.c == 16 || c.x.c == 32 || c.x.c == kFilters) && c.x.w * c.x.c % kFilters == 0;
}

// Calls use(value, shape) with a value of the view's type and its Square.
template <class Use>
void with_square(const View& view, Use use) {
  with_16_bit_type(view.type, [&](auto value) {
    if (view.c == 16) return use(value, Square<16>{});
    if (view.c == 32) return use(value, Square<32>{});
    use(value, Square<kFilters>{});  // or a multiple, in a wgrad
  });
}

// A 7 x 7 convolution of stride 2 over 4 channels. Two input pixels make 16 bytes, which is also
// the step from one window to the next, so the windows can overlap in place. A row of a window is
// widened to four such units by a first tap of weight 0.
struct Stem {
  static constexpr int kRows = 14;
  static constexpr int kPixels = kRows * kColumns;
  static constexpr int kSide = 7;
  static constexpr int kChannels = 4;
  static constexpr int kPixelBytes = 2 * kChannels;
  static constexpr int kUnits = 4;
  static constexpr int kBoxRows = 2 * (kRows - 1) + kSide;
  static constexpr int kPitch = (kColumns - 1 + kUnits) * 16;
  static constexpr int kInputBytes = kBoxRows * kPitch;

  static CUtensorMap map(const View& x) {
    return runs_map(x, kPixelBytes, kBoxRows, kPitch / kPixelBytes);
  }

  __device__ static void load(void* to, const CUtensorMap& map, Place at, Mbarrier& barrier) {
    load_runs(to, map, kPixelBytes, {at.image, 2 * at.row - 3, 2 * at.column - 4}, barrier);
  }

  // The index of a tap's first weight. `across` starts at -1.
  __device__ static int weight_index(int filter, int row, int across) {
    return ((filter * kSide + row) * kSide + across) * kChannels;
  }
};

// The rows of its input are copied as runs, so their width must be even.
inline bool is_stem(const ConvOperands& c) {
  return is_centred(c, Stem::kSide, 2) && c.x.c == Stem::kChannels && c.y.c == kFilters &&
         c.x.w % 2 == 0;
}

}  // namespace scalebench::kernels::hopper::halo
