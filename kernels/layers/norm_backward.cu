#include "kernels/common/walk.cuh"
#include "kernels/layers/norm.hpp"
#include "kernels/layers/norm_terms.cuh"

// The backward pass of ReLU and batch norm. relu_gradient overwrites g, and adds to the gradient
// sums with atomics. normalize_gradient then overwrites dx, dscale and dshift.
//
// As walk.cuh describes, a block owns a span of channels over runs of pixels, and a thread keeps
// the same channels throughout.
namespace scalebench::kernels {
namespace {

// Which values a ReLU let through, from its mask or its output; all of them if there is neither.
template <class W>
struct ReluMask {
  __device__ void fetch(const W& walker, const View& relu_mask, int pixel) {
    if (relu_mask.type == Type::bit) {
      mask = relu_mask.as<std::uint8_t>()[walker.index(relu_mask, pixel) >> 3];
    } else if (relu_mask) {
      output = walker.read(relu_mask, pixel);
    }
  }

  __device__ unsigned bits(const W& walker, const View& relu_mask, int pixel) const {
    if (!relu_mask) return ~0U;
    if (relu_mask.type == Type::bit) {
      return W::kValues == kWide ? mask : mask >> (walker.index(relu_mask, pixel) & 7);
    }
    unsigned positive = 0;
#pragma unroll
    for (int i = 0; i < W::kValues; ++i) positive |= output[i] > 0 ? 1U << i : 0;
    return positive;
  }

  typename W::Values output;
  unsigned mask;
};

// With one addend, a thread has the registers for the Walker's depth of fetches. With more, it is
// faster to have twice the blocks.
template <class W, int Addends>
constexpr int kDepthFor = Addends == 1 ? W::kSummingDepth : 1;

// The kernel has registers for at most so many addends and batch norms.
template <class W, int Addends, int Norms>
__global__ void __launch_bounds__(kThreads, Norms == 1 ? 4 / kDepthFor<W, Addends> : 2)
    relu_gradient_kernel(Walk walk, ReluGradient a) {
  const W walker(walk);
  struct Inputs {
    typename W::Values addends[Addends], x[Norms];
    ReluMask<W> relu_mask;
  };
  const auto x_of = [&](int norm) -> const View& { return norm == 0 ? a.first.x : a.second.x; };
  const auto fetch = [&](int pixel) {
    Inputs inputs;
#pragma unroll
    for (int k = 0; k < Addends; ++k) {
      if (k == 0 || a.addends[k]) inputs.addends[k] = walker.read(a.addends[k], pixel);
    }
#pragma unroll
    for (int k = 0; k < Norms; ++k) {
      if (x_of(k)) inputs.x[k] = walker.read(x_of(k), pixel);
    }
    inputs.relu_mask.fetch(walker, a.relu_mask, pixel);
    return inputs;
  };

  float own[Norms + 1][W::kChannels] = {};  // of g, then of g * x for each norm
  constexpr int kAhead = kDepthFor<W, Addends> * W::ahead(Addends + 1);
  walker.template for_each<kAhead>(fetch, [&](int pixel, const Inputs& inputs) {
    const unsigned passes = inputs.relu_mask.bits(walker, a.relu_mask, pixel);
    float g[W::kValues];
#pragma unroll
    for (int i = 0; i < W::kValues; ++i) {
      g[i] = inputs.addends[0][i];
#pragma unroll
      for (int k = 1; k < Addends; ++k) {
        if (a.addends[k]) g[i] += inputs.addends[k][i];
      }
      if ((passes & 1U << i) == 0) g[i] = 0;
      own[0][W::channel_of(i)] += g[i];
#pragma unroll
      for (int k = 0; k < Norms; ++k) {
        if (x_of(k)) own[k + 1][W::channel_of(i)] += g[i] * inputs.x[k][i];
      }
    }
    if (a.g) walker.write(a.g, pixel, g);
  });
  if (a.first.sums == nullptr && a.second.sums == nullptr) return;
  walker.reduce(own, [&](int channel, const float* totals) {
    add_gradient_sums(a.first, channel, totals[0], totals[1]);
    if constexpr (Norms == 2) add_gradient_sums(a.second, channel, totals[0], totals[2]);
  });
}

template <class W, int Norms>
__global__ void __launch_bounds__(kThreads)
    normalize_gradient_kernel(Walk walk, NormalizeGradient a) {
  const W walker(walk);
  const auto norm = [&](int k) -> const NormGradient& { return k == 0 ? a.first : a.second; };
  float terms[3 * Norms][W::kChannels];
  walker.share(terms, [&](int channel, float* made) {
#pragma unroll
    for (int k = 0; k < Norms; ++k) {
      norm_gradient_terms<typename W::Value>(norm(k), channel, walker.leads(), made + 3 * k);
    }
  });

  struct Inputs {
    typename W::Values g, x[Norms];
    ReluMask<W> relu_mask;
  };
  const auto fetch = [&](int pixel) {
    Inputs inputs;
    inputs.g = walker.read(a.g, pixel);
#pragma unroll
    for (int k = 0; k < Norms; ++k) inputs.x[k] = walker.read(norm(k).x, pixel);
    inputs.relu_mask.fetch(walker, a.relu_mask, pixel);
    return inputs;
  };
  walker.template for_each<W::ahead(Norms + 1)>(fetch, [&](int pixel, const Inputs& inputs) {
    const unsigned passes = inputs.relu_mask.bits(walker, a.relu_mask, pixel);
#pragma unroll
    for (int k = 0; k < Norms; ++k) {
      float dx[W::kValues];
#pragma unroll
      for (int i = 0; i < W::kValues; ++i) {
        const int channel = W::channel_of(i);
        dx[i] = terms[3 * k + 1][channel] * inputs.x[k][i] + terms[3 * k + 2][channel];
        if ((passes & 1U << i) != 0) dx[i] += terms[3 * k][channel] * inputs.g[i];
      }
      walker.write(norm(k).dx, pixel, dx);
    }
  });
}

}  // namespace

void relu_gradient(const ReluGradient& a, const Queue& queue) {
  const View* addends = a.addends;
  with_walker(
      {addends[0], addends[1], addends[2], addends[3], a.relu_mask, a.g, a.first.x, a.second.x},
      [&](auto tag) {
        using W = typename decltype(tag)::type;
        auto* kernel = relu_gradient_kernel<W, kMaxAddends, 2>;
        if (!addends[2] && a.second.sums == nullptr) {
          kernel = addends[1] ? relu_gradient_kernel<W, 2, 1> : relu_gradient_kernel<W, 1, 1>;
        }
        const Walk walk =
            W::share_out(addends[0], addends[1] ? summing_grain(1) : W::kSumming, queue);
        launch(kernel, walk.grid(), queue, walk, a);
      });
}

void normalize_gradient(const NormalizeGradient& a, const Queue& queue) {
  with_walker({a.g, a.relu_mask, a.first.x, a.first.dx, a.second.x, a.second.dx}, [&](auto tag) {
    using W = typename decltype(tag)::type;
    const Walk walk = W::share_out(a.g, kStreaming, queue);
    launch(a.second.x ? normalize_gradient_kernel<W, 2> : normalize_gradient_kernel<W, 1>,
           walk.grid(), queue, walk, a);
  });
}

}  // namespace scalebench::kernels
