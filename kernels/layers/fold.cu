#include "kernels/common/launch.cuh"
#include "kernels/common/reduce.cuh"
#include "kernels/layers/fold.hpp"
#include "kernels/layers/norm_terms.cuh"

// The small kernels of the batch-norm fold. They overwrite their outputs, except where fold.hpp
// says that one is added to. In transpose, a block owns a tile of 32 x 32. In covariance, a thread
// owns one entry. In spread, a block owns a tile of 64 x 64. In fold_norm and its gradient, a block
// owns eight filters and a warp owns one.
namespace scalebench::kernels {
namespace {

constexpr int kWarps = kThreads / 32;

template <class T>
__global__ void transpose_kernel(const T* x, T* y, int rows, int columns) {
  __shared__ float tile[32][33];
  griddep_wait();
  const int top = blockIdx.x / (columns / 32) * 32;
  const int left = blockIdx.x % (columns / 32) * 32;
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int i = 0; i < 32; i += kWarps) {
    const int row = i + threadIdx.x / 32;
    tile[row][lane] = x[(top + row) * columns + left + lane];
  }
  __syncthreads();
  for (int column = threadIdx.x / 32; column < 32; column += kWarps) {
    y[(left + column) * rows + top + lane] = static_cast<T>(tile[lane][column]);
  }
}

__global__ void covariance_kernel(const float* gram, const double* sums, float* y, int channels,
                                  double share) {
  griddep_wait();
  const int i = blockIdx.x * kThreads + threadIdx.x;
  const double product = sums[i / channels] * sums[i % channels] * share;
  y[i] = static_cast<float>((gram[i] - product) * share);
}

// An SGEMM. There are few tiles, so a block splits its sum over four slices of 64 threads. A thread
// holds 8 x 8 sums: four rows and four columns in each half of the tile.
template <class T>
__global__ void __launch_bounds__(kThreads, 2)
    spread_kernel(const T* weights, const float* covariance, float* y, int channels) {
  constexpr int kTile = kFoldChannels;
  constexpr int kHalf = kTile / 2;
  constexpr int kSlices = 4;
  constexpr int kSliceDepth = 8;
  constexpr int kDepth = kSlices * kSliceDepth;
  static_assert(kThreads == kSlices * kTile && 2 * kDepth == kTile);
  // The first kDepth rows hold the weights, transposed, and the others the covariance. At the end
  // it holds the tile.
  __shared__ __align__(16) float shared[kTile][kTile];
  griddep_wait();
  const int top = blockIdx.x / (channels / kTile) * kTile;
  const int left = blockIdx.x % (channels / kTile) * kTile;
  const int slice = threadIdx.x / kTile;
  const int filter = threadIdx.x % kTile;
  const int copied_row = threadIdx.x / 8;  // of the covariance
  const int row = filter / 8 * 4;
  const int column = filter % 8 * 4;

  Pack<T, kSliceDepth> next_weights;
  Pack<float, 4> next_covariance[2];
  const auto fetch = [&](int first) {
    next_weights =
        load<kSliceDepth>(weights + (top + filter) * channels + first + slice * kSliceDepth);
    const float* from = covariance + (first + copied_row) * channels + left + column;
    next_covariance[0] = load<4>(from);
    next_covariance[1] = load<4>(from + kHalf);
  };
  float sums[8][8] = {};
  fetch(0);
  for (int first = 0; first < channels; first += kDepth) {
#pragma unroll
    for (int i = 0; i < kSliceDepth; ++i) shared[slice * kSliceDepth + i][filter] = next_weights[i];
    store(&shared[kDepth + copied_row][column], next_covariance[0].values);
    store(&shared[kDepth + copied_row][kHalf + column], next_covariance[1].values);
    __syncthreads();
    if (first + kDepth < channels) fetch(first + kDepth);
#pragma unroll
    for (int step = 0; step < kSliceDepth; ++step) {
      const float* w = &shared[slice * kSliceDepth + step][row];
      const float* s = &shared[kDepth + slice * kSliceDepth + step][column];
      const Pack<float, 4> a[] = {load<4>(w), load<4>(w + kHalf)};
      const Pack<float, 4> b[] = {load<4>(s), load<4>(s + kHalf)};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
#pragma unroll
        for (int j = 0; j < 8; ++j) sums[i][j] += a[i / 4][i % 4] * b[j / 4][j % 4];
      }
    }
    __syncthreads();
  }

  // The slices add up in turn, and the last one stores.
  for (int turn = 0; turn < kSlices; ++turn) {
    __syncthreads();
    if (turn != slice) continue;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int r = i / 4 * kHalf + row + i % 4;
        const int c = half * kHalf + column;
        const Pack<float, 4> earlier = turn > 0 ? load<4>(&shared[r][c]) : Pack<float, 4>{};
        float total[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) total[j] = earlier[j] + sums[i][half * 4 + j];
        if (turn + 1 < kSlices) {
          store(&shared[r][c], total);
        } else {
          store(y + (top + r) * channels + left + c, total);
        }
      }
    }
  }
}

template <class T>
__global__ void fold_norm_kernel(FoldNorm a) {
  griddep_wait();
  const int channels = a.weights.c;
  const int k = blockIdx.x * kWarps + threadIdx.x / 32;
  const double share = 1 / a.pixels;
  float mean = 0;
  float variance = 0;
#pragma unroll 4
  for (int c = threadIdx.x % 32; c < channels; c += 32) {
    const float weight = a.weights.as<T>()[k * channels + c];
    mean += weight * static_cast<float>(a.input_sums[c] * share);
    variance += weight * a.spread[k * channels + c];
  }
  mean = warp_reduce(mean, Sum{});
  variance = relu(warp_reduce(variance, Sum{}));
  const float reciprocal = 1 / sqrtf(variance + a.epsilon);
  const float multiplier = a.scale[k] * reciprocal;
  for (int c = threadIdx.x % 32 * 2; a.scaled && c < channels; c += 64) {
    const auto weights = load<2>(a.weights.as<T>() + k * channels + c);
    const float scaled[] = {multiplier * weights[0], multiplier * weights[1]};
    store(a.scaled.as<T>() + k * channels + c, scaled);
  }
  if (threadIdx.x % 32 != 0) return;
  a.offset[k] =
      a.shift[k] - mean * multiplier + (a.other_offset != nullptr ? a.other_offset[k] : 0);
  a.multiplier[k] = multiplier;
  keep_statistics(a.moments, a.running, k, a.weights.n, mean, variance, reciprocal, a.pixels);
}

template <class T>
__global__ void fold_norm_gradient_kernel(FoldNormGradient a) {
  __shared__ float direct_factor[kWarps], feedback_factor[kWarps], offset_factor[kWarps];
  griddep_wait();
  const int filters = a.weights.n;
  const int channels = a.weights.c;
  const T* weights = a.weights.as<T>();
  const int warp = threadIdx.x / 32;
  const int first = blockIdx.x * kWarps;
  const int k = first + warp;
  const double mean_g = a.sums[k] / a.pixels;
  const float reciprocal = a.moments[filters + k];
  const float p = a.scale[k] * reciprocal;
  const auto centred = [&](int c) {
    return static_cast<float>(a.wgrad[k * channels + c] - mean_g * a.input_sums[c]);
  };

  float s1 = 0;
#pragma unroll 4
  for (int c = threadIdx.x % 32; c < channels; c += 32) {
    s1 += static_cast<float>(weights[k * channels + c]) * centred(c);
  }
  s1 = warp_reduce(s1, Sum{});
  const float q = -p * reciprocal * reciprocal * s1;
  if (threadIdx.x % 32 == 0) {
    direct_factor[warp] = p;
    feedback_factor[warp] = q;
    offset_factor[warp] = -(p * mean_g + q * a.moments[k] / a.pixels);
    a.dshift.as<T>()[k] = static_cast<T>(static_cast<float>(a.sums[k]));
    a.dscale.as<T>()[k] = static_cast<T>(reciprocal * s1);
  }
  const auto dw_of = [&](int c) { return p * centred(c) + q * a.spread[k * channels + c]; };
  for (int c = threadIdx.x % 32; c < channels; c += 64) {
    const float pair[] = {dw_of(c), dw_of(c + 32)};
    a.dw.as<T>()[k * channels + c] = static_cast<T>(pair[0]);
    a.dw.as<T>()[k * channels + c + 32] = static_cast<T>(pair[1]);
  }
  __syncthreads();

  for (int c = threadIdx.x; c < channels; c += kThreads) {
    float direct[kWarps], feedback[kWarps];
    float offset = 0;
#pragma unroll
    for (int i = 0; i < kWarps; ++i) {
      const float weight = weights[(first + i) * channels + c];
      direct[i] = direct_factor[i] * weight;
      feedback[i] = feedback_factor[i] * weight;
      offset += offset_factor[i] * weight;
    }
    store(a.direct.as<T>() + c * filters + first, direct);
    store(a.feedback.as<T>() + c * filters + first, feedback);
    atomicAdd(a.offset + c, offset);
  }
}

}  // namespace

void transpose(const View& x, const View& y, const Queue& queue) {
  with_storage_type(x.type, [&](auto value) {
    using T = decltype(value);
    launch(transpose_kernel<T>, {x.n / 32 * (x.c / 32)}, queue, x.as<const T>(), y.as<T>(), x.n,
           x.c);
  });
}

void covariance(const float* gram, const double* input_sums, const View& y, double pixels,
                const Queue& queue) {
  launch(covariance_kernel, {y.elements() / kThreads}, queue, gram, input_sums, y.as<float>(), y.c,
         1 / pixels);
}

void spread(const View& weights, const float* covariance, float* y, const Queue& queue) {
  with_storage_type(weights.type, [&](auto value) {
    using T = decltype(value);
    launch(spread_kernel<T>, {weights.n / kFoldChannels * (weights.c / kFoldChannels)}, queue,
           weights.as<const T>(), covariance, y, weights.c);
  });
}

void fold_norm(const FoldNorm& a, const Queue& queue) {
  with_storage_type(a.weights.type, [&](auto value) {
    launch(fold_norm_kernel<decltype(value)>, {a.weights.n / kWarps}, queue, a);
  });
}

void fold_norm_gradient(const FoldNormGradient& a, const Queue& queue) {
  with_storage_type(a.weights.type, [&](auto value) {
    launch(fold_norm_gradient_kernel<decltype(value)>, {a.weights.n / kWarps}, queue, a);
  });
}

}  // namespace scalebench::kernels
