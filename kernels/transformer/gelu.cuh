#pragma once

// GELU in its tanh form, to the precision of fp32.
namespace scalebench::kernels {

// (1 + tanh(z)) / 2 is the logistic function of 2z, which costs one exponential.
inline constexpr float kGeluLinear = 1.5957691216F;  // 2 * sqrt(2 / pi)
inline constexpr float kGeluCubic = kGeluLinear * 0.044715F;

__device__ inline float gelu_share(float x) {
  return __fdividef(1, 1 + __expf(-x * (kGeluLinear + kGeluCubic * x * x)));
}

__device__ inline float gelu_of(float x) { return x * gelu_share(x); }

__device__ inline float gelu_slope(float x) {
  const float share = gelu_share(x);
  return share + x * share * (1 - share) * (kGeluLinear + 3 * kGeluCubic * x * x);
}

}  // namespace scalebench::kernels
