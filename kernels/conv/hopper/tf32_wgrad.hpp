#pragma once

#include "kernels/conv/convolution.hpp"

// Wgrads of f32 operands with wgmma, which add to dw. The factors are rounded to TF32. They exist
// only where SCALEBENCH_SM90 is defined.
namespace scalebench::kernels {

// Any window, with at least 32 channels a side.
bool fits_tf32_wgrad_gemm(const ConvOperands& shapes);
// A prologue that has a g stores the dy of `operands`. It has no ReLU mask.
void add_tf32_wgrad_gemm(const NormalizeGradient& prologue, const ConvOperands& operands,
                         const Queue& queue);

// Likewise, but only 3 x 3 of stride 1 and padding 1.
bool fits_tf32_halo_wgrad(const ConvOperands& shapes);
void add_tf32_halo_wgrad(const NormalizeGradient& prologue, const ConvOperands& operands,
                         const Queue& queue);

}  // namespace scalebench::kernels
