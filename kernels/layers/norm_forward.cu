#include "kernels/common/walk.cuh"
#include "kernels/layers/norm.hpp"
#include "kernels/layers/norm_terms.cuh"

// The forward pass of batch norm or bias, with residual add and ReLU. It overwrites y, the mask and
// the moments, and adds to the sums with atomics.
//
// As walk.cuh describes, a block owns a span of channels over runs of pixels, and a thread keeps
// the same channels throughout.
namespace scalebench::kernels {
namespace {

template <class W>
struct Sums {
  template <class Values>
  __device__ void add(const Values& values) {
#pragma unroll
    for (int i = 0; i < W::kValues; ++i) {
      own[0][W::channel_of(i)] += values[i];
      own[1][W::channel_of(i)] += values[i] * values[i];
    }
  }

  __device__ void add_to_global(const W& walker, double* sums, int channels) const {
    walker.reduce(own, [&](int channel, const float* totals) {
      atomicAdd(sums + channel, totals[0]);
      atomicAdd(sums + channels + channel, totals[1]);
    });
  }

  float own[2][W::kChannels] = {};
};

template <class W>
__global__ void __launch_bounds__(kThreads) channel_sums_kernel(Walk walk, View x, double* totals) {
  const W walker(walk);
  Sums<W> sums;
  walker.template for_each<W::kSummingDepth * W::ahead(1)>(
      [&](int pixel) { return walker.read(x, pixel); },
      [&](int, const typename W::Values& values) { sums.add(values); });
  sums.add_to_global(walker, totals, x.c);
}

template <class W, int Norms, bool Summing = false>
__global__ void __launch_bounds__(kThreads, Summing ? W::kSummingBlocks : 4)
    normalize_kernel(Walk walk, Normalize a) {
  const W walker(walk);
  float terms[Norms + 1][W::kChannels];  // the offset, then each norm's multiplier
  walker.share(terms, [&](int channel, float* made) {
    float pair[2];
    norm_terms(a.first, channel, walker.leads(), pair);
    made[0] = pair[1];
    made[1] = pair[0];
    if constexpr (Norms == 2) {
      norm_terms(a.second, channel, walker.leads(), pair);
      made[0] += pair[1];
      made[2] = pair[0];
    }
  });

  struct Inputs {
    typename W::Values x[Norms];
  };
  const auto fetch = [&](int pixel) {
    Inputs inputs;
    inputs.x[0] = walker.read(a.first.x, pixel);
    if constexpr (Norms == 2) inputs.x[1] = walker.read(a.second.x, pixel);
    return inputs;
  };
  Sums<W> sums;
  walker.template for_each<Summing ? W::kSummingDepth * W::ahead(2) : W::ahead(Norms)>(
      fetch, [&](int pixel, const Inputs& inputs) {
        float y[W::kValues];
        unsigned positive = 0;
#pragma unroll
        for (int i = 0; i < W::kValues; ++i) {
          y[i] = terms[0][W::channel_of(i)];
#pragma unroll
          for (int k = 0; k < Norms; ++k) y[i] += terms[k + 1][W::channel_of(i)] * inputs.x[k][i];
          if (y[i] > 0) positive |= 1U << i;
          if (a.relu) y[i] = relu(y[i]);
        }
        walker.write(a.y, pixel, y);
        if constexpr (Summing) sums.add(y);
        if (a.mask) a.mask.as<std::uint8_t>()[walker.index(a.mask, pixel) >> 3] = positive;
      });
  if constexpr (Summing) sums.add_to_global(walker, a.sums, a.y.c);
}

}  // namespace

void channel_sums(const View& x, double* sums, const Queue& queue) {
  with_walker({x}, [&](auto tag) {
    using W = typename decltype(tag)::type;
    const Walk walk = W::share_out(x, W::kSumming, queue);
    launch(channel_sums_kernel<W>, walk.grid(), queue, walk, x, sums);
  });
}

void normalize(const Normalize& a, const Queue& queue) {
  with_walker({a.y, a.first.x, a.second.x}, [&](auto tag) {
    using W = typename decltype(tag)::type;
    if (a.mask && W::kValues != kWide) throw std::logic_error("a mask is written in whole bytes");
    const bool summing = a.sums != nullptr;
    const Walk walk = W::share_out(a.y, summing ? W::kSumming : kStreaming, queue);
    auto* kernel = summing ? normalize_kernel<W, 1, true> : normalize_kernel<W, 1>;
    launch(a.second.x ? normalize_kernel<W, 2> : kernel, walk.grid(), queue, walk, a);
  });
}

}  // namespace scalebench::kernels
