#pragma once

#include <cstddef>
#include <vector>

#include "device/cpu/arena.hpp"

// One function for each action of plan/ir/operations.hpp but Collective and Fused, written to be
// read beside it. The functions that pass over all the weights compute in T; the others always
// compute in double.
namespace scalebench::device::cpu {

// convolution.cpp
template <class T>
void execute(const Arena& arena, const plan::ConvForward& a);
template <class T>
void execute(const Arena& arena, const plan::ConvDgrad& a);
template <class T>
void execute(const Arena& arena, const plan::ConvWgrad& a);
void execute(const Arena& arena, const plan::FusedConv1x1& a);
void execute(const Arena& arena, const plan::Transpose& a);

// normalization.cpp
void execute(const Arena& arena, const plan::ChannelSums& a);
void execute(const Arena& arena, const plan::Normalize& a);
void execute(const Arena& arena, const plan::ReluGradient& a);
void execute(const Arena& arena, const plan::NormalizeGradient& a);
void execute(const Arena& arena, const plan::FoldNorm& a);
void execute(const Arena& arena, const plan::FoldNormGradient& a);

// gating.cpp
void execute(const Arena& arena, const plan::ActivationGradient& a);
void execute(const Arena& arena, const plan::ImageSums& a);
void execute(const Arena& arena, const plan::Excite& a);
void execute(const Arena& arena, const plan::ExciteGradient& a);
void execute(const Arena& arena, const plan::ExciteWgrad& a);
void execute(const Arena& arena, const plan::ScaleRows& a);
void execute(const Arena& arena, const plan::ScaleRowsGradient& a);

double activated(plan::Activation activation, double v);
double derivative(plan::Activation activation, double v);

// Of the element at this place in the storage order.
inline int image_of(const Tensor& shape, std::size_t i) {
  return static_cast<int>(i / (shape.elements() / shape.n));
}

// pooling.cpp
void execute(const Arena& arena, const plan::MaxPool& a);
void execute(const Arena& arena, const plan::MaxPoolGradient& a);
void execute(const Arena& arena, const plan::AveragePool& a);
void execute(const Arena& arena, const plan::AveragePoolGradient& a);

// step.cpp
void execute(const Arena& arena, const plan::Randomize& a);
void execute(const Arena& arena, const plan::DrawLabels& a);
void execute(const Arena& arena, const plan::Dropout& a);
void execute(const Arena& arena, const plan::DrawBatch& a);
void execute(const Arena& arena, const plan::ScheduleRate& a);
void execute(const Arena& arena, const plan::SoftmaxLoss& a);
void execute(const Arena& arena, const plan::Fill& a);
void execute(const Arena& arena, const plan::FindOverflow& a);
void execute(const Arena& arena, const plan::FinishStep& a);
template <class T>
void execute(const Arena& arena, const plan::Convert& a);
template <class T>
void execute(const Arena& arena, const plan::Sgd& a);
void execute(const Arena& arena, const plan::GradientNorm& a);
template <class T>
void execute(const Arena& arena, const plan::AdamW& a);

// transformer.cpp
template <class T>
void execute(const Arena& arena, const plan::Gemm& a);
void execute(const Arena& arena, const plan::ClassifierLoss& a);
void execute(const Arena& arena, const plan::ScaleTokens& a);
void execute(const Arena& arena, const plan::Gelu& a);
void execute(const Arena& arena, const plan::GeluGradient& a);
void execute(const Arena& arena, const plan::SwiGlu& a);
void execute(const Arena& arena, const plan::SwiGluGradient& a);
void execute(const Arena& arena, const plan::LayerNorm& a);
void execute(const Arena& arena, const plan::LayerNormGradient& a);
void execute(const Arena& arena, const plan::Quantize& a);
void execute(const Arena& arena, const plan::TransposeFp8& a);
void execute(const Arena& arena, const plan::UpdateScales& a);

// Into either or both.
void store(const Arena& arena, const double* values, const Tensor& y, const plan::Fp8Copy& copy);

// rotary.cpp
void execute(const Arena& arena, const plan::Rotate& a);
void execute(const Arena& arena, const plan::RotateGradient& a);

// attention.cpp
void execute(const Arena& arena, const plan::Attention& a);
void execute(const Arena& arena, const plan::AttentionGradient& a);

// embedding.cpp
void execute(const Arena& arena, const plan::EmbedTokens& a);
void execute(const Arena& arena, const plan::EmbedPatches& a);
void execute(const Arena& arena, const plan::ScatterTokens& a);
void execute(const Arena& arena, const plan::BatchSum& a);
void execute(const Arena& arena, const plan::CopyTokens& a);

// split_loss.cpp
void execute(const Arena& arena, const plan::SummarizeLogits& a);
void execute(const Arena& arena, const plan::SplitTokenLoss& a);

// The parts of batch norm that fused actions share. Activations are unrounded, in storage order.

// A Norm's value at x, once its moments and running statistics have been written.
struct Affine {
  Affine(const Arena& arena, const plan::Norm& norm);
  double operator()(double x, int c) const { return (x - mean[c]) * slope[c] + shift[c]; }

  std::vector<double> mean, slope, shift;
};

void add_channel_sums(const Arena& arena, const Tensor& sums, const Tensor& shape, const double* x);
void add_gradient_sums(const Arena& arena, const plan::GradientSums& a, const Tensor& shape,
                       const double* g);
void write_norm_gradient(const Arena& arena, const plan::NormGradient& a, const double* g);

}  // namespace scalebench::device::cpu
