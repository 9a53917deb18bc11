#include <algorithm>

#include "kernels/conv/hopper/conv1x1.hpp"
#include "kernels/conv/hopper/tile_prologue.cuh"

// The wgrad of a 1x1 convolution, dw += dy^T . x, as a warp-specialised split-K GEMM.
//
// A block owns 128 x Columns entries of dw, over every n-th group of 64 pixels. So the blocks sweep
// both operands together, and share them in the L2 cache. A consumer warp owns 16 rows of the
// block's entries, and adds them to dw with atomics.
//
// With a prologue, each consumer warpgroup first turns its own box of g into dy. The blocks that
// share those filters take turns to store it.
namespace scalebench::kernels {
namespace {

using namespace hopper;

constexpr int kBox = 64;  // pixels and channels of one copy
constexpr int kBoxBytes = kBox * kRowBytes;
constexpr int kTileRows = 2 * kBox;

// A slot holds two boxes of dy, then those of x, and for a prologue two of the norm's input.
template <int Columns, bool Prologue>
struct Shared {
  static constexpr int kFactorBoxes = (kTileRows + Columns) / kBox;
  static constexpr int kBoxes = kFactorBoxes + (Prologue ? 2 : 0);
  static constexpr int kSlots = (Prologue ? 28 : 24) / kBoxes;

  char slots[kSlots][kBoxes][kBoxBytes];
  alignas(16) float terms[kTermsOf<NormalizeGradient> * kTileRows];
  Ring<kSlots> ring;
};

struct Product {
  float* entries;
  int rows, columns;
  int pixel_groups;
  bool backwards;
};

template <class T, int Columns, bool Prologue>
__global__ void __launch_bounds__(kBlockThreads, 1)
    wgrad_gemm_kernel(const __grid_constant__ CUtensorMap dy, const __grid_constant__ CUtensorMap x,
                      const __grid_constant__ CUtensorMap norm_x, Product product,
                      const __grid_constant__ NormalizeGradient prologue) {
  extern __shared__ __align__(1024) char memory[];
  using Memory = Shared<Columns, Prologue>;
  Memory& shared = *reinterpret_cast<Memory*>(memory);
  const int across = product.columns / Columns;
  const int tiles = divide_up(product.rows, kTileRows) * across;
  const int top = blockIdx.x % tiles / across * kTileRows;
  const int left = blockIdx.x % across * Columns;
  const int first_group = blockIdx.x / tiles;
  const int group_step = gridDim.x / tiles;
  const auto pixel_of = [&](int group) {
    return (product.backwards ? product.pixel_groups - 1 - group : group) * kBox;
  };
  Cursor<Memory::kSlots> at;
  shared.ring.initialize();
  griddep_wait();

  if (is_producer()) {
    become_producer();
    if (threadIdx.x != 0) return;
    for (int group = first_group; group < product.pixel_groups; group += group_step) {
      const int pixel = pixel_of(group);
      Mbarrier& full = shared.ring.claim(at);
      ptx::mbarrier_arrive_expect_tx(full, Memory::kBoxes * kBoxBytes);
#pragma unroll
      for (int box = 0; box < Memory::kBoxes; ++box) {
        char* to = shared.slots[at.slot][box];
        if (box < 2) {
          load_tile(to, dy, top + box * kBox, pixel, full);
        } else if (box < Memory::kFactorBoxes) {
          load_tile(to, x, left + (box - 2) * kBox, pixel, full);
        } else {
          load_tile(to, norm_x, top + (box - Memory::kFactorBoxes) * kBox, pixel, full);
        }
      }
      at.advance();
    }
    return;
  }

  become_consumer();
  constexpr int kWgmmaColumns = std::min(Columns, 128);
  const int warp = uniform((threadIdx.x - kWarpgroup) / 32);
  float sums[Columns / 2];
  Cursor<Memory::kSlots> used;
  WarpGradient<T, /*Stored=*/true> gradient;
  const auto fetch = [&](int group) {
    gradient.fetch(prologue, pixel_of(group) + warp % 4 * 16, top + warp / 4 * kBox);
  };
  if constexpr (Prologue) {
    fetch(first_group);
    make_terms<T>(prologue, shared.terms, kTileRows, top, first_group == 0 && left == 0,
                  threadIdx.x - kWarpgroup, 2 * kWarpgroup);
    sync_consumers();
  }
  int keeper = 0;  // the `left` of the block that stores this group's dy
  for (int group = first_group; group < product.pixel_groups; group += group_step) {
    shared.ring.await(at);
    auto& boxes = shared.slots[at.slot];
    at.advance();
    if constexpr (Prologue) {
      const int own = warp % 4 * 16 * kRowBytes;
      gradient.form(prologue, shared.terms + warp / 4 * kBox, kTileRows, boxes[warp / 4] + own,
                    boxes[Memory::kFactorBoxes + warp / 4] + own, keeper == left);
      keeper = keeper + Columns < product.columns ? keeper + Columns : 0;
      ptx::fence_proxy_async();
      sync_warpgroup(warp / 4);
      if (group + group_step < product.pixel_groups) fetch(group + group_step);
    }
    ptx::wgmma_fence();
#pragma unroll
    for (int byte = 0; byte < kBoxBytes; byte += 16 * kRowBytes) {
#pragma unroll
      for (int i = 0; i < Columns / kWgmmaColumns; ++i) {
        ptx::wgmma_ss<T, kWgmmaColumns, Transposed::both>(
            sums + 64 * i, swizzled_descriptor(boxes[warp / 4] + byte, kBoxBytes),
            swizzled_descriptor(boxes[2 + 2 * i] + byte, kBoxBytes),
            group > first_group || byte > 0);
      }
    }
    ptx::wgmma_commit_group();
    // A prologue's ring is short, so each slot is given back as soon as it can be.
    ptx::wgmma_wait_group<Prologue ? 0 : 1>();
    if (Prologue || group > first_group) shared.ring.release(used);
  }
  ptx::wgmma_wait_group<0>();
  ptx::fence_operand(sums);

  const int row = top + warp * 16;
  if (row >= product.rows) return;
  add_to_matrix(product.entries + row * product.columns + left, product.columns, sums);
}

}  // namespace

bool fits_wgrad_gemm(const View& dy, const View& x, int tile_columns) {
  return is_16_bit(x.type) && is_tiled_matrix(dy) && is_tiled_matrix(x) && x.c % tile_columns == 0;
}

void add_wgrad_gemm(const NormalizeGradient& prologue, const View& dy, const View& x, float* dw,
                    int tile_columns, const Queue& queue) {
  const Product product{dw, dy.c, x.c, divide_up(x.pixels(), kBox), queue.last_image_first};
  const int tiles = divide_up(dy.c, kTileRows) * (x.c / tile_columns);
  // If a block had fewer groups, more blocks would cost more in atomics than they save.
  constexpr int kFewestGroups = 8;
  const int parts =
      std::clamp(queue.multiprocessors / tiles, 1, divide_up(product.pixel_groups, kFewestGroups));
  with_16_bit_type(x.type, [&](auto value) {
    with_tile_columns(tile_columns, [&](auto width) {
      using T = decltype(value);
      constexpr int kColumns = decltype(width)::value;
      const auto run = [&](auto* kernel, int shared_bytes, const View& first) {
        launch(kernel, {parts * tiles, kBlockThreads, shared_bytes}, queue,
               tile_map(first, kBox, true), tile_map(x, kBox, true),
               tile_map(prologue.first.x, kBox, false), product, prologue);
      };
      if (prologue.g) {
        run(wgrad_gemm_kernel<T, kColumns, true>, sizeof(Shared<kColumns, true>), prologue.g);
      } else {
        run(wgrad_gemm_kernel<T, kColumns, false>, sizeof(Shared<kColumns, false>), dy);
      }
    });
  });
}

}  // namespace scalebench::kernels
