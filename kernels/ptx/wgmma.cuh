#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>
#include <type_traits>

// sm_90a. The asynchronous matrix products of a warpgroup, which is four warps.
namespace scalebench::kernels::ptx {

// Keeps the compiler from moving uses of the accumulators across this point.
template <int N>
__device__ void fence_operand(float (&accumulators)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(accumulators[i])::"memory");
}

__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ inline void wgmma_commit_group() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all groups except the last Pending.
template <int Pending>
__device__ void wgmma_wait_group() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

#define SCALEBENCH_4(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SCALEBENCH_8(i) SCALEBENCH_4(i), SCALEBENCH_4(i + 4)
#define SCALEBENCH_24(i) SCALEBENCH_8(i), SCALEBENCH_8(i + 8), SCALEBENCH_8(i + 16)
#define SCALEBENCH_32(i) SCALEBENCH_24(i), SCALEBENCH_8(i + 24)
#define SCALEBENCH_FIRST_28                                                                        \
  "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25," \
  "%26,%27"
#define SCALEBENCH_FIRST_32 SCALEBENCH_FIRST_28 ",%28,%29,%30,%31"
#define SCALEBENCH_FIRST_56                                                                    \
  SCALEBENCH_FIRST_32                                                                          \
  ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%" \
  "54,%55"
#define SCALEBENCH_FIRST_64 SCALEBENCH_FIRST_56 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define SCALEBENCH_FIRST_96                                                                    \
  SCALEBENCH_FIRST_64                                                                          \
  ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85,%" \
  "86,%87,%88,%89,%90,%91,%92,%93,%94,%95"

// The inputs are numbered after the accumulators.
#define SCALEBENCH_WGMMA(columns, types, transposes, accumulators, a_b, flag, ...)         \
  if constexpr (Columns == columns) {                                                      \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, " flag                                    \
                 ", 0; wgmma.mma_async.sync.aligned.m64n" #columns types " {" accumulators \
                 "}, " a_b ", p, 1, 1" transposes "; }"                                    \
                 : __VA_ARGS__                                                             \
                 : "l"(a), "l"(b), "r"(add));                                              \
  }
#define SCALEBENCH_ANY_WIDTH(types, transposes)                                    \
  SCALEBENCH_WGMMA(56, types, transposes, SCALEBENCH_FIRST_28, "%28, %29", "%30",  \
                   SCALEBENCH_24(0), SCALEBENCH_4(24))                             \
  SCALEBENCH_WGMMA(64, types, transposes, SCALEBENCH_FIRST_32, "%32, %33", "%34",  \
                   SCALEBENCH_32(0))                                               \
  SCALEBENCH_WGMMA(112, types, transposes, SCALEBENCH_FIRST_56, "%56, %57", "%58", \
                   SCALEBENCH_32(0), SCALEBENCH_24(32))                            \
  SCALEBENCH_WGMMA(128, types, transposes, SCALEBENCH_FIRST_64, "%64, %65", "%66", \
                   SCALEBENCH_32(0), SCALEBENCH_32(32))                            \
  SCALEBENCH_WGMMA(192, types, transposes, SCALEBENCH_FIRST_96, "%96, %97", "%98", \
                   SCALEBENCH_32(0), SCALEBENCH_32(32), SCALEBENCH_32(64))
#define SCALEBENCH_16_BITS(types)                    \
  if constexpr (Which == Transposed::neither) {      \
    SCALEBENCH_ANY_WIDTH("k16.f32." types, ", 0, 0") \
  } else if constexpr (Which == Transposed::a) {     \
    SCALEBENCH_ANY_WIDTH("k16.f32." types, ", 1, 0") \
  } else if constexpr (Which == Transposed::b) {     \
    SCALEBENCH_ANY_WIDTH("k16.f32." types, ", 0, 1") \
  } else {                                           \
    SCALEBENCH_ANY_WIDTH("k16.f32." types, ", 1, 1") \
  }

// One wgmma takes 32 bytes of each row of a factor, or 16 rows of a transposed factor.
enum class Transposed : std::uint8_t { neither, a, b, both };

// d (64 x Columns) = a . b^T, plus d if `add`. a and b are descriptors of shared memory. With
// r = 16 * warp + lane / 4 and c = 8 * j + 2 * (lane % 4), a thread's d[4j .. 4j + 3] are the
// entries (r, c), (r, c + 1), (r + 8, c) and (r + 8, c + 1). If a is fp8 of either kind, b is E4M3.
template <class T, int Columns, Transposed Which = Transposed::neither>
__device__ void wgmma_ss(float* d, std::uint64_t a, std::uint64_t b, int add) {
  static_assert(Columns == 56 || Columns == 64 || Columns == 112 || Columns == 128 ||
                Columns == 192);
  static_assert(Which == Transposed::neither || sizeof(T) == 2, "only 16 bits can be transposed");
  if constexpr (std::is_same_v<T, float>) {
    SCALEBENCH_ANY_WIDTH("k8.f32.tf32.tf32", "")
  } else if constexpr (std::is_same_v<T, __nv_fp8_e4m3>) {
    SCALEBENCH_ANY_WIDTH("k32.f32.e4m3.e4m3", "")
  } else if constexpr (std::is_same_v<T, __nv_fp8_e5m2>) {
    SCALEBENCH_ANY_WIDTH("k32.f32.e5m2.e4m3", "")
  } else if constexpr (std::is_same_v<T, __half>) {
    SCALEBENCH_16_BITS("f16.f16")
  } else {
    static_assert(std::is_same_v<T, __nv_bfloat16>);
    SCALEBENCH_16_BITS("bf16.bf16")
  }
}

#define SCALEBENCH_FROM_REGISTERS(columns, types, accumulators, a_b, transposes, ...)           \
  if constexpr (Columns == columns) {                                                           \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns types " {" accumulators "}, " a_b \
                 ", 1, 1, 1" transposes ";"                                                     \
                 : __VA_ARGS__                                                                  \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                         \
  }
#define SCALEBENCH_ANY_WIDTH_FROM_REGISTERS(types, transposes)                             \
  SCALEBENCH_FROM_REGISTERS(64, types, SCALEBENCH_FIRST_32, "{%32, %33, %34, %35}, %36",   \
                            transposes, SCALEBENCH_32(0))                                  \
  SCALEBENCH_FROM_REGISTERS(128, types, SCALEBENCH_FIRST_64, "{%64, %65, %66, %67}, %68",  \
                            transposes, SCALEBENCH_32(0), SCALEBENCH_32(32))               \
  SCALEBENCH_FROM_REGISTERS(192, types, SCALEBENCH_FIRST_96, "{%96, %97, %98, %99}, %100", \
                            transposes, SCALEBENCH_32(0), SCALEBENCH_32(32), SCALEBENCH_32(64))
#define SCALEBENCH_16_BITS_FROM_REGISTERS(types)                 \
  if constexpr (TransposedB) {                                   \
    SCALEBENCH_ANY_WIDTH_FROM_REGISTERS("k16.f32." types, ", 1") \
  } else {                                                       \
    SCALEBENCH_ANY_WIDTH_FROM_REGISTERS("k16.f32." types, ", 0") \
  }

// d (64 x Columns) += a . b^T, or a . b if TransposedB. Each warp holds its 16 rows of a in
// registers, as ldmatrix gives them.
template <class T, bool TransposedB, int Columns = 64>
__device__ void wgmma_rs(float* d, const unsigned (&a)[4], std::uint64_t b) {
  static_assert(Columns == 64 || Columns == 128 || Columns == 192);
  if constexpr (std::is_same_v<T, float>) {
    static_assert(!TransposedB, "TF32 operands cannot be transposed");
    SCALEBENCH_ANY_WIDTH_FROM_REGISTERS("k8.f32.tf32.tf32", "")
  } else if constexpr (std::is_same_v<T, __half>) {
    SCALEBENCH_16_BITS_FROM_REGISTERS("f16.f16")
  } else {
    static_assert(std::is_same_v<T, __nv_bfloat16>);
    SCALEBENCH_16_BITS_FROM_REGISTERS("bf16.bf16")
  }
}

}  // namespace scalebench::kernels::ptx
