#pragma once

#include "kernels/conv/convolution.hpp"

// A 3 x 3 convolution of stride 1 and padding 1 as an implicit GEMM with wgmma, between multiples
// of 64 channels in TF32, and to multiples of 128 in 16 bits. It exists only where SCALEBENCH_SM90
// is defined.
namespace scalebench::kernels {

bool fits_conv3x3_forward(const ConvOperands& shapes);
bool fits_conv3x3_dgrad(const ConvOperands& shapes);

// A prologue that has a y stores the x of `operands`. The epilogue has only sums; or, with no
// prologue, only an offset, a ReLU and its mask.
void conv3x3_forward(const Normalize& prologue, const ConvOperands& operands,
                     const Epilogue& epilogue, const Queue& queue);

// The workspace has the size of the weights.
void conv3x3_dgrad(const ConvOperands& operands, const DgradEpilogue& epilogue, void* workspace,
                   const Queue& queue);

}  // namespace scalebench::kernels
