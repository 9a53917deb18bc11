#include <algorithm>

#include "kernels/conv/hopper/tf32_wgrad.cuh"

// The TF32 wgrad of a 3 x 3 convolution, as a persistent kernel. It adds to dw with atomics.
//
// A block owns 64 filters x 64 channels of dw, over every n-th strip. A strip is 7 columns of 8
// images, and passes through the ring one row at a time. The 8 pixels of one wgmma are the same
// position in the 8 images, so any tap is only another address.
//
// Each of the three consumer warpgroups owns one row of the window, and a warp owns 16 channels of
// that. The row's three taps are one right factor: three adjacent positions of dy.
namespace scalebench::kernels {
namespace {

using namespace hopper;
using namespace tf32_wgrad;

constexpr int kSide = 64;    // filters, and channels
constexpr int kColumns = 7;  // which divides the widths of the ImageNet models
constexpr int kWarps = 3 * 4;

struct Slot {
  static constexpr int kSlots = 7;

  XBlock x[kSide / kBoxChannels][kColumns];
  DyBlock<kSide> dy[kColumns + 2];
};

struct SlotWithNorm : Slot {
  static constexpr int kSlots = 4;

  DyBlock<kSide> norm_x[kColumns + 2];
};

template <class S>
using Shared = TransposingRing<S, S::kSlots>;

struct Arguments {
  CUtensorMap x, dy, norm_x;  // the axes are channels, images, columns and rows
  View dw;
  int height, tiles;
  int strips, strips_across, strips_down, strip_rows;
  bool backwards;
  NormalizeGradient prologue;
};

// Calls use(place, own) for each row of this block's strips. A strip that begins inside the image
// first gets the row above it, which is not its own.
template <class Use>
__device__ void for_rows(const Arguments& a, Use use) {
  for (int i = blockIdx.x / a.tiles; i < a.strips; i += gridDim.x / a.tiles) {
    const int strip = a.backwards ? a.strips - 1 - i : i;
    const int column = strip % a.strips_across * kColumns;
    const int top = strip / a.strips_across % a.strips_down * a.strip_rows;
    const int image = strip / a.strips_across / a.strips_down * kBlockPixels;
#pragma unroll 1
    for (int row = max(top - 1, 0); row < min(top + a.strip_rows, a.height); ++row) {
      use(Place{image, row, column}, row >= top);
    }
  }
}

template <class S>
__device__ void produce(const Arguments& a, Shared<S>& shared, int first_filter,
                        int first_channel) {
  Cursor<S::kSlots> at;
  for_rows(a, [&](Place place, bool /*own*/) {
    S& slot = shared.slots[at.slot];
    Mbarrier& full = shared.ring.claim(at);
    ptx::mbarrier_arrive_expect_tx(full, sizeof slot);
    ptx::tma_load_4d(ptx::cvta_shared(slot.dy), a.dy, first_filter, place.image, place.column - 1,
                     place.row, full);
    if constexpr (std::is_same_v<S, SlotWithNorm>) {
      ptx::tma_load_4d(ptx::cvta_shared(slot.norm_x), a.norm_x, first_filter, place.image,
                       place.column - 1, place.row, full);
    }
#pragma unroll
    for (int box = 0; box < kSide / kBoxChannels; ++box) {
      ptx::tma_load_4d(ptx::cvta_shared(slot.x[box]), a.x, first_channel + box * kBoxChannels,
                       place.image, place.column, place.row, full);
    }
    at.advance();
  });
}

// A strip stores its own rows and columns of dy. The blocks that share the filters take turns.
__device__ void form_gradients(const Arguments& a, Shared<SlotWithNorm>& shared, int first_filter,
                               int first_channel) {
  const View& g = a.prologue.g;
  shared.take_filters(a.prologue, first_filter, blockIdx.x < a.tiles && first_channel == 0);
  Cursor<SlotWithNorm::kSlots> at;
  int keeper = 0;
  for_rows(a, [&](Place place, bool own) {
    shared.form(a.prologue, at, g.c - first_filter, [&](int block) {
      const unsigned column = place.column - 1 + block;
      return BlockPlace{
          ((place.image * g.h + place.row) * g.w + static_cast<int>(column)) * g.c + first_filter,
          g.h * g.w * g.c, column < g.w ? g.n - place.image : 0,
          own && keeper == first_channel && block > 0 && block <= kColumns};
    });
    keeper = keeper + kSide < a.dw.c ? keeper + kSide : 0;
  });
}

template <class S>
__device__ void consume(const Arguments& a, Shared<S>& shared, int first_filter,
                        int first_channel) {
  const int window_row = uniform(threadIdx.x / kWarpgroup - 1);
  const int warp = uniform(threadIdx.x / 32 % 4);
  float sums[3 * kSide / 2] = {};
  Cursor<S::kSlots> at, used;
  bool holds_above = false;
  for_rows(a, [&](Place place, bool own) {
    const Slot& above = shared.slots[used.slot];
    const Slot& slot = shared.take(at);
    if (own && (place.row > 0 || window_row == 1)) {
      const XBlock* x = (window_row == 0 ? above : slot).x[warp / 2];
      const std::uint64_t dy = (window_row == 2 ? above : slot).dy[0].descriptor();
      unsigned factors[kColumns][4];
#pragma unroll
      for (int i = 0; i < kColumns; ++i) x[i].load(factors[i], warp % 2);
      ptx::fence_operand(sums);
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        ptx::wgmma_rs<float, false, 3 * kSide>(sums, factors[i],
                                               dy + i * sizeof(DyBlock<kSide>) / 16);
      }
      ptx::wgmma_commit_group();
      ptx::wgmma_wait_group<0>();
      ptx::fence_operand(sums);
    }
    if (holds_above) shared.ring.release(used);
    holds_above = true;
  });
  // The leftmost position of dy has x under its rightmost tap.
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    add_to_dw<kSide>(a.dw, sums + i * kSide / 2, first_filter, 3 * window_row + 2 - i,
                     first_channel + warp * kWarpChannels);
  }
}

template <class S>
__global__ void __launch_bounds__(4 * kWarpgroup, 1)
    tf32_halo_wgrad_kernel(const __grid_constant__ Arguments a) {
  extern __shared__ __align__(1024) char memory[];
  auto& shared = *reinterpret_cast<Shared<S>*>(memory);
  const int across = divide_up(a.dw.c, kSide);
  const int first_filter = blockIdx.x % a.tiles / across * kSide;
  const int first_channel = blockIdx.x % across * kSide;
  shared.initialize(kWarps);
  griddep_wait();
  if (is_producer()) {
    ptx::setmaxnreg_dec<56>();
    if (threadIdx.x == 0) produce<S>(a, shared, first_filter, first_channel);
    if (threadIdx.x < 32) return;
    if constexpr (std::is_same_v<S, SlotWithNorm>) {
      form_gradients(a, shared, first_filter, first_channel);
    } else {
      Cursor<S::kSlots> at;
      for_rows(a, [&](Place /*place*/, bool /*own*/) { shared.transpose(at); });
    }
  } else {
    ptx::setmaxnreg_inc<152>();
    consume<S>(a, shared, first_filter, first_channel);
  }
}

// Lower strips share the work out more evenly, but each has one more row to load.
int best_strip_rows(int height, int whole_strips, int parts) {
  const auto time = [&](int rows) {
    return divide_up(whole_strips * divide_up(height, rows), parts) * (rows + 1LL);
  };
  int best = height;
  for (int rows = height - 1; rows > 0; --rows) {
    if (time(rows) < time(best)) best = rows;
  }
  return best;
}

CUtensorMap strip_map(const View& view, CUtensorMapDataType type, int channels, int columns,
                      CUtensorMapSwizzle swizzle) {
  if (!view) return {};
  const int strides[] = {view.h * view.w * view.c, view.c, view.w * view.c};
  return box_map(view.data, type, {view.c, view.n, view.w, view.h},
                 {channels, kBlockPixels, columns, 1}, swizzle, strides);
}

}  // namespace

bool fits_tf32_halo_wgrad(const ConvOperands& c) {
  return fits_tf32_wgrad_gemm(c) && is_plain_3x3(c.window);
}

void add_tf32_halo_wgrad(const NormalizeGradient& prologue, const ConvOperands& c,
                         const Queue& queue) {
  const int tiles = divide_up(c.x.c, kSide) * divide_up(c.y.c, kSide);
  const int parts = std::max(queue.multiprocessors / tiles, 1);
  const int across = divide_up(c.x.w, kColumns);
  const int whole_strips = divide_up(c.x.n, kBlockPixels) * across;
  const int rows = best_strip_rows(c.x.h, whole_strips, parts);
  const int down = divide_up(c.x.h, rows);
  const int strips = whole_strips * down;
  const auto dy_map = [&](const View& view) {
    return strip_map(view, dy_type(prologue), kSide, kColumns + 2, CU_TENSOR_MAP_SWIZZLE_NONE);
  };
  const int bytes = prologue.g ? sizeof(Shared<SlotWithNorm>) : sizeof(Shared<Slot>);
  launch(prologue.g ? tf32_halo_wgrad_kernel<SlotWithNorm> : tf32_halo_wgrad_kernel<Slot>,
         {tiles * std::min(parts, strips), 4 * kWarpgroup, bytes}, queue,
         Arguments{strip_map(c.x, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, kBoxChannels, kColumns,
                             CU_TENSOR_MAP_SWIZZLE_128B),
                   dy_map(prologue.g ? prologue.g : c.y), dy_map(prologue.first.x), c.weights,
                   c.x.h, tiles, strips, across, down, rows, queue.last_image_first, prologue});
}

}  // namespace scalebench::kernels
