#pragma once

#include <algorithm>

#include "kernels/common/pack.cuh"
#include "kernels/conv/hopper/conv1x1.hpp"
#include "kernels/conv/hopper/pipeline.cuh"

// What the fused 1x1 convolution's producer and consumers share.
namespace scalebench::kernels::hopper::conv1x1 {

inline constexpr int kTileRows = 128;
inline constexpr int kWarpRows = kTileRows / kConsumerWarps;
inline constexpr int kSlots = 12;
inline constexpr int kSlotBytes = kTileRows * kRowBytes;
inline constexpr int kNoTile = -1;
inline constexpr int kNoRow = -1;

// Maps the rows of y to the rows of a strided addend. A tile's addend rows are always adjacent.
struct AddendRows {
  explicit AddendRows(const FusedConv1x1& a)
      : width(a.y.w),
        height(a.y.h),
        stride(a.addend_stride),
        own_width(a.addend.w),
        own_height(a.addend.h),
        per_tile(a.addend_stride == 2 && a.y.w % 2 == 0 ? kTileRows / 2 : kTileRows) {}

  // The number of addend rows that belong to earlier pixels, and whether this pixel has one.
  __device__ int before(int pixel, bool& has_one) const {
    const int line = width.divide(pixel);
    const int image = height.divide(line);
    const int row = line - image * height.value;
    const int column = pixel - line * width.value;
    const int rows = stride.divide(row + stride.value - 1);
    const int columns = stride.divide(column + stride.value - 1);
    const bool in_row = rows * stride.value == row;
    has_one = in_row && columns * stride.value == column;
    return (image * own_height + rows) * own_width + (in_row ? columns : 0);
  }

  __device__ int first_of(int tile_top) const {
    bool unused = false;
    return stride.value == 1 ? tile_top : before(tile_top, unused);
  }

  Divisor width, height, stride;
  int own_width, own_height, per_tile;
};

struct Maps {
  CUtensorMap x, weights, extra_x, extra_weights, addend, norm_x, y;
  CUtensorMap second_factor;  // next_weights or wgrad_x
  CUtensorMap next_y;
  AddendRows addend_rows;
  int held_slots;  // the last slots keep the weights, and are not part of the ring
};

struct Shared {
  char slots[kSlots][kSlotBytes];
  union {
    char staging[kConsumerWarps][2][kWarpRows * kRowBytes];
    float sums[kConsumerWarps][2][256];
  };
  float4 terms[128];  // two columns' multipliers, then their offsets
  Ring<kSlots> ring;
  Mbarrier weights_arrived;
  int top_row[kSlots];  // of the tile that begins in this slot
};

// A tile's columns are finished in chunks, each as wide as a slot. NextChannels and WgradChannels
// are those of next_y and of wgrad_x, or 0.
template <class Value, int Columns, int NextChannels = 0, int WgradChannels = 0>
struct Shape {
  using T = Value;
  static constexpr int kColumns = Columns;
  static constexpr int kNextChannels = NextChannels;
  static constexpr int kWgradChannels = WgradChannels;
  static constexpr int kChunk = kRowBytes / sizeof(T);  // columns in a slot
  static constexpr int kChunks = Columns / kChunk;
  static constexpr int kChunkValues = kChunk / 2;  // of one thread, over its two rows
  static constexpr int kWgmmaColumns = std::min(Columns, kTileRows);
  static constexpr int kWeightSlots = Columns / kWgmmaColumns;

  // next_y needs all of a row of y, so a block then takes whole rows, and the last slot keeps the
  // terms of all their columns.
  __host__ __device__ static int block_columns(const FusedConv1x1& a) {
    return NextChannels > 0 ? a.y.c : Columns;
  }
  __device__ static Cursor<kSlots> first_slot(const Maps& maps) {
    return {0, 0, kSlots - (NextChannels > 0 ? 1 : maps.held_slots)};
  }
};

// The epilogue's map of N wgmma accumulators: two rows, eight apart, and two adjacent columns of
// every eight.
template <int N>
struct AccumulatorMap {
  static constexpr int kValues = N;
  static constexpr int kColumns = N / 2;
  __device__ static constexpr int row_of(int i) { return i / 2 % 2; }
  __device__ static constexpr int column_of(int i) { return i / 4 * 2 + i % 2; }
  __device__ static constexpr int channel_offset(int column) { return column / 2 * 8 + column % 2; }
};

// A consumer warp's position in the ring, and a thread's position in the block.
struct Feed {
  // The top row of the next tile, or kNoTile.
  __device__ int next_tile() {
    shared.ring.await(at);
    // By the lane that releases the slot, so that racecheck can see the order.
    return uniform(lane == 0 ? shared.top_row[at.slot] : 0);
  }

  __device__ char* take() {
    shared.ring.await(at);
    char* slot = shared.slots[at.slot];
    at.advance();
    return slot;
  }

  Shared& shared;
  Cursor<kSlots> at;
  const int thread = threadIdx.x - kWarpgroup;
  const int warp = uniform(thread / 32);
  const int lane = threadIdx.x % 32;
};

}  // namespace scalebench::kernels::hopper::conv1x1
