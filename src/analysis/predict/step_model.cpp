#include "analysis/predict/step_model.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

namespace scalebench::analysis {
namespace {

// A rank's delays even out over a step that is longer than this.
constexpr double kShortStepMs = 250;

// No program moves fewer or more bytes than this, beside a Plan with no fusion.
constexpr double kLeastTraffic = 0.35;
constexpr double kMostTraffic = 4;

// Of that many standard normal values; Blom's rule, which is within 5%.
double expected_maximum(int count) {
  const double beyond = 0.625 / (count + 0.25);
  double low = 0;
  double high = 8;
  while (high - low > 1e-6) {
    const double middle = (low + high) / 2;
    (std::erfc(middle / std::sqrt(2)) / 2 > beyond ? low : high) = middle;
  }
  return low;
}

double sum_over_compute(const Outline& outline, const auto& ms_of) {
  double sum = 0;
  for (const Outline::Pass& pass : outline.passes) {
    for (const Outline::Operation& operation : pass.operations) {
      if (!operation.beside) sum += pass.count * ms_of(operation.cost);
    }
  }
  return sum;
}

double transfer_ms(const StepModel& step, const Outline::Transfer& transfer) {
  const double bytes = transfer.bytes / transfer.calls / step.assumptions.bandwidth;
  return transfer.calls * links::collective_ms(transfer.kind, bytes,
                                               transfer.gpus.value_or(step.gpus), transfer.stride,
                                               step.fabric);
}

// The compute runs in order, more slowly while a collective is on its way. So do the collectives.
double pass_ms(const StepModel& step, const Outline::Pass& pass, const Pace& pace) {
  const double interference = step.assumptions.interference;
  std::vector<double> ends;
  ends.reserve(pass.operations.size());
  double compute_free = 0;
  double link_free = 0;
  for (const Outline::Operation& operation : pass.operations) {
    double& free = operation.beside ? link_free : compute_free;
    for (const int earlier : operation.waits_for) free = std::max(free, ends[earlier]);
    double ms = operation.transfer ? transfer_ms(step, *operation.transfer)
                                   : step.card.ms(operation.cost, pace);
    if (!operation.beside) {
      ms += interference * std::clamp(link_free - compute_free, 0.0, ms / (1 - interference));
    }
    ends.push_back(free += ms);
  }
  return std::max(compute_free, link_free);
}

}  // namespace

double StepModel::compute_ms(const Pace& pace) const {
  return sum_over_compute(*outline, [&](const OperationCost& cost) { return card.ms(cost, pace); });
}

double StepModel::least_ms() const {
  return sum_over_compute(*outline, [&](const OperationCost& cost) { return card.least_ms(cost); });
}

double StepModel::sustained_ms() const {
  return sum_over_compute(*outline,
                          [&](const OperationCost& cost) { return card.sustained_ms(cost); });
}

results::LostTime StepModel::time(const Pace& pace) const {
  results::LostTime lost{compute_ms(pace), 0, 0, 0};
  if (gpus == 1) return lost;
  double all_ms = 0;
  for (const Outline::Pass& pass : outline->passes)
    all_ms += pass.count * pass_ms(*this, pass, pace);
  lost.communication_ms = std::max(all_ms - lost.ideal_ms, 0.0);
  lost.stragglers_ms = assumptions.jitter * expected_maximum(gpus) *
                       std::sqrt(lost.ideal_ms * std::min(lost.ideal_ms, kShortStepMs));
  return lost;
}

double StepModel::ms(const Pace& pace) const { return total_ms(time(pace)); }

std::optional<Pace> StepModel::pace_for(double step_ms, const Pace& like,
                                        double traffic_exponent) const {
  const Pace shares{.attention = like.attention, .update = like.update};
  const double modelled_ms = compute_ms(shares);
  const auto pace_at = [&](double wanted_compute_ms) {
    Pace pace = shares;
    pace.traffic = std::clamp(std::pow(wanted_compute_ms / modelled_ms, traffic_exponent),
                              kLeastTraffic, kMostTraffic);
    pace.scale = wanted_compute_ms / compute_ms(pace);
    return pace;
  };
  if (gpus == 1) return pace_at(step_ms);

  // The compute takes most of the step, or at least what the card's peak allows.
  constexpr double kLeastShare = 0.02;
  double low = std::clamp(least_ms(), kLeastShare * step_ms, step_ms / 2);
  double high = step_ms;
  if (ms(pace_at(low)) > step_ms) return std::nullopt;
  while (high - low > 1e-5 * step_ms) {
    const double middle = (low + high) / 2;
    (ms(pace_at(middle)) < step_ms ? low : high) = middle;
  }
  return pace_at(low);
}

}  // namespace scalebench::analysis
