// Copies weights into the order in which the main loop reads them, as f32. This takes about a
// hundredth of a convolution's time, and lets forward and dgrad share their kernels. Both kernels
// overwrite their result.

#include "kernels/conv/pascal/gemm_launch.cuh"

namespace scalebench::kernels::pascal {
namespace {

constexpr int kSide = 32;

// A block transposes a square of 32 x 32.
template <class T>
__global__ void transpose_weights(const T* weights, int filters, int depth, float factor,
                                  float* packed) {
  start_small_kernel();
  __shared__ float square[kSide][kSide + 1];
  const int squares_across = divide_up(depth, kSide);
  const int first_filter = blockIdx.x / squares_across * kSide;
  const int first_k = blockIdx.x % squares_across * kSide;
  const int lane = threadIdx.x % kSide;
#pragma unroll
  for (int pass = 0; pass < kSide; pass += kThreads / kSide) {
    const int i = pass + threadIdx.x / kSide;
    if (first_filter + i < filters && first_k + lane < depth) {
      square[i][lane] = static_cast<float>(weights[(first_filter + i) * depth + first_k + lane]);
    }
  }
  __syncthreads();
#pragma unroll
  for (int pass = 0; pass < kSide; pass += kThreads / kSide) {
    const int i = pass + threadIdx.x / kSide;
    if (first_k + i < depth && first_filter + lane < filters) {
      packed[(first_k + i) * filters + first_filter + lane] = factor * square[lane][i];
    }
  }
}

// A thread moves four channels of one filter and tap.
template <class T>
__global__ void gather_taps(View weights, TapSubsets subsets, float* packed) {
  start_small_kernel();
  const int at = (blockIdx.x * kThreads + threadIdx.x) * kVector;
  if (at >= weights.elements()) return;
  const int filter = at / weights.c % weights.n;
  int tap = at / weights.c / weights.n;
  TapSubset subset = subsets.of[0];
#pragma unroll
  for (int next = 1; next < kMostPhases; ++next) {
    if (tap < subset.down * subset.across) break;
    tap -= subset.down * subset.across;
    subset = subsets.of[next];
  }
  const int row = subset.last_row - tap / subset.across * subsets.stride;
  const int column = subset.last_column - tap % subset.across * subsets.stride;
  const auto values =
      load<kVector>(weights.as<T>() +
                    ((filter * weights.h + row) * weights.w + column) * weights.c + at % weights.c);
  store(packed + at, {values[0], values[1], values[2], values[3]});
}

}  // namespace

void pack_for_forward(const View& weights, float factor, float* packed, const Queue& queue) {
  const int depth = weights.elements() / weights.n;
  with_f32_or_f16(weights.type, [&](auto value) {
    using T = decltype(value);
    launch(transpose_weights<T>, {divide_up(weights.n, kSide) * divide_up(depth, kSide)}, queue,
           weights.as<const T>(), weights.n, depth, factor, packed);
  });
}

void pack_for_dgrad(const View& weights, const TapSubsets& subsets, float* packed,
                    const Queue& queue) {
  with_f32_or_f16(weights.type, [&](auto value) {
    launch(gather_taps<decltype(value)>, {divide_up(weights.elements(), kThreads * kVector)}, queue,
           weights, subsets, packed);
  });
}

}  // namespace scalebench::kernels::pascal
