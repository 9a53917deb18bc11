#pragma once

#include "kernels/conv/convolution.hpp"

// Halo convolutions run the commonest 16-bit small-channel shapes at about the speed of the memory:
// 3 x 3 from 16, 32 or 64 channels to as many, and the forward pass of a stem (64 filters of 7 x 7,
// stride 2, 4 channels). The 3 x 3 wgrad also takes any multiples of 64 channels. They exist only
// where SCALEBENCH_SM90 is defined.
namespace scalebench::kernels {

bool fits_halo_forward(const ConvOperands& shapes);
bool fits_halo_dgrad(const ConvOperands& shapes);
bool fits_halo_wgrad(const ConvOperands& shapes);

void halo_forward(const ConvOperands& operands, const View& bias, double* sums, const Queue& queue);
void halo_dgrad(const ConvOperands& operands, const DgradEpilogue& epilogue, const Queue& queue);
void add_halo_wgrad(const ConvOperands& operands, const Queue& queue);

// With a prologue, which stores the x or the dy of `operands`. Only for 3 x 3, and a norm's
// gradient has no ReLU mask.
bool fits_halo_normalizing_forward(const ConvOperands& shapes);
void halo_normalizing_forward(const Normalize& norm, const ConvOperands& operands, const View& bias,
                              double* sums, const Queue& queue);
void add_halo_norm_wgrad(const NormalizeGradient& norm, const ConvOperands& operands,
                         const Queue& queue);

// The wgrad of a stem whose dy is never stored: dy is what max_pool_gradient would write. The pool
// has a batch norm, and a 3 x 3 window of stride 2, padded by 0 or 1.
bool fits_pooled_wgrad(const Window& window, const View& x, const MaxPoolGradient& pool);
void add_pooled_wgrad(const View& x, const View& dw, const MaxPoolGradient& pool,
                      const Queue& queue);

}  // namespace scalebench::kernels
