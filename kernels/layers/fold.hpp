#pragma once

#include "kernels/common/view.hpp"

// The small steps that fold a batch norm into the 1x1 convolution before it, as docs/step.md
// derives them. Weights are K filters x C channels, both multiples of 64; `input_sums` are the
// channel sums of the convolution's input.
namespace scalebench::kernels {

inline constexpr int kFoldChannels = 64;
inline constexpr int kMostFoldChannels = 1024;  // of fold_norm

// y[c][k] = x[k][c]
void transpose(const View& x, const View& y, const Queue& queue);

// From the input's Gram matrix. `spread` receives weights . covariance, which is computed with fp32
// FMAs whatever the weights' type.
struct FoldNorm {
  View weights;
  const float* gram = nullptr;
  const double* input_sums = nullptr;
  const float* scale = nullptr;
  const float* shift = nullptr;
  float* spread = nullptr;
  float* running = nullptr;
  float* moments = nullptr;
  float* multiplier = nullptr;
  float* offset = nullptr;
  double pixels = 0;
  float epsilon = 0;
  View scaled;                          // receives multiplier * weights
  const float* other_offset = nullptr;  // is added to the offset
};

void fold_norm(const FoldNorm& arguments, const Queue& queue);

// `wgrad` is the weight gradient that g would give with no batch norm. `sums` are the sums of g.
// `offset` is added to; the rest is overwritten.
struct FoldNormGradient {
  View weights;
  const float* spread = nullptr;
  const double* input_sums = nullptr;
  const float* scale = nullptr;
  const float* moments = nullptr;
  const float* wgrad = nullptr;
  const double* sums = nullptr;
  View dw, dscale, dshift, direct, feedback;
  float* offset = nullptr;
  double pixels = 0;
};

void fold_norm_gradient(const FoldNormGradient& arguments, const Queue& queue);

}  // namespace scalebench::kernels
