#include <algorithm>

#include "kernels/conv/hopper/conv1x1_consumer.cuh"
#include "kernels/conv/hopper/conv1x1_producer.cuh"

// FusedConv1x1 as a persistent, warp-specialised GEMM. It overwrites y, the mask and next_y, and
// adds to the sums and the wgrad.
//
//             64, 128 or 256 columns (filters)
//            +------------------------+
//   128 rows | warp 0: 16 rows        |    A block owns one column of tiles. With a back-to-back
//   (pixels) | ...                    |    GEMM it owns whole rows of tiles instead.
//            | warp 7: 16 rows        |
//            +------------------------+
namespace scalebench::kernels {
namespace {

using namespace hopper;
using namespace conv1x1;

// A wider tile would leave too few registers for a second GEMM's accumulators.
constexpr int kSecondGemmColumns = 128;

template <class S>
__device__ void produce(const Maps& maps, const FusedConv1x1& a, Shared& shared, int first_left,
                        unsigned* counter, bool backwards) {
  Producer<S> producer(maps, a, shared);
  producer.run(first_left, counter, backwards, [&](int top, int left) {
    for_steps<S>(maps, a, [&](const CUtensorMap& x, const CUtensorMap& weights, int k) {
      producer.fill(x, k, top);
      for (int i = 0; i < S::kWeightSlots && maps.held_slots == 0; ++i) {
        producer.fill(weights, k, left + i * kTileRows, S::kWgmmaColumns);
      }
    });
  });
}

template <class S>
__global__ void __launch_bounds__(kBlockThreads, 1)
    fused_conv1x1_kernel(const __grid_constant__ Maps maps, const __grid_constant__ FusedConv1x1 a,
                         unsigned* counters, bool backwards) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int column = S::kNextChannels > 0 ? 0 : blockIdx.x % (a.y.c / S::kColumns);
  start_block(maps, shared);
  griddep_wait();
  if (is_producer()) {
    become_producer();
    if (threadIdx.x != 0) return;
    produce<S>(maps, a, shared, column * S::kColumns, counters + column, backwards);
  } else {
    become_consumer();
    Feed feed{shared, S::first_slot(maps)};
    TileEpilogue<S> epilogue(maps, a, feed, column * S::kColumns);
    Consumer<S>(maps, a, feed, epilogue, column * S::kColumns).run();
  }
}

template <class S>
void run(const FusedConv1x1& a, bool held, unsigned* tile_counters, const Queue& queue) {
  launch(fused_conv1x1_kernel<S>, grid_of<S>(a, queue), queue, maps_of<S>(a, held), a,
         tile_counters, queue.last_image_first);
}

bool fits_second_gemm(const FusedConv1x1& a) {
  constexpr int kMostColumns = 2048;  // one slot holds the terms of a whole row
  const bool next = a.next_y.c == 64 || a.next_y.c == 128;
  const bool wgrad = a.wgrad_x.c == 64 || a.wgrad_x.c == 128 || a.wgrad_x.c == 256;
  return is_16_bit(a.x.type) && a.y.c <= kMostColumns && a.gradient_sums.x.c == 0 &&
         ((next && a.wgrad_x.c == 0) || (wgrad && a.next_y.c == 0));
}

bool fits(const FusedConv1x1& a) {
  for (const View& view : {a.x, a.extra_x, a.addend, a.y, a.gradient_sums.x, a.next_y, a.wgrad_x}) {
    if (view.c > 0 && (!is_tiled_matrix(view) || view.type != a.x.type)) return false;
  }
  return (is_16_bit(a.x.type) || a.x.type == Type::f32) &&
         (a.next_y.c + a.wgrad_x.c == 0 || fits_second_gemm(a));
}

}  // namespace

std::vector<Conv1x1Tiling> conv1x1_tilings(const FusedConv1x1& a) {
  if (!fits(a)) return {};
  constexpr int kMostHeldSlots = kSlots - 4;
  const bool has_second_gemm = a.next_y.c + a.wgrad_x.c > 0;
  std::vector<Conv1x1Tiling> tilings;
  for (auto columns = kTileColumns.rbegin(); columns != kTileColumns.rend(); ++columns) {
    if (a.y.c % *columns != 0 || a.y.c / *columns > kTileCounters ||
        (has_second_gemm && *columns != kSecondGemmColumns)) {
      continue;
    }
    tilings.push_back({*columns});
    // A wide wgrad GEMM needs an even number of slots in the ring, and in each tile.
    const int held_slots = weight_slots(a, *columns);
    if (a.next_y.c == 0 && held_slots <= kMostHeldSlots &&
        (a.wgrad_x.c <= 64 || held_slots % 2 == 0)) {
      tilings.push_back({*columns, true});
    }
  }
  return tilings;
}

void fused_conv1x1(const FusedConv1x1& a, Conv1x1Tiling tiling, unsigned* tile_counters,
                   const Queue& queue) {
  const auto run_as = [&](auto shape) {
    run<decltype(shape)>(a, tiling.held, tile_counters, queue);
  };
  const int second_channels = a.next_y.c + a.wgrad_x.c;
  with_storage_type(a.x.type, [&](auto value) {
    using T = decltype(value);
    with_tile_columns(second_channels > 0 ? second_channels : tiling.columns, [&](auto width) {
      constexpr int kWidth = decltype(width)::value;
      if (second_channels == 0) return run_as(Shape<T, kWidth>{});
      if constexpr (sizeof(T) == 2) {
        if (a.wgrad_x) return run_as(Shape<T, kSecondGemmColumns, 0, kWidth>{});
        if constexpr (kWidth <= kTileRows) return run_as(Shape<T, kSecondGemmColumns, kWidth>{});
      }
      throw std::logic_error("the fused 1x1 convolution has no such second GEMM");
    });
  });
}

}  // namespace scalebench::kernels
