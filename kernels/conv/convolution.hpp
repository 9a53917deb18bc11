#pragma once

#include "kernels/common/view.hpp"
#include "kernels/layers/norm.hpp"
#include "kernels/layers/pool.hpp"

// The arguments of our convolutions, which are the same in every generation. Operands are dense and
// channels-last: an activation is a matrix of pixels x channels, and the weights are filters x
// window rows x window columns x channels. In formulas, `?` marks what may be left out.
namespace scalebench::kernels {

// What a fused convolution does with its fp32 product v, before y is rounded and stored:
//
//   y = relu?(multiplier? * v + (offset or bias)? + addend?), and 0 where relu_mask? is 0
//   mask? = y > 0
//   sums? += (sum of y, sum of y^2), or
//   gradient_sums? += (sum of y, sum of y * (x - mean)?)
struct Epilogue {
  const float* multiplier = nullptr;  // one for each channel, like offset and bias
  const float* offset = nullptr;
  View bias;  // of y's type
  View addend;
  bool relu = false;
  View relu_mask, mask;  // one bit for each value of y
  double* sums = nullptr;
  GradientSums gradient_sums;

  [[nodiscard]] __host__ __device__ bool has_sums() const {
    return sums != nullptr || gradient_sums.sums != nullptr;
  }
};

// What a fused convolution computes as it loads a factor: at most one of these, with one norm each.
// It stores the result for its other readers.
struct Prologue {
  Normalize norm;              // gives x
  NormalizeGradient gradient;  // gives dy

  explicit operator bool() const { return norm.first.x || gradient.g; }
};

// A convolution in one of its three directions. Each overwrites one operand, or adds to it:
//
//   forward  y = conv(x, weights)
//   dgrad    x holds dx, and y holds dy: dx is overwritten
//   wgrad    weights hold dw in f32, and y holds dy: dw is added to
struct ConvOperands {
  Window window;
  View x, weights, y;
};

// A forward convolution with a bias also has a ReLU.
inline Epilogue forward_epilogue(const View& bias, double* sums) {
  Epilogue epilogue;
  epilogue.bias = bias;
  epilogue.relu = static_cast<bool>(bias);
  epilogue.sums = sums;
  return epilogue;
}

// dx = v + addend?, and 0 where relu_mask? is 0. sums? are those of dx, and need a relu_mask.
struct DgradEpilogue {
  View addend, relu_mask;
  GradientSums sums;
};

inline Epilogue epilogue_of(const DgradEpilogue& dgrad) {
  Epilogue epilogue;
  epilogue.addend = dgrad.addend;
  epilogue.relu_mask = dgrad.relu_mask;
  epilogue.gradient_sums = dgrad.sums;
  return epilogue;
}

// A 1x1 convolution of stride 1, which is a GEMM, with the whole Epilogue. On tensor cores, f32
// factors are rounded to TF32.
//
//   v = x . weights^T + extra_factor * (extra_x . extra_weights^T)?
//
// One second GEMM may take the rounded y before it leaves the SM:
//
//   back-to-back GEMM  next_y = y . next_weights^T; `sums` are then those of next_y
//   wgrad GEMM         wgrad (f32, y's channels x wgrad_x's channels) += y^T . wgrad_x
struct FusedConv1x1 {
  View x, weights, extra_x, extra_weights;
  float extra_factor = 1;
  const float* multiplier = nullptr;
  const float* offset = nullptr;
  View addend;
  int addend_stride = 1;  // the addend has values only for every n-th row and column of an image
  bool relu = false;
  View relu_mask, y, mask;
  double* sums = nullptr;
  GradientSums gradient_sums;
  View next_weights, next_y;
  View wgrad_x;
  float* wgrad = nullptr;
};

// The backward pass of a 1x1 convolution and of the batch norm after it. `norm` gives dy, which is
// not stored. dw (f32) += dy^T . x, and `dgrad` has dy in place of its own x.
struct Conv1x1Backward {
  NormalizeGradient norm;
  View x, dw;
  FusedConv1x1 dgrad;
};

inline Epilogue epilogue_of(const FusedConv1x1& a) {
  return {a.multiplier, a.offset, {},     a.addend,       a.relu,
          a.relu_mask,  a.mask,   a.sums, a.gradient_sums};
}

}  // namespace scalebench::kernels
