#include "kernels/conv/hopper/halo_tiles.cuh"

// The wgrad of a 3 x 3 halo convolution, as a persistent kernel. It adds to dw with atomics.
//
// A block owns 64 filters x 64 channels of dw, over every n-th tile. Each of its three consumer
// warpgroups owns one row of the window, and a warp owns 16 filters of that. The row's three taps
// are one wgmma operand, whose parts lie one pixel apart. One more warp is the producer. With a
// prologue, three helper warps turn each tile of g into dy. The blocks that share those filters
// take turns to store it.
namespace scalebench::kernels {
namespace {

using namespace hopper;
using namespace halo;

constexpr int kWarps = 3 * 4;
constexpr int kRowValues = 3 * kFilters;

struct Arguments {
  CUtensorMap x, dy, norm_x;  // with a prologue, `dy` holds its g
  Tiles tiles;
  View dw;
  View output;  // packed
  NormalizeGradient prologue;
};

template <class S, bool Prologue>
struct Shared {
  static constexpr int kSlots = Prologue ? 4 : 5;
  static constexpr int kThreads = 32 * (kWarps + 1) + (Prologue ? kHelperThreads : 0);

  struct alignas(1024) {
    char dy[Prologue ? 2 : 1][S::kPixels * kRowBytes], x[S::kInputBytes];
  } slots[kSlots];
  alignas(16) TileHelper<__half, NormalizeGradient>::Table terms;
  Ring<kSlots> ring;
  Handover<kSlots> formed;
};

template <class T, class S>
__device__ void form_gradients(const Arguments& a, Shared<S, true>& shared, int first_filter,
                               int first_channel) {
  int keeper = 0;  // the first channel of the block that stores this tile
  TileHelper<T, NormalizeGradient> helper(a.prologue, threadIdx.x - 32 * (kWarps + 1));
  helper.take_channels(first_filter, a.tiles.team() == 0 && first_channel == 0, shared.terms);
  Cursor<Shared<S, true>::kSlots> at;
  for (int own = 0; own < a.tiles.own_count(); ++own) {
    const Place corner = a.tiles.corner_of(own);
    const bool keeps = keeper == first_channel;
    keeper = keeper + kFilters < a.dw.c ? keeper + kFilters : 0;
    auto& slot = shared.slots[at.slot];
    shared.ring.await(at);
    // A warp takes every third row, in two halves.
#pragma unroll 1
    for (int column = helper.group() % 4; column < kColumns; column += 4) {
      const int row = helper.group() / 4;
      Strip strip = strip_down(a.output, {corner.image, corner.row + row, corner.column + column},
                               kHelperWarps, divide_up(S::kRows - row, kHelperWarps));
      strip.index += first_filter;
      strip.row = row * kColumns + column;
      strip.row_step = kHelperWarps * kColumns;
      strip.kept = keeps ? ~0U : 0;
      helper.template run<divide_up(S::kRows, kHelperWarps)>(slot.dy[0], slot.dy[1], strip);
    }
    shared.formed.give(at);
  }
}

template <class S>
__device__ void add_to_dw(const float (&sums)[kRowValues / 2], const View& dw, int first_filter,
                          int first_channel) {
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < kRowValues / 2; i += 2) {
    const int filter = threadIdx.x / 32 % 4 * 16 + i % 4 * 4 + lane / 4;
    const int channel = i / 4 % 8 * 8 + lane % 4 * 2;
    const int column = S::true_column(i / 32, filter, channel);
    if (column < 0 || column > 2) continue;
    const int tap =
        ((first_filter + filter % S::kChannels) * 3 + threadIdx.x / kWarpgroup) * 3 + column;
    ptx::red_add<2>(dw.as<float>() + tap * dw.c + first_channel + channel % S::kChannels, sums + i);
  }
}

template <class T, class S, bool Prologue>
__global__ void __launch_bounds__(Shared<S, Prologue>::kThreads, 1)
    halo_wgrad_kernel(const __grid_constant__ Arguments a) {
  extern __shared__ __align__(1024) char memory[];
  auto& shared = *reinterpret_cast<Shared<S, Prologue>*>(memory);
  constexpr int kSlots = Shared<S, Prologue>::kSlots;
  const int warp = uniform(threadIdx.x / 32);
  const int member = blockIdx.x % a.tiles.team_size.value;
  const int first_filter = member / divide_up(a.dw.c, kFilters) * kFilters;
  const int first_channel = member % divide_up(a.dw.c, kFilters) * kFilters;
  const int count = a.tiles.own_count();
  Cursor<kSlots> at;
  if constexpr (Prologue) shared.formed.initialize();
  shared.ring.initialize(kWarps);
  griddep_wait();
  if constexpr (Prologue) {
    if (warp > kWarps) return form_gradients<T>(a, shared, first_filter, first_channel);
  }

  if (warp == kWarps) {
    for (int own = 0; own < count && threadIdx.x % 32 == 0; ++own, at.advance()) {
      const Place corner = a.tiles.corner_of(own);
      auto& slot = shared.slots[at.slot];
      Mbarrier& full = shared.ring.claim(at);
      ptx::mbarrier_arrive_expect_tx(full, sizeof slot.x + sizeof slot.dy);
      S::load(slot.x, a.x, corner, full, first_channel);
      load_box(ptx::cvta_shared(slot.dy[0]), a.dy, corner, full, first_filter);
      if constexpr (Prologue) {
        load_box(ptx::cvta_shared(slot.dy[1]), a.norm_x, corner, full, first_filter);
      }
    }
    return;
  }

  float sums[kRowValues / 2];
  Cursor<kSlots> used;
  for (int own = 0; own < count; ++own, at.advance()) {
    shared.ring.await(at);
    if constexpr (Prologue) shared.formed.await(at);
    const auto& slot = shared.slots[at.slot];
    const std::uint64_t dy = swizzled_descriptor(slot.dy[0]);
    const std::uint64_t taps =
        swizzled_descriptor(slot.x + warp / 4 * S::kPitch, kRowBytes, S::kPitch);
    ptx::wgmma_fence();
#pragma unroll
    for (int row = 0; row < S::kRows; row += 2) {
      ptx::wgmma_ss<T, kRowValues, Transposed::both>(sums, dy + row * kColumns * kRowBytes / 16,
                                                     taps + row * S::kPitch / 16,
                                                     own > 0 || row > 0);
    }
    ptx::wgmma_commit_group();
    // A prologue's ring is short, so each slot is given back as soon as it can be.
    ptx::wgmma_wait_group<Prologue ? 0 : 1>();
    if (Prologue || own > 0) shared.ring.release(used);
  }
  ptx::wgmma_wait_group<0>();
  ptx::fence_operand(sums);
  add_to_dw<S>(sums, a.dw, first_filter, first_channel);
}

template <bool Prologue>
void run(const NormalizeGradient& norm, const ConvOperands& c, const Queue& queue) {
  with_square(c.y, [&](auto value, auto square) {
    using S = decltype(square);
    using Memory = Shared<S, Prologue>;
    const int team_size = divide_up(c.x.c, kFilters) * divide_up(c.y.c, kFilters);
    const Arguments a{S::map(c.x),
                      pixels_map(packed(Prologue ? norm.g : c.y), S::kRows),
                      pixels_map(packed(norm.first.x), S::kRows),
                      Tiles(packed(c.y), S::kRows, queue, team_size),
                      c.weights,
                      packed(c.y),
                      norm};
    launch(halo_wgrad_kernel<decltype(value), S, Prologue>,
           {a.tiles.blocks(), Memory::kThreads, sizeof(Memory)}, queue, a);
  });
}

}  // namespace

bool fits_halo_wgrad(const ConvOperands& c) {
  return is_square(c) || (is_centred(c, 3, 1) && c.x.c % kFilters == 0 && c.y.c % kFilters == 0);
}

void add_halo_wgrad(const ConvOperands& c, const Queue& queue) { run<false>({}, c, queue); }

void add_halo_norm_wgrad(const NormalizeGradient& norm, const ConvOperands& c, const Queue& queue) {
  run<true>(norm, c, queue);
}

}  // namespace scalebench::kernels
