// The loss over a vocabulary that is split over several ranks.

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "device/cpu/actions.hpp"

namespace scalebench::device::cpu {
namespace {

double log_sum_exp(std::span<const double> values) {
  const double largest = *std::ranges::max_element(values);
  double total = 0;
  for (const double value : values) total += std::exp(value - largest);
  return largest + std::log(total);
}

}  // namespace

void execute(const Arena& arena, const plan::SummarizeLogits& a) {
  const auto labels = arena.read(a.labels), summary = arena.write(a.summary);
  for (int t = 0; t < a.logits.n; ++t) {
    const auto logits = arena.read(a.logits.rows(t, 1));
    const int label = static_cast<int>(labels[t]) - a.first;
    summary(t, 0) = log_sum_exp({logits.data(), logits.data() + a.classes});
    summary(t, 1) = label >= 0 && label < a.classes ? logits[label] : 0;
  }
}

void execute(const Arena& arena, const plan::SplitTokenLoss& a) {
  const plan::SoftmaxLoss& own = a.share;
  const auto labels = arena.read(own.labels), summaries = arena.read(a.summaries);
  const auto loss = arena.update(own.loss);
  const double factor = arena.read(own.loss_scale)[0] / own.samples;
  for (int t = 0; t < own.logits.n; ++t) {
    std::vector<double> log_sums;
    double of_label = 0;
    for (int row = t; row < a.summaries.n; row += own.logits.n) {
      log_sums.push_back(summaries(row, 0));
      of_label += summaries(row, 1);
    }
    const double log_sum = log_sum_exp(log_sums);
    loss[0] += (log_sum - of_label) / own.samples;
    const auto logits = arena.read(own.logits.rows(t, 1));
    const auto dlogits = arena.write(own.dlogits.rows(t, 1));
    const int label = static_cast<int>(labels[t]) - a.first;
    for (int c = 0; c < own.logits.c; ++c) {
      dlogits[c] =
          c < own.classes ? factor * (std::exp(logits[c] - log_sum) - (c == label ? 1 : 0)) : 0;
    }
  }
}

}  // namespace scalebench::device::cpu
