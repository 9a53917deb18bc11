#include <algorithm>

#include "kernels/common/launch.cuh"
#include "kernels/transformer/gelu.cuh"
#include "kernels/transformer/output.cuh"

// GELU, its gradient, and the cast to fp8. All overwrite their outputs. A block owns 256 channels
// of many tokens, and a warp one token at a time. The block adds its sums over the tokens with
// atomics.
namespace scalebench::kernels {
namespace {

constexpr int V = kTokenPack;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kBlockChannels = kWarpSize * V;
constexpr int kBlocksPerSm = 8;
constexpr int kTokensInFlight = 2;
static_assert(kBlockChannels == kThreads, "each thread adds one channel's sum");

struct Identity {
  static constexpr bool kReadsDy = false;
  __device__ static float of(float x, float /*dy*/) { return x; }
};

struct Gelu {
  static constexpr bool kReadsDy = false;
  __device__ static float of(float x, float /*dy*/) { return gelu_of(x); }
};

struct GeluGradient {
  static constexpr bool kReadsDy = true;
  __device__ static float of(float x, float dy) { return dy * gelu_slope(x); }
};

template <class T, class Function>
__global__ void elementwise_kernel(View x, View dy, ElementwiseOutputs outputs) {
  griddep_wait();
  const int columns = divide_up(x.c, kBlockChannels);
  const int first_channel = blockIdx.x % columns * kBlockChannels;
  const int warp = threadIdx.x / kWarpSize;
  const int within = threadIdx.x % kWarpSize * V;
  const int channel = first_channel + within;
  const int step = gridDim.x / columns * kWarps;
  const int end = channel < x.c ? x.pixels() : 0;
  Output<T> output(outputs.y, outputs.copy);
  float sums[V]{};
  for (int first = blockIdx.x / columns * kWarps + warp; first < end;
       first += kTokensInFlight * step) {
    Pack<T, V> values[kTokensInFlight], gradients[kTokensInFlight]{};
#pragma unroll
    for (int row = 0; row < kTokensInFlight; ++row) {
      const int at = min(first + row * step, end - 1) * x.c + channel;
      values[row] = load<V>(x.as<T>() + at);
      if (Function::kReadsDy) gradients[row] = load<V>(dy.as<T>() + at);
    }
#pragma unroll
    for (int row = 0; row < kTokensInFlight; ++row) {
      if (first + row * step >= end) continue;
      float results[V];
#pragma unroll
      for (int i = 0; i < V; ++i) {
        results[i] = Function::of(values[row][i], gradients[row][i]);
        sums[i] += results[i];
      }
      output.put((first + row * step) * x.c + channel, results);
    }
  }
  output.finish();
  if (outputs.sums == nullptr) return;

  __shared__ float of_warps[kWarps][kBlockChannels];
#pragma unroll
  for (int i = 0; i < V; ++i) of_warps[warp][within + i] = sums[i];
  __syncthreads();
  double sum = 0;
  for (const auto& of_warp : of_warps) sum += of_warp[threadIdx.x];
  const int summed = first_channel + threadIdx.x;
  if (summed < x.c) atomicAdd(outputs.sums + summed, sum);
}

Grid grid_over(const View& x, const Queue& queue) {
  const int columns = divide_up(x.c, kBlockChannels);
  return {columns * std::clamp(kBlocksPerSm * queue.multiprocessors / columns, 1,
                               divide_up(x.pixels(), kWarps))};
}

template <class Function>
void apply(const View& x, const View& dy, const ElementwiseOutputs& outputs, const Queue& queue) {
  with_storage_type(x.type, [&](auto value) {
    launch(elementwise_kernel<decltype(value), Function>, grid_over(x, queue), queue, x, dy,
           outputs);
  });
}

}  // namespace

void gelu(const View& x, const ElementwiseOutputs& outputs, const Queue& queue) {
  apply<Gelu>(x, {}, outputs, queue);
}

void gelu_gradient(const View& x, const View& dy, const ElementwiseOutputs& outputs,
                   const Queue& queue) {
  apply<GeluGradient>(x, dy, outputs, queue);
}

void quantize(const View& x, const ElementwiseOutputs& outputs, const Queue& queue) {
  launch(elementwise_kernel<__nv_bfloat16, Identity>, grid_over(x, queue), queue, x, View{},
         outputs);
}

}  // namespace scalebench::kernels
