#include <algorithm>

#include "kernels/common/pack.cuh"
#include "kernels/conv/hopper/tf32_wgrad.cuh"

// The TF32 wgrad of any window, as a warp-specialised split-K GEMM. It adds to dw with atomics.
//
// A block owns 128 filters x 8 boxes of dw, over every n-th step. A box is 32 channels of one tap,
// and belongs to one consumer warp. A step is one position in 32 images, so a tap or a stride only
// moves the box that is copied. For a 1x1 GEMM, every pixel counts as an image.
namespace scalebench::kernels {
namespace {

using namespace hopper;
using namespace tf32_wgrad;

constexpr int kFilters = 128;
constexpr int kStepBlocks = 4;
constexpr int kStepImages = kStepBlocks * kBlockPixels;

struct Slot {
  static constexpr int kSlots = 4;

  XBlock x[kConsumerWarps][kStepBlocks];
  DyBlock<kFilters> dy[kStepBlocks];
};

struct SlotWithNorm : Slot {
  static constexpr int kSlots = 3;

  DyBlock<kFilters> norm_x[kStepBlocks];
};

template <class S>
using Shared = TransposingRing<S, S::kSlots>;

struct Arguments {
  CUtensorMap x, dy, norm_x;
  Window window;
  View dw;
  Divisor width, height;  // of dy
  int tiles, steps;
  bool backwards;
  NormalizeGradient prologue;
  int images;
};

// Calls use(place in dy) for each of this block's steps.
template <class Use>
__device__ void for_steps(const Arguments& a, Use use) {
  for (int i = blockIdx.x / a.tiles; i < a.steps; i += gridDim.x / a.tiles) {
    const int step = a.backwards ? a.steps - 1 - i : i;
    const int line = a.width.divide(step);
    const int images = a.height.divide(line);
    use(Place{images * kStepImages, line - images * a.height.value, step - line * a.width.value});
  }
}

struct Box {
  __device__ Box(const View& dw, int index)
      : tap(index / divide_up(dw.c, kBoxChannels)),
        channel(index % divide_up(dw.c, kBoxChannels) * kBoxChannels) {
    if (tap >= dw.h * dw.w) channel = dw.c;  // which reads as zeros
  }

  int tap, channel;
};

// Lanes 0 to 7 copy the boxes of x, lane 8 copies dy, and lane 9 the norm's input.
template <class S>
__device__ void produce(const Arguments& a, Shared<S>& shared, int first_box, int first_filter) {
  const int lane = threadIdx.x;
  const Box box(a.dw, first_box + lane);
  const int down = box.tap / a.window.width - a.window.pad_height;
  const int right = box.tap % a.window.width - a.window.pad_width;
  Cursor<S::kSlots> at;
  for_steps(a, [&](Place in_dy) {
    const Place in_x{in_dy.image, in_dy.row * a.window.stride + down,
                     in_dy.column * a.window.stride + right};
    S& slot = shared.slots[at.slot];
    Mbarrier& full = shared.ring.claim(at);
    if (lane == 0) ptx::mbarrier_arrive_expect_tx(full, sizeof slot);
    __syncwarp();
    if (lane < kConsumerWarps) {
      load_box(ptx::cvta_shared(slot.x[lane]), a.x, in_x, full, box.channel);
    } else if (lane == kConsumerWarps) {
      load_box(ptx::cvta_shared(slot.dy), a.dy, in_dy, full, first_filter);
    } else if constexpr (std::is_same_v<S, SlotWithNorm>) {
      if (lane == kConsumerWarps + 1) {
        load_box(ptx::cvta_shared(slot.norm_x), a.norm_x, in_dy, full, first_filter);
      }
    }
    __syncwarp();
    at.advance();
  });
}

// The blocks that share the filters take turns to store dy.
__device__ void form_gradients(const Arguments& a, Shared<SlotWithNorm>& shared, int first_box,
                               int first_filter) {
  const int filters = a.dw.n;
  const int sharers = a.tiles / divide_up(filters, kFilters);
  const int pitch = a.height.value * a.width.value * filters;
  shared.take_filters(a.prologue, first_filter, blockIdx.x < a.tiles && first_box == 0);
  Cursor<SlotWithNorm::kSlots> at;
  int turn = first_box / kConsumerWarps;
  for_steps(a, [&](Place place) {
    shared.form(a.prologue, at, filters - first_filter, [&](int block) {
      const int image = place.image + block * kBlockPixels;
      return BlockPlace{
          image * pitch + (place.row * a.width.value + place.column) * filters + first_filter,
          pitch, a.images - image, turn == 0};
    });
    turn = turn + 1 < sharers ? turn + 1 : 0;
  });
}

template <class S>
__device__ void consume(const Arguments& a, Shared<S>& shared, int steps, int first_box,
                        int first_filter) {
  const int warp = uniform((threadIdx.x - kWarpgroup) / 32);
  float sums[2][kFilters / 2] = {};
#pragma unroll
  for (auto& half : sums) ptx::fence_operand(half);
  Cursor<S::kSlots> at, used;
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    const Slot& slot = shared.take(at);
    // One group's factors are loaded while the other group's products run.
#pragma unroll
    for (int first = 0; first < kStepBlocks; first += 2) {
      unsigned x[4][4];
#pragma unroll
      for (int i = 0; i < 4; ++i) slot.x[warp][first + i / 2].load(x[i], i % 2);
      ptx::wgmma_fence();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        ptx::wgmma_rs<float, false, kFilters>(sums[i % 2], x[i],
                                              slot.dy[first + i / 2].descriptor());
      }
      ptx::wgmma_commit_group();
      ptx::wgmma_wait_group<1>();
      if (first == 0 && step > 0) shared.ring.release(used);
    }
  }
  ptx::wgmma_wait_group<0>();
  const Box box(a.dw, first_box + warp);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    ptx::fence_operand(sums[half]);
    add_to_dw<kFilters>(a.dw, sums[half], first_filter, box.tap,
                        box.channel + half * kWarpChannels);
  }
}

template <class S>
__global__ void __launch_bounds__(kBlockThreads, 1)
    tf32_wgrad_gemm_kernel(const __grid_constant__ Arguments a) {
  extern __shared__ __align__(1024) char memory[];
  auto& shared = *reinterpret_cast<Shared<S>*>(memory);
  const int across = divide_up(a.dw.n, kFilters);
  const int first_box = blockIdx.x % a.tiles / across * kConsumerWarps;
  const int first_filter = blockIdx.x % across * kFilters;
  const int parts = gridDim.x / a.tiles;
  const int steps = divide_up(a.steps - static_cast<int>(blockIdx.x) / a.tiles, parts);
  shared.initialize(kConsumerWarps);
  griddep_wait();
  if (is_producer()) {
    become_producer</*WithHelpers=*/true>();
    if (threadIdx.x < 32) return produce<S>(a, shared, first_box, first_filter);
    if constexpr (std::is_same_v<S, SlotWithNorm>) {
      form_gradients(a, shared, first_box, first_filter);
    } else {
      Cursor<S::kSlots> at;
      for (int step = 0; step < steps; ++step) shared.transpose(at);
    }
  } else {
    become_consumer</*WithHelpers=*/true>();
    consume<S>(a, shared, steps, first_box, first_filter);
  }
}

// Into how many parts the steps are split. More parts fill the last wave of blocks better, but each
// block's start and atomics take about as long as a dozen steps.
int best_parts(int tiles, int steps, int multiprocessors) {
  const auto time = [&](int parts) {
    return divide_up(tiles * parts, multiprocessors) * (divide_up(steps, parts) + 12LL);
  };
  int best = 1;
  for (int parts = 2; parts <= std::min(steps, multiprocessors); ++parts) {
    if (time(parts) < time(best)) best = parts;
  }
  return best;
}

}  // namespace

bool fits_tf32_wgrad_gemm(const ConvOperands& c) {
  const auto fits = [](const View& view) {
    return view.type == Type::f32 && view.channels_last && view.c == view.stored_channels &&
           view.c >= kBoxChannels && view.c % 4 == 0;
  };
  return fits(c.x) && fits(c.y);
}

void add_tf32_wgrad_gemm(const NormalizeGradient& prologue, const ConvOperands& c,
                         const Queue& queue) {
  View x = c.x;
  View dy = c.y;
  if (c.window.height * c.window.width * c.window.stride == 1 && x.pixels() == dy.pixels()) {
    x.n = dy.n = x.pixels();
    x.h = x.w = dy.h = dy.w = 1;
  }
  const auto dy_map = [&](const View& view) {
    if (!view) return CUtensorMap{};
    return box_map(view.data, dy_type(prologue), {dy.c, dy.w, dy.h, dy.n},
                   {kFilters, 1, 1, kStepImages}, CU_TENSOR_MAP_SWIZZLE_NONE);
  };
  const int boxes = c.window.height * c.window.width * divide_up(x.c, kBoxChannels);
  const int tiles = divide_up(boxes, kConsumerWarps) * divide_up(dy.c, kFilters);
  const int steps = divide_up(dy.n, kStepImages) * dy.h * dy.w;
  const int bytes = prologue.g ? sizeof(Shared<SlotWithNorm>) : sizeof(Shared<Slot>);
  launch(prologue.g ? tf32_wgrad_gemm_kernel<SlotWithNorm> : tf32_wgrad_gemm_kernel<Slot>,
         {tiles * best_parts(tiles, steps, queue.multiprocessors), kBlockThreads, bytes}, queue,
         Arguments{box_map(x.data, CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, {x.c, x.w, x.h, x.n},
                           {kBoxChannels, 1, 1, kStepImages}, CU_TENSOR_MAP_SWIZZLE_128B),
                   dy_map(prologue.g ? prologue.g : dy), dy_map(prologue.first.x), c.window,
                   c.weights, Divisor(dy.w), Divisor(dy.h), tiles, steps, queue.last_image_first,
                   prologue, dy.n});
}

}  // namespace scalebench::kernels
