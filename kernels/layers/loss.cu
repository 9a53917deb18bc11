#include "kernels/common/launch.cuh"
#include "kernels/common/pack.cuh"
#include "kernels/common/reduce.cuh"
#include "kernels/layers/loss.hpp"

// Softmax cross-entropy and its gradient. A block is one warp, and owns one image. It overwrites
// dlogits, and adds to the loss with an atomic.
namespace scalebench::kernels {
namespace {

template <class T>
__global__ void softmax_loss_kernel(SoftmaxLoss a) {
  griddep_wait();
  const int classes = a.logits.c;
  const T* logits = a.logits.as<T>() + blockIdx.x * classes;
  T* dlogits = a.dlogits.as<T>() + blockIdx.x * classes;
  const int label = a.labels[blockIdx.x];
  const float factor = *a.loss_scale / a.logits.n;

  float largest = -INFINITY;
#pragma unroll 8
  for (int i = threadIdx.x; i < classes; i += 32) largest = fmaxf(largest, logits[i]);
  for (int distance = 16; distance > 0; distance /= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(kWholeWarp, largest, distance));
  }
  float total = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < classes; i += 32) {
    total += expf(static_cast<float>(logits[i]) - largest);
  }
  total = warp_reduce(total, Sum{});
  for (int i = threadIdx.x; i < classes; i += 32) {
    const float logit = static_cast<float>(logits[i]) - largest;
    dlogits[i] = static_cast<T>(factor * (expf(logit) / total - (i == label ? 1 : 0)));
    if (i == label) atomicAdd(a.loss, (logf(total) - logit) / a.logits.n);
  }
}

}  // namespace

void softmax_loss(const SoftmaxLoss& a, const Queue& queue) {
  with_storage_type(a.logits.type, [&](auto value) {
    launch(softmax_loss_kernel<decltype(value)>, {a.logits.n, 32}, queue, a);
  });
}

}  // namespace scalebench::kernels
