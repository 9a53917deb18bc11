#include "kernels/common/pack.cuh"
#include "kernels/common/reduce.cuh"
#include "kernels/transformer/hopper/pingpong_gemm.cuh"

// A language model's classifier and its loss, with no pass over the logits. First a warp finds one
// token's logit for its label. The ping-pong GEMM then overwrites y with exponentials, and adds to
// the tokens' totals with atomics. Last, a thread finishes one token, and its block adds to the
// loss.
namespace scalebench::kernels {
namespace {

using namespace pingpong;
using ptx::kLog2OfE;
using T = __nv_bfloat16;

struct Exponentials {
  struct Arguments {
    CUtensorMap y;
    const float* offsets;
    double* totals;
    int tokens, classes;
  };
  using Factor = T;
  static constexpr int kBoxes = 2;
  static constexpr bool kRowMajorB = false;

  __device__ explicit Exponentials(const Arguments& arguments) : a(arguments) {}

  __device__ void start(const Warp& warp) {
#pragma unroll
    for (int m = 0; m < 4; ++m) {
      offsets[m] = a.offsets[min(warp.top + 8 * m + warp.lane / 4, a.tokens - 1)];
    }
  }

  __device__ void finish(const Warp& warp, Accumulators& v) const {
    if (warp.left + kTile > a.classes) mask_padding(warp, v);
    float totals[4]{};
    await_stores<0>();
#pragma unroll
    for (int j = 0; j < kTile / 8; ++j) {
      unsigned words[4];
#pragma unroll
      for (int m = 0; m < 4; ++m) {
        const float first = ptx::ex2_ftz(v.at(m, j, 0) * kLog2OfE - offsets[m] * kLog2OfE);
        const float second = ptx::ex2_ftz(v.at(m, j, 1) * kLog2OfE - offsets[m] * kLog2OfE);
        totals[m] += first + second;
        words[m] = word_of<T>(first, second);
      }
      ptx::stmatrix(warp.address_of(j / 8, j), words);
      if (j % 8 == 7) store_tile(warp.boxes[j / 8], a.y, warp.left + j / 8 * kBoxColumns, warp.top);
    }

    float own = 0;  // lane 4g + q takes the row g + 8q
#pragma unroll
    for (int m = 0; m < 4; ++m) {
      for (const int distance : {1, 2})
        totals[m] += __shfl_xor_sync(kWholeWarp, totals[m], distance);
      if (m == warp.lane % 4) own = totals[m];
    }
    const int token = warp.top + warp.lane % 4 * 8 + warp.lane / 4;
    if (token < a.tokens) atomicAdd(a.totals + token, double{own});
  }

  __device__ void mask_padding(const Warp& warp, Accumulators& v) const {
    const int inside = a.classes - warp.left - warp.lane % 4 * 2;
#pragma unroll
    for (int column = 0; column < kTile / 4; ++column) {
#pragma unroll
      for (int m = 0; m < 4; ++m) {
        if (column / 2 * 8 + column % 2 >= inside) v.at(m, column / 2, column % 2) = -INFINITY;
      }
    }
  }

  __device__ void finish_block() const {}

  const Arguments& a;
  float offsets[4];
};

__global__ void label_logits_kernel(ClassifierLoss a, float* logits, double* totals) {
  griddep_wait();
  const int token = (blockIdx.x * kThreads + threadIdx.x) / kWarpSize;
  if (token >= a.x.pixels()) return;
  float logit = 0;
  for (int c = threadIdx.x % kWarpSize * kTokenPack; c < a.x.c; c += kWarpSize * kTokenPack) {
    const auto x = load<kTokenPack>(a.x.as<T>() + token * a.x.c + c);
    const auto weights = load<kTokenPack>(a.table.as<T>() + a.labels[token] * a.x.c + c);
#pragma unroll
    for (int i = 0; i < kTokenPack; ++i) logit += x[i] * weights[i];
  }
  logit = warp_reduce(logit, Sum{});
  if (threadIdx.x % kWarpSize != 0) return;
  logits[token] = logit;
  totals[token] = 0;
}

__global__ void finish_tokens_kernel(ClassifierLoss a, const double* totals) {
  griddep_wait();
  const int token = blockIdx.x * kThreads + threadIdx.x;
  double loss = 0;
  if (token < a.x.pixels()) {
    const auto total = static_cast<float>(totals[token]);
    a.y.as<T>()[token * a.y.c + a.labels[token]] = 1 - total;
    a.factors[token] = *a.loss_scale / a.tokens / total;
    loss = logf(total);
  }
  loss = block_reduced(loss, Sum{});
  if (threadIdx.x == 0) atomicAdd(a.loss, loss / a.tokens);
}

}  // namespace

void classifier_loss(const ClassifierLoss& a, void* workspace, const Queue& queue) {
  const int tokens = a.x.pixels();
  auto* totals = static_cast<double*>(workspace);
  auto* label_logits = reinterpret_cast<float*>(totals + tokens);
  launch(label_logits_kernel, {divide_up(tokens, kThreads / kWarpSize)}, queue, a, label_logits,
         totals);
  run<Exponentials>({a.x, a.table, nullptr, nullptr},
                    {tile_map(a.y, kWarpRows, false), label_logits, totals, tokens, a.classes},
                    queue);
  launch(finish_tokens_kernel, {divide_up(tokens, kThreads)}, queue, a,
         static_cast<const double*>(totals));
}

}  // namespace scalebench::kernels
