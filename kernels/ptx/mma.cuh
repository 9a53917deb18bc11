#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

// A warp's tensor-core instructions. Below, a lane's number is 4g + q.
namespace scalebench::kernels::ptx {

// sm_75. Loads four 8 x 8 matrices of 16-bit values from shared memory. Lane 8m + r gives the
// address of row r of matrix m. to[m] gets columns 2q and 2q + 1 of row g, after any transposition.
template <bool Transpose = false>
__device__ void ldmatrix(unsigned (&to)[4], unsigned address) {
  if constexpr (Transpose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address));
  }
}

// sm_90. The reverse of ldmatrix.
__device__ inline void stmatrix(unsigned address, const unsigned (&from)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
               "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
               : "memory");
}

// sm_90. The reverse of ldmatrix<true>.
__device__ inline void stmatrix_trans(unsigned address, const unsigned (&from)[4]) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
      "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
      : "memory");
}

#define SCALEBENCH_MMA(shape, type)                                          \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// sm_80. d (16 x 8) += a (16 x k) . b (k x 8), where k is 32 bytes: m16n8k16 for 16-bit types, and
// m16n8k8 in TF32 for float. d[0..3] are columns 2q and 2q + 1 of row g, and then of row g + 8.
template <class T>
__device__ void mma_sync(float* d, const unsigned (&a)[4], const unsigned* b) {
  if constexpr (std::is_same_v<T, __half>) {
    SCALEBENCH_MMA("m16n8k16", "f16");
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    SCALEBENCH_MMA("m16n8k16", "bf16");
  } else {
    static_assert(std::is_same_v<T, float>);
    SCALEBENCH_MMA("m16n8k8", "tf32");
  }
}

#undef SCALEBENCH_MMA

}  // namespace scalebench::kernels::ptx
