#pragma once

#include <cstddef>

#include "kernels/common/view.hpp"

namespace scalebench::kernels {

// src/plan/ir/transformer_operations.hpp has the formulas.
struct AttentionGradient {
  View qkv, y, dy, dqkv;
  const float* log_sums;
  double* dqkv_sums;  // optional
  int heads;
  bool causal;
};

// 16 bits, and heads of 64 channels.
bool fits_attention_gradient(const AttentionGradient& a);
std::size_t attention_gradient_workspace(const AttentionGradient& a, const Queue& queue);
void attention_gradient(const AttentionGradient& a, void* workspace, const Queue& queue);

}  // namespace scalebench::kernels
