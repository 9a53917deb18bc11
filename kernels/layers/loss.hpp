#pragma once

#include "kernels/common/token_rows.hpp"
#include "kernels/common/view.hpp"

namespace scalebench::kernels {

// loss += the cross-entropies / samples; dlogits = loss_scale * the gradient of that. Only the
// first `classes` channels count.
struct SoftmaxLoss {
  View logits, dlogits;
  const int* labels = nullptr;
  const float* loss_scale = nullptr;
  double* loss = nullptr;
  int classes = 0, samples = 0;
};

void softmax_loss(const SoftmaxLoss& a, const Queue& queue);

void summarize_logits(const View& logits, const TokenRows& labels, float* summary,
                      const Queue& queue);
void split_token_loss(const SoftmaxLoss& a, int first, const View& summaries, const Queue& queue);

}  // namespace scalebench::kernels
