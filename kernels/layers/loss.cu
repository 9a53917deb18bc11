#include <algorithm>
#include <cfloat>

#include "kernels/common/launch.cuh"
#include "kernels/common/pack.cuh"
#include "kernels/common/reduce.cuh"
#include "kernels/layers/loss.hpp"

// Softmax cross-entropy and its gradient. A block owns one image or token. It reads the
// logits once for their maximum and their sum, and again, mostly from the L2 cache, to overwrite
// dlogits. It adds to the loss with an atomic. Where a vocabulary is split over several ranks,
// the two reads are two kernels, and the ranks exchange their sums between them.
namespace scalebench::kernels {
namespace {

constexpr int kWidestPack = 8;
constexpr int kMostThreads = 1024;  // few tokens are then under way, and they fit in the cache

// The sum of exp(logit) is total * exp(largest).
struct ExponentialSum {
  float largest, total;
};

// The logits of this block's image or token. A thread takes V of them at a time.
template <class T, int V>
struct Row {
  __device__ Row(const View& all, int own_classes)
      : logits(all.as<T>() + blockIdx.x * all.c), stored(all.c), classes(own_classes) {}

  __device__ void read(int first, float (&values)[V]) const {
    const auto pack = load<V>(logits + first);
#pragma unroll
    for (int i = 0; i < V; ++i) values[i] = first + i < classes ? pack[i] : -INFINITY;
  }

  __device__ ExponentialSum sum() const {
    float own_largest = -FLT_MAX;
    float own_total = 0;
    for (int first = threadIdx.x * V; first < stored; first += blockDim.x * V) {
      float values[V];
      read(first, values);
      const float before = own_largest;
#pragma unroll
      for (const float value : values) own_largest = fmaxf(own_largest, value);
      own_total *= __expf(before - own_largest);
#pragma unroll
      for (const float value : values) own_total += __expf(value - own_largest);
    }
    const float largest = block_reduced(own_largest, Largest{});
    return {largest, block_reduced(own_total * __expf(own_largest - largest), Sum{})};
  }

  // The label is -1 if it is not among these classes.
  __device__ void finish(const SoftmaxLoss& a, ExponentialSum sum, int label,
                         float of_label) const {
    if (threadIdx.x == 0) {
      atomicAdd(a.loss,
                static_cast<double>(logf(sum.total) + (sum.largest - of_label)) / a.samples);
    }
    T* dlogits = a.dlogits.as<T>() + blockIdx.x * stored;
    const float factor = *a.loss_scale / a.samples;
    const float per_exponential = factor / sum.total;
    for (int first = threadIdx.x * V; first < stored; first += blockDim.x * V) {
      float values[V];
      read(first, values);
#pragma unroll
      for (int i = 0; i < V; ++i) {
        values[i] =
            per_exponential * __expf(values[i] - sum.largest) - (first + i == label ? factor : 0);
      }
      store(dlogits + first, values);
    }
  }

  const T* logits;
  int stored, classes;
};

template <class T, int V>
__global__ void __launch_bounds__(kMostThreads) softmax_loss_kernel(SoftmaxLoss a) {
  griddep_wait();
  const Row<T, V> row(a.logits, a.classes);
  const int label = a.labels[blockIdx.x];
  const float of_label = row.logits[label];
  row.finish(a, row.sum(), label, of_label);
}

template <class T, int V>
__global__ void __launch_bounds__(kMostThreads)
    summarize_logits_kernel(View logits, TokenRows labels, float* summary) {
  griddep_wait();
  const Row<T, V> row(logits, labels.rows);
  const ExponentialSum sum = row.sum();
  if (threadIdx.x != 0) return;
  const int label = labels.row(blockIdx.x);
  summary[2 * blockIdx.x] = sum.largest + logf(sum.total);
  summary[2 * blockIdx.x + 1] = label < 0 ? 0 : static_cast<float>(row.logits[label]);
}

template <class T, int V>
__global__ void __launch_bounds__(kMostThreads)
    split_token_loss_kernel(SoftmaxLoss a, int first, View summaries) {
  griddep_wait();
  const float2* all = summaries.as<float2>();
  ExponentialSum sum{-FLT_MAX, 0};
  float of_label = 0;
  for (int i = blockIdx.x; i < summaries.n; i += gridDim.x)
    sum.largest = fmaxf(sum.largest, all[i].x);
  for (int i = blockIdx.x; i < summaries.n; i += gridDim.x) {
    sum.total += __expf(all[i].x - sum.largest);
    of_label += all[i].y;
  }
  const TokenRows labels{a.labels, first, a.classes};
  Row<T, V>(a.logits, a.classes).finish(a, sum, labels.row(blockIdx.x), of_label);
}

// kernel_for(value, pack) gives the kernel for that storage type and that V.
template <class KernelFor, class... Arguments>
void launch_on_rows(KernelFor kernel_for, const View& logits, const Queue& queue,
                    const Arguments&... arguments) {
  const auto with_pack = [&](auto pack) {
    const int threads = std::min(round_up(logits.c / pack.value, kWarpSize), kMostThreads);
    with_storage_type(logits.type, [&](auto value) {
      launch(kernel_for(value, pack), {logits.pixels(), threads}, queue, arguments...);
    });
  };
  if (logits.c % kWidestPack == 0) return with_pack(std::integral_constant<int, kWidestPack>{});
  with_pack(std::integral_constant<int, 1>{});
}

}  // namespace

void softmax_loss(const SoftmaxLoss& a, const Queue& queue) {
  launch_on_rows(
      [](auto value, auto pack) {
        return softmax_loss_kernel<decltype(value), decltype(pack)::value>;
      },
      a.logits, queue, a);
}

void summarize_logits(const View& logits, const TokenRows& labels, float* summary,
                      const Queue& queue) {
  launch_on_rows(
      [](auto value, auto pack) {
        return summarize_logits_kernel<decltype(value), decltype(pack)::value>;
      },
      logits, queue, logits, labels, summary);
}

void split_token_loss(const SoftmaxLoss& a, int first, const View& summaries, const Queue& queue) {
  launch_on_rows(
      [](auto value, auto pack) {
        return split_token_loss_kernel<decltype(value), decltype(pack)::value>;
      },
      a.logits, queue, a, first, summaries);
}

}  // namespace scalebench::kernels
