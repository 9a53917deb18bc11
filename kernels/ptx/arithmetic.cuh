#pragma once

// Arithmetic that CUDA C++ has no function for.
namespace scalebench::kernels::ptx {

// sm_80. Unlike fmaxf, this returns NaN if either value is NaN.
__device__ inline float max_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// sm_80. Rounds a float's bits to the nearest TF32, which mma.sync would only cut short. Ties go
// away from zero before sm_90, which has a quicker instruction for ties to even.
__device__ inline unsigned cvt_tf32(unsigned bits) {
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
#endif
  return bits;
}

// a * b, clamped to [0, 1]. Subnormal factors count as zero, and NaN gives zero.
__device__ inline float mul_ftz_sat(float a, float b) {
  float product = 0;
  asm("mul.ftz.sat.f32 %0, %1, %2;" : "=f"(product) : "f"(a), "f"(b));
  return product;
}

// sm_75. It errs by at most one rounding of fp16.
__device__ inline float tanh_approx(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

inline constexpr float kLog2OfE = 1.4426950409F;

// 2 to the power x. Subnormal results become zero.
__device__ inline float ex2_ftz(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// From sm_89 on. It rounds to even, and saturates.
__device__ inline unsigned short cvt_e4m3x2(float high, float low) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

// From sm_89 on. It rounds to even, and saturates.
__device__ inline unsigned short cvt_e5m2x2(float high, float low) {
  unsigned short pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

}  // namespace scalebench::kernels::ptx
