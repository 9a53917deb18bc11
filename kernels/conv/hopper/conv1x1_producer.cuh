#pragma once

#include "kernels/conv/hopper/conv1x1_tiles.cuh"

// The producer of the fused 1x1 convolutions. Each block takes its next row of tiles from an atomic
// counter, so an SM that starts late, or that NCCL holds, costs only its share. The producer loads
// the factors and the epilogue's operands into one ring, in the order of their use.
namespace scalebench::kernels::hopper::conv1x1 {

// Calls use(x, weights, k) for each step in depth, in the order of the main loop.
template <class S, class Use>
__device__ void for_steps(const Maps& maps, const FusedConv1x1& a, Use use) {
  for (int k = 0; k < a.extra_x.c; k += S::kChunk) use(maps.extra_x, maps.extra_weights, k);
  for (int k = 0; k < a.x.c; k += S::kChunk) use(maps.x, maps.weights, k);
}

template <class S>
__device__ void hold_weights(const Maps& maps, const FusedConv1x1& a, Shared& shared, int left) {
  int slot = kSlots - maps.held_slots;
  ptx::mbarrier_arrive_expect_tx(shared.weights_arrived,
                                 maps.held_slots * S::kWgmmaColumns * kRowBytes);
  for_steps<S>(maps, a, [&](const CUtensorMap&, const CUtensorMap& weights, int k) {
    for (int i = 0; i < S::kWeightSlots; ++i) {
      load_tile(shared.slots[slot++], weights, k, left + i * kTileRows, shared.weights_arrived);
    }
  });
}

template <class S>
class Producer {
 public:
  __device__ Producer(const Maps& maps, const FusedConv1x1& a, Shared& shared)
      : maps_(maps), a_(a), shared_(shared), at_(S::first_slot(maps)) {}

  __device__ void fill(const CUtensorMap& map, int column, int row, int rows = kTileRows) {
    Mbarrier& full = shared_.ring.claim(at_);
    shared_.top_row[at_.slot] = top_;
    ptx::mbarrier_arrive_expect_tx(full, rows * kRowBytes);
    load_tile(shared_.slots[at_.slot], map, column, row, full);
    at_.advance();
  }

  // fill_factors(top, left) loads what comes before a tile's epilogue.
  template <class FillFactors>
  __device__ void run(int first_left, unsigned* counter, bool backwards, FillFactors fill_factors) {
    const int tiles = divide_up(a_.y.pixels(), kTileRows);
    const int across = a_.y.c / S::block_columns(a_);
    if (maps_.held_slots > 0) hold_weights<S>(maps_, a_, shared_, first_left);
    for (int tile = blockIdx.x / across; tile < tiles;) {
      top_ = (backwards ? tiles - 1 - tile : tile) * kTileRows;
      // There is one increment for each tile, so the last one wraps the counter back to zero.
      const unsigned ticket = atomicInc(counter, tiles - 1);
      for (int left = 0; left < S::block_columns(a_); left += S::kColumns) {
        fill_factors(top_, first_left + left);
        fill_epilogue(first_left + left);
      }
      tile = gridDim.x / across + ticket;
    }
    Mbarrier& full = shared_.ring.claim(at_);
    shared_.top_row[at_.slot] = kNoTile;
    ptx::mbarrier_arrive(full);
  }

 private:
  __device__ void fill_epilogue(int left) {
    const int addend_top = maps_.addend_rows.first_of(top_);
    for (int column = left; column < left + S::kColumns; column += S::kChunk) {
      if (a_.addend) fill(maps_.addend, column, addend_top, maps_.addend_rows.per_tile);
      if (a_.gradient_sums.x) fill(maps_.norm_x, column, top_);
      if (S::kNextChannels > 0) fill(maps_.second_factor, column, 0, S::kNextChannels);
    }
    for (int k = 0; k < S::kWgradChannels; k += S::kChunk) fill(maps_.second_factor, k, top_);
  }

  const Maps& maps_;
  const FusedConv1x1& a_;
  Shared& shared_;
  Cursor<kSlots> at_;
  int top_ = 0;
};

// By the whole block, before it waits for the kernel before it.
__device__ inline void start_block(const Maps& maps, Shared& shared) {
  if (threadIdx.x == 32) {
    ptx::prefetch_tensormap(maps.x);
    ptx::prefetch_tensormap(maps.weights);
    ptx::prefetch_tensormap(maps.y);
  }
  if (threadIdx.x == 0) ptx::mbarrier_init(shared.weights_arrived, 1);
  shared.ring.initialize();
}

inline int weight_slots(const FusedConv1x1& a, int columns) {
  const int row_bytes = (a.x.c + a.extra_x.c) * (a.x.type == Type::f32 ? 4 : 2);
  return row_bytes / kRowBytes * divide_up(columns, kTileRows);
}

template <class S>
Maps maps_of(const FusedConv1x1& a, bool held) {
  const AddendRows addend_rows(a);
  return {tile_map(a.x, kTileRows, true),
          tile_map(a.weights, S::kWgmmaColumns, true),
          tile_map(a.extra_x, kTileRows, true),
          tile_map(a.extra_weights, S::kWgmmaColumns, true),
          tile_map(a.addend, addend_rows.per_tile, false),
          tile_map(a.gradient_sums.x, kTileRows, false),
          tile_map(a.y, kWarpRows, false),
          S::kNextChannels > 0 ? tile_map(a.next_weights, S::kNextChannels, true)
                               : tile_map(a.wgrad_x, kTileRows, true),
          tile_map(a.next_y, kWarpRows, false),
          addend_rows,
          held ? weight_slots(a, S::kColumns) : 0};
}

template <class S>
Grid grid_of(const FusedConv1x1& a, const Queue& queue) {
  const int across = a.y.c / S::block_columns(a);
  const int down =
      std::clamp(queue.multiprocessors / across, 1, divide_up(a.y.pixels(), kTileRows));
  return {down * across, kBlockThreads, sizeof(Shared)};
}

}  // namespace scalebench::kernels::hopper::conv1x1
