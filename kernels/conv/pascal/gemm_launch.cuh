#pragma once

#include "kernels/conv/pascal/loaders.cuh"
#include "kernels/conv/pascal/variants.hpp"

// The kernels that the `pascal` convolutions are put together from. Each overwrites its result.
namespace scalebench::kernels::pascal {

inline bool is_1x1(const Window& w) {
  return w.height == 1 && w.width == 1 && w.stride == 1 && w.pad_height == 0 && w.pad_width == 0;
}

// ---- weights.cu: weights as the main loop reads them, in f32 with a row for each k

// packed[tap][channel][filter] = factor * weights[filter][tap][channel]
void pack_for_forward(const View& weights, float factor, float* packed, const Queue& queue);

// Every stride-th row and column of a window, from the last of these back to the first.
struct TapSubset {
  int down = 0, across = 0;  // how many
  int last_row = 0, last_column = 0;
};

inline constexpr int kMostDgradStride = 2;
inline constexpr int kMostPhases = kMostDgradStride * kMostDgradStride;

struct TapSubsets {
  TapSubset of[kMostPhases];
  int stride = 1;
};

inline bool suit_dgrad_unpacked(const View& weights) {
  return weights.h * weights.w == 1 && weights.type == Type::f32;
}

// packed[subset][tap of that subset][filter][channel] = weights[filter][tap][channel]
void pack_for_dgrad(const View& weights, const TapSubsets& subsets, float* packed,
                    const Queue& queue);

// ---- terms.cu: a prologue's terms, once for all blocks

inline constexpr std::size_t terms_bytes(int channels) {
  return round_up(kTermsOf<NormalizeGradient> * sizeof(float) * channels, std::size_t{256});
}

void write_terms(const Prologue& prologue, float* table, const Queue& queue);

// ---- conv1x1.cu

// y = epilogue(x . weights). The products of a batch lie one after another in all three.
struct PixelGemm {
  GemmShape shape;
  Matrices x;
  const float* weights = nullptr;  // depth x columns
  View y;
  Epilogue epilogue{};
  int addend_stride = 1;
  NormalizeGradient prologue{};  // gives x, with the table of write_terms
  const float* terms = nullptr;
};

void pixel_gemm(const PixelGemm& gemm, const Tiling& tiling, const Queue& queue);

// ---- wgrad.cu

// partial_sums[split][batch] (rows x columns) = dy^T . x, over that split's part of the depth.
struct FilterGemm {
  GemmShape shape;
  Type type = Type::f32;
  const void* dy = nullptr;  // batch x depth x rows
  const void* x = nullptr;   // batch x depth x columns
  float* partial_sums = nullptr;
  bool adds = false;  // to the partial sums, instead of overwriting them
};

void filter_gemm(const FilterGemm& gemm, const Tiling& tiling, const Queue& queue);

// total = the sum of `splits` arrays of `count` values. It may be the first of them.
void add_splits(const float* partial_sums, int splits, int count, void* total, Type type,
                const Queue& queue);

std::vector<ConvVariant> wgrad_variants(const ConvOperands& shapes, int multiprocessors);

// ---- fused_winograd.cu

std::vector<ConvVariant> fused_winograd_variants(Direction direction, const ConvOperands& shapes,
                                                 int multiprocessors);
std::vector<Variant<Prologue, ConvOperands, Epilogue>> fused_winograd_prologue_variants(
    Direction direction, const ConvOperands& shapes, int multiprocessors);

}  // namespace scalebench::kernels::pascal
