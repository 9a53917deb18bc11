// A block of a `pascal` kernel is too short-lived to make a prologue's terms for itself.

#include "kernels/conv/pascal/gemm_launch.cuh"

namespace scalebench::kernels::pascal {
namespace {

template <class T, class Arguments>
__global__ void write_terms_kernel(Arguments a, float* table) {
  start_small_kernel();
  make_terms<T>(a, table, a.first.x.c, 0, /*leads=*/true, blockIdx.x * kThreads + threadIdx.x,
                gridDim.x * kThreads);
}

}  // namespace

void write_terms(const Prologue& prologue, float* table, const Queue& queue) {
  const auto run = [&](auto a) {
    with_f32_or_f16(a.first.x.type, [&](auto value) {
      launch(write_terms_kernel<decltype(value), decltype(a)>, {divide_up(a.first.x.c, kThreads)},
             queue, a, table);
    });
  };
  prologue.gradient.g ? run(prologue.gradient) : run(prologue.norm);
}

}  // namespace scalebench::kernels::pascal
