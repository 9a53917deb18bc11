#include "kernels/conv/hopper/conv1x1_epilogue.cuh"
#include "kernels/conv/hopper/conv1x1_producer.cuh"
#include "kernels/conv/hopper/tile_prologue.cuh"

// The backward pass of a 1x1 convolution of 64 or 128 filters and of its batch norm, in one pass
// over memory. It overwrites dx, dscale and dshift, and adds to dw, the sums and the second wgrad.
//
// A block owns one column of dx's tiles, as in conv1x1.cu, and holds its weights. For each tile,
// the consumers turn g into dy in shared memory. That dy is the left factor of the dgrad and,
// transposed, of the wgrad. Each warpgroup keeps the wgrad of 64 channels in registers.
namespace scalebench::kernels {
namespace {

using namespace hopper;
using namespace conv1x1;

struct Arguments {
  Maps maps;  // its x is g
  CUtensorMap norm_x, x;
  Conv1x1Backward operands;
  unsigned* counters;
  bool backwards;
};

template <class S, int Filters>
__device__ void produce(const Arguments& a, Shared& shared, int column) {
  Producer<S> producer(a.maps, a.operands.dgrad, shared);
  producer.run(column * S::kColumns, a.counters + column, a.backwards, [&](int top, int left) {
    for (int k = 0; k < Filters; k += S::kChunk) {
      producer.fill(a.maps.x, k, top);
      producer.fill(a.norm_x, k, top);
    }
    for (int k = 0; k < S::kColumns; k += S::kChunk) producer.fill(a.x, left + k, top);
  });
}

template <class S, int Filters>
class Products {
  using T = typename S::T;
  static constexpr int kDepthSlots = Filters / S::kChunk;

 public:
  __device__ void run(const NormalizeGradient& norm, Feed& feed, int top,
                      float (&v)[S::kColumns / 2]) {
    Shared& shared = feed.shared;
    const int group = feed.warp / 4;
    WarpGradient<T, /*Stored=*/false> gradients[kDepthSlots];
#pragma unroll
    for (int k = 0; k < kDepthSlots; ++k) gradients[k].fetch(norm, top, k * S::kChunk);
    Cursor<kSlots> used = feed.at;
    std::uint64_t dy[kDepthSlots];
#pragma unroll
    for (int k = 0; k < kDepthSlots; ++k) {
      const int own = feed.warp * kWarpRows * kRowBytes;
      char* g = feed.take();
      Cursor<kSlots> norm_x = feed.at;
      gradients[k].form(norm, terms(shared) + k * S::kChunk, Filters, g + own, feed.take() + own);
      shared.ring.release(norm_x);
      dy[k] = swizzled_descriptor(g);
    }
    ptx::fence_proxy_async();
    sync_consumers();

    // With one chunk of x, the warpgroups share its pixels instead.
    constexpr int kSteps = S::kChunks * kTileRows / 2 / 16;
    const int first_row = S::kChunks == 1 ? group * kTileRows / 2 : 0;
    std::uint64_t x = swizzled_descriptor(feed.take());
    if constexpr (S::kChunks == 2) {
      const std::uint64_t second = swizzled_descriptor(feed.take());
      if (group == 1) x = second;
    }
#pragma unroll
    for (float& value : v) value = 0;
    ptx::fence_operand(v);
    fence_sums();
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kDepthSlots; ++k) {
      const std::uint64_t weights = swizzled_descriptor(shared.slots[kSlots - kDepthSlots + k]);
#pragma unroll
      for (int unit = 0; unit < kRowBytes / 16; unit += 2) {
        ptx::wgmma_ss<T, S::kColumns>(v, dy[k] + group * (kSlotBytes / 2 / 16) + unit,
                                      weights + unit, k > 0 || unit > 0);
      }
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const int start = (first_row + 16 * step) * kRowBytes / 16;
#pragma unroll
      for (int k = 0; k < kDepthSlots; ++k) {
        ptx::wgmma_ss<T, S::kChunk, Transposed::both>(sums_[k], dy[k] + start, x + start, 1);
      }
    }
    ptx::wgmma_commit_group();
    ptx::wgmma_wait_group<0>();
    ptx::fence_operand(v);
    fence_sums();
#pragma unroll
    for (int k = 0; k < kDepthSlots; ++k) {
      shared.ring.release(used);
      used.advance();
    }
#pragma unroll
    for (int chunk = 0; chunk < S::kChunks; ++chunk) shared.ring.release(used);
  }

  __device__ void add_to(float* dw, int channels, const Feed& feed, int left) const {
    const int column = left + (S::kChunks == 2 ? feed.warp / 4 * S::kChunk : 0);
#pragma unroll
    for (int k = 0; k < kDepthSlots; ++k) {
      add_to_matrix(dw + (k * S::kChunk + feed.warp % 4 * kWarpRows) * channels + column, channels,
                    sums_[k]);
    }
  }

  // A dgrad's epilogue has no terms of its own.
  __device__ static float* terms(Shared& shared) { return reinterpret_cast<float*>(shared.terms); }

 private:
  __device__ void fence_sums() {
#pragma unroll
    for (auto& part : sums_) ptx::fence_operand(part);
  }

  float sums_[kDepthSlots][S::kChunk / 2] = {};
};

template <class S, int Filters>
__device__ void consume(const Arguments& a, Shared& shared, int left) {
  const FusedConv1x1& dgrad = a.operands.dgrad;
  FusedConv1x1 operands;  // the compiler leaves out the code for those that stay empty
  operands.addend = dgrad.addend;
  operands.relu_mask = dgrad.relu_mask;
  operands.y = dgrad.y;
  operands.gradient_sums = dgrad.gradient_sums;
  operands.wgrad = dgrad.wgrad;
  Feed feed{shared, S::first_slot(a.maps)};
  TileEpilogue<S> epilogue(a.maps, operands, feed, left);
  Products<S, Filters> products;
  make_terms<typename S::T>(a.operands.norm, products.terms(shared), Filters, 0, blockIdx.x == 0,
                            feed.thread, 2 * kWarpgroup);
  sync_consumers();
  ptx::mbarrier_wait(shared.weights_arrived, 0);
  for (int tile = feed.next_tile(); tile != kNoTile; tile = feed.next_tile()) {
    const int top = tile + feed.warp * kWarpRows;
    if (dgrad.addend_stride > 1) epilogue.locate_sparse_addend(top);
    typename TileEpilogue<S>::MaskWords bits;
    epilogue.load_relu_mask(bits, top, left);
    float v[S::kColumns / 2];
    products.run(a.operands.norm, feed, top, v);
    NoSecondGemm none;
    epilogue.finish_tile(v, bits, top, left, none);
  }
  products.add_to(a.operands.dw.as<float>(), dgrad.y.c, feed, left);
  epilogue.finish_block();
}

template <class S, int Filters>
__global__ void __launch_bounds__(kBlockThreads, 1)
    conv1x1_backward_kernel(const __grid_constant__ Arguments a) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int column = blockIdx.x % (a.operands.dgrad.y.c / S::kColumns);
  start_block(a.maps, shared);
  griddep_wait();
  if (is_producer()) {
    ptx::setmaxnreg_dec<24>();
    if (threadIdx.x == 0) produce<S, Filters>(a, shared, column);
  } else {
    ptx::setmaxnreg_inc<240>();
    consume<S, Filters>(a, shared, column * S::kColumns);
  }
}

// Calls use(shape, filters) for the kernel that takes these operands, if there is one. A second
// wgrad of 128 channels needs an even number of slots in the ring, which 64 filters do not leave.
template <class T, class Use>
void with_shape(const FusedConv1x1& dgrad, Use use) {
  const auto offer = [&](auto shape, auto filters) {
    using S = decltype(shape);
    const bool fits = dgrad.x.c == filters && dgrad.wgrad_x.c == S::kWgradChannels &&
                      (S::kColumns == 128 ? dgrad.y.c % 128 == 0 : dgrad.y.c == 64);
    if (fits) use(shape, filters);
  };
  const std::integral_constant<int, 64> narrow;
  const std::integral_constant<int, 128> wide;
  offer(Shape<T, 64>{}, narrow);
  offer(Shape<T, 128>{}, narrow);
  offer(Shape<T, 128, 0, 64>{}, narrow);
  offer(Shape<T, 128>{}, wide);
  offer(Shape<T, 128, 0, 64>{}, wide);
  offer(Shape<T, 128, 0, 128>{}, wide);
}

}  // namespace

bool fits_conv1x1_backward(const Conv1x1Backward& a) {
  const FusedConv1x1& d = a.dgrad;
  const bool is_dgrad = !d.extra_x && !d.multiplier && !d.offset && !d.relu && !d.mask && !d.sums;
  bool fits = false;
  if (is_dgrad && !d.next_y && is_16_bit(d.x.type) && is_tiled_matrix(a.x) &&
      !conv1x1_tilings(d).empty()) {
    with_shape<__half>(d, [&](auto /*shape*/, auto /*filters*/) { fits = true; });
  }
  return fits;
}

void conv1x1_backward(const Conv1x1Backward& a, unsigned* tile_counters, const Queue& queue) {
  with_16_bit_type(a.x.type, [&](auto value) {
    with_shape<decltype(value)>(a.dgrad, [&](auto shape, auto filters) {
      using S = decltype(shape);
      launch(
          conv1x1_backward_kernel<S, decltype(filters)::value>, grid_of<S>(a.dgrad, queue), queue,
          Arguments{maps_of<S>(a.dgrad, /*held=*/true), tile_map(a.norm.first.x, kTileRows, false),
                    tile_map(a.x, kTileRows, true), a, tile_counters, queue.last_image_first});
    });
  });
}

}  // namespace scalebench::kernels
