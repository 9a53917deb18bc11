#pragma once

#include "plan/ir/tensor.hpp"

namespace scalebench::plan {

// For some of a pass's `samples`, which are its images or its tokens: loss (f64) += their
// cross-entropies / samples; dlogits = loss_scale * the gradient of that. Only the first `classes`
// channels count: dlogits is 0 in the others. dlogits may be the logits themselves.
struct SoftmaxLoss {
  Tensor logits, labels, loss_scale;
  Tensor dlogits, loss;
  int classes = 0;
  int samples = 0;
};

}  // namespace scalebench::plan
