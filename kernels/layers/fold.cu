#include "kernels/common/launch.cuh"
#include "kernels/common/reduce.cuh"
#include "kernels/layers/fold.hpp"
#include "kernels/layers/norm_terms.cuh"

// The small kernels of the batch-norm fold. They overwrite their outputs, except where fold.hpp
// says that one is added to. In transpose, a block owns a tile of 32 x 32. In fold_norm and its
// gradient, a block owns eight or sixteen filters, and in the end a warp owns one.
namespace scalebench::kernels {
namespace {

constexpr int kWarps = kThreads / 32;

template <class T>
__global__ void transpose_kernel(const T* x, T* y, int rows, int columns) {
  __shared__ float tile[32][33];
  start_small_kernel();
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

constexpr int kSpreadThreads = 512;
constexpr int kSpreadRound = 4;  // filters whose sums go through shared memory together

constexpr int kSpreadRoom = kSpreadRound * 4 * kSpreadThreads;
static_assert(8 * kMostFoldChannels <= kSpreadRoom);

// A double as the sum of two floats. The covariance can be a small difference of the Gram matrix
// and a product of means, and fp64 arithmetic is slow on most cards.
struct Split {
  float high, low;
};

__device__ Split split(double value) {
  const auto high = static_cast<float>(value);
  return {high, static_cast<float>(value - high)};
}

__device__ float minus_product(float from, Split a, Split b) {
  return fmaf(-a.high, b.low, fmaf(-a.low, b.high, fmaf(-a.high, b.high, from)));
}

// The block's rows of spread, as an SGEMM. A thread holds four columns of every row. `lanes`
// threads lie side by side, and the block splits each sum over the slices of so many threads.
template <class T, int Filters>
__device__ void write_spread(const FoldNorm& a, const Split* means, int lanes) {
  constexpr int kAhead = 4;  // rows of the Gram matrix
  __shared__ __align__(16) union {
    float weights[kSpreadRoom / Filters][Filters];
    float parts[kSpreadRound][4 * kSpreadThreads];
  } shared;
  const int channels = a.weights.c;
  const int span = 4 * lanes;
  const int span_bits = __ffs(span) - 1;
  const int slices = 4 * kSpreadThreads >> span_bits;
  const int slice = 4 * threadIdx.x >> span_bits;
  const float share = 1 / static_cast<float>(a.pixels);
  auto& parts = shared.parts;
  for (int left = 0; left < channels; left += span) {
    const int column = left + (4 * threadIdx.x & (span - 1));
    Pack<float, 4> next[kAhead];
    const auto fetch = [&](int row) {
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        if (row < channels) next[i] = load<4>(a.gram + (row + i) * channels + column);
      }
    };
    fetch(slice * kAhead);
    for (int i = threadIdx.x; i < channels / 4 * Filters; i += kSpreadThreads) {
      const int k = i % Filters;
      const int row = i / Filters * 4;
      const auto own = load<4>(a.weights.as<T>() + (blockIdx.x * Filters + k) * channels + row);
#pragma unroll
      for (int j = 0; j < 4; ++j) shared.weights[row + j][k] = own[j];
    }
    Split column_sums[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) column_sums[j] = split(a.input_sums[column + j]);
    __syncthreads();

    float sums[Filters][4] = {};
#pragma unroll 1
    for (int row = slice * kAhead; row < channels; row += slices * kAhead) {
      float centred[kAhead][4];  // the covariance, times the pixels
#pragma unroll
      for (int i = 0; i < 4 * kAhead; ++i) {
        centred[i / 4][i % 4] =
            minus_product(next[i / 4][i % 4], means[row + i / 4], column_sums[i % 4]);
      }
      fetch(row + slices * kAhead);
#pragma unroll
      for (int i = 0; i < kAhead; ++i) {
        const auto own = load<Filters>(shared.weights[row + i]);
#pragma unroll
        for (int j = 0; j < 4 * Filters; ++j) sums[j / 4][j % 4] += own[j / 4] * centred[i][j % 4];
      }
    }
    __syncthreads();
#pragma unroll
    for (int first = 0; first < Filters; first += kSpreadRound) {
#pragma unroll
      for (int k = 0; k < kSpreadRound; ++k) store(&parts[k][4 * threadIdx.x], sums[first + k]);
      __syncthreads();
      for (int i = threadIdx.x; i < kSpreadRound * span; i += kSpreadThreads) {
        const int k = i >> span_bits;
        const int own = i & (span - 1);
        float total = 0;
#pragma unroll 4
        for (int at = own; at < 4 * kSpreadThreads; at += span) total += parts[k][at];
        a.spread[(blockIdx.x * Filters + first + k) * channels + left + own] = total * share;
      }
      __syncthreads();
    }
  }
}

template <class T, int Filters>
__global__ void __launch_bounds__(kSpreadThreads) fold_norm_kernel(FoldNorm a, int lanes) {
  __shared__ __align__(16) Split means[kMostFoldChannels];
  start_small_kernel();
  const int channels = a.weights.c;
  const double share = 1 / a.pixels;
  for (int c = threadIdx.x; c < channels; c += kSpreadThreads) {
    means[c] = split(a.input_sums[c] * share);
  }
  write_spread<T, Filters>(a, means, lanes);
  if (threadIdx.x / 32 >= Filters) return;

  const int k = blockIdx.x * Filters + threadIdx.x / 32;
  float mean = 0;
  float variance = 0;
#pragma unroll 4
  for (int c = threadIdx.x % 32; c < channels; c += 32) {
    const float weight = a.weights.as<T>()[k * channels + c];
    mean += weight * means[c].high;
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
  start_small_kernel();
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

void fold_norm(const FoldNorm& a, const Queue& queue) {
  constexpr int kMostLanes = 128;
  int lanes = kFoldChannels / 4;
  while (lanes < kMostLanes && a.weights.c % (8 * lanes) == 0) lanes *= 2;
  // Each block reads the whole Gram matrix, so there is only one wave of them if that can be.
  const bool many = a.weights.n / 8 > queue.multiprocessors && 16 * a.weights.c <= kSpreadRoom;
  with_storage_type(a.weights.type, [&](auto value) {
    using T = decltype(value);
    launch(many ? fold_norm_kernel<T, 16> : fold_norm_kernel<T, 8>,
           {a.weights.n / (many ? 16 : 8), kSpreadThreads}, queue, a, lanes);
  });
}

void fold_norm_gradient(const FoldNormGradient& a, const Queue& queue) {
  with_storage_type(a.weights.type, [&](auto value) {
    launch(fold_norm_gradient_kernel<decltype(value)>, {a.weights.n / kWarps}, queue, a);
  });
}

}  // namespace scalebench::kernels
