#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "kernels/conv/convolution.hpp"

// Convolutions without tensor cores. All arithmetic is fp32, on values that are stored in f32 or
// f16, with channels in multiples of 4. Every kernel overwrites its result, dw included, and dw is
// f32 or of x's type.
namespace scalebench::kernels::pascal {

enum class Direction : std::uint8_t { forward, dgrad, wgrad };

// One way to run operands of one shape.
template <class... Operands>
struct Variant {
  std::string name;
  std::size_t workspace_bytes = 0;
  double extra_bytes = 0;  // written to the workspace, and read from it
  std::function<void(const Operands&..., void* workspace, const Queue&)> run;
  bool reversible = false;  // it heeds Queue::last_image_first
};

// The Epilogue is a forward_epilogue(), that of a DgradEpilogue, or empty for a wgrad.
using ConvVariant = Variant<ConvOperands, Epilogue>;

// Each of these gives the likeliest first, and none for shapes that it cannot run.
std::vector<ConvVariant> implicit_gemm_variants(Direction direction, const ConvOperands& shapes,
                                                int multiprocessors);
std::vector<ConvVariant> winograd_variants(Direction direction, const ConvOperands& shapes,
                                           int multiprocessors);
std::vector<Variant<FusedConv1x1>> conv1x1_variants(const FusedConv1x1& shapes,
                                                    int multiprocessors);

// The Epilogue has at most a bias and an addend.
std::vector<ConvVariant> linear_variants(Direction direction, const ConvOperands& shapes,
                                         const Epilogue& epilogue, int multiprocessors);

// forward: x = factor . transpose(weights) + bias, and y = gelu(x)
// dgrad:   y = (factor . weights) * gelu'(x), and sums += y over the tokens. y may be x itself.
struct GeluLinear {
  Direction direction = Direction::forward;
  View factor, weights, bias, x, y;
  double* sums = nullptr;
};

std::vector<Variant<GeluLinear>> gelu_linear_variants(const GeluLinear& shapes,
                                                      int multiprocessors);

// With a prologue: a 3 x 3 forward convolution's norm, or its wgrad's gradient; and the gradient
// before a 1x1 dgrad.
std::vector<Variant<Prologue, ConvOperands, Epilogue>> winograd_prologue_variants(
    Direction direction, const ConvOperands& shapes, int multiprocessors);
std::vector<Variant<NormalizeGradient, FusedConv1x1>> conv1x1_prologue_variants(
    const FusedConv1x1& shapes, int multiprocessors);

}  // namespace scalebench::kernels::pascal
