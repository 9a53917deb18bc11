#pragma once

#include <array>
#include <vector>

#include "kernels/conv/convolution.hpp"

// 1x1 convolutions with wgmma and TMA. They exist only where SCALEBENCH_SM90 is defined.
namespace scalebench::kernels {

// A tile has 128 rows and one of these widths. The width must divide the output's columns.
inline constexpr std::array kTileColumns{64, 128, 256};

// Blocks take their tiles from atomic counters in device memory, one for each column of tiles. The
// counters are zero before and after a kernel, and serve one stream.
inline constexpr int kTileCounters = 1024;

struct Conv1x1Tiling {
  int columns = 0;
  bool held = false;  // a block keeps its weights in shared memory, and so has a shorter pipeline
};

// The tilings that can run these shapes, the likeliest first; none if the kernel cannot run them.
// It reads only the views' shapes and types: a view with no channels is left out.
std::vector<Conv1x1Tiling> conv1x1_tilings(const FusedConv1x1& shapes);

void fused_conv1x1(const FusedConv1x1& arguments, Conv1x1Tiling tiling, unsigned* tile_counters,
                   const Queue& queue);

bool fits_conv1x1_backward(const Conv1x1Backward& shapes);
void conv1x1_backward(const Conv1x1Backward& arguments, unsigned* tile_counters,
                      const Queue& queue);

bool fits_wgrad_gemm(const View& dy, const View& x, int tile_columns);

// dw (f32, dy's channels x x's channels) += dy^T . x. A prologue that has a g stores dy.
void add_wgrad_gemm(const NormalizeGradient& prologue, const View& dy, const View& x, float* dw,
                    int tile_columns, const Queue& queue);

}  // namespace scalebench::kernels
