#include "analysis/compare/outliers.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "results/statistics.hpp"

namespace scalebench::analysis {
namespace {

// No healthy fleet scatters by this multiple of the assumed deviation, so a wider one cannot excuse
// a slow host.
constexpr double kWidestScatter = 5;

// Two groups have a gap between them, of this multiple of their scatter.
constexpr double kLeastGap = 2;

constexpr double kCollapseRisk = 0.005;

// In a smaller fleet, looking for several outliers at once would raise the risk.
constexpr std::size_t kLargeFleet = 25;
constexpr double kSmallFleetRiskShare = 0.02;

// Welford's running mean and variance.
class Reference {
 public:
  void add(double value) {
    const double change = value - mean_;
    mean_ += change / ++count_;
    squares_ += change * (value - mean_);
  }

  // The chance that one more value is this low, if the values scatter by `deviation`.
  [[nodiscard]] double chance_given(double value, double deviation) const {
    return results::normal_tail(distance(value) / deviation);
  }

  // The same, from their own scatter. It takes two values.
  [[nodiscard]] double chance(double value) const {
    return results::student_tail(distance(value) / std::sqrt(squares_ / (count_ - 1)), count_ - 1);
  }

  [[nodiscard]] double mean() const { return mean_; }
  [[nodiscard]] double squares() const { return squares_; }

 private:
  [[nodiscard]] double distance(double value) const {
    return (mean_ - value) / std::sqrt(1 + 1 / count_);
  }

  double count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

// The size of the lower of two groups that the rising values fall into; 0 if they do not.
std::size_t lower_group(std::span<const double> values, double deviation, double risk) {
  const std::size_t count = values.size();
  if (count < 2 * kSmallestGroup) return 0;
  std::vector<Reference> upper(count + 1);
  for (std::size_t i = count; i-- > 0;) (upper[i] = upper[i + 1]).add(values[i]);
  const auto all = static_cast<double>(count);
  Reference lower;
  std::size_t best = 0;
  double best_t = 0;
  for (std::size_t size = 1; size + kSmallestGroup <= count; ++size) {
    lower.add(values[size - 1]);
    const double scatter =
        std::fmax(std::sqrt((lower.squares() + upper[size].squares()) / (all - 2)), deviation);
    if (size < kSmallestGroup || values[size] - values[size - 1] < kLeastGap * scatter) continue;
    const auto low = static_cast<double>(size);
    const double distance =
        (upper[size].mean() - lower.mean()) / std::sqrt(1 / low + 1 / (all - low));
    const double chance = std::fmin(
        results::student_tail(distance / scatter, all - 2),
        results::normal_tail(distance / std::fmax(2 * scatter, kHealthyScatter * deviation)));
    // Any choice of that many values could have been the lower group, at any of the sizes. The
    // sizes count twice, because a large fleet shows a split so clearly that it needs less risk.
    const double choices = std::lgamma(all + 1) - std::lgamma(low + 1) -
                           std::lgamma(all - low + 1) + 2 * std::log(all - 3);
    if (std::log(chance) + choices < std::log(risk) && distance / scatter > best_t) {
      best = size;
      best_t = distance / scatter;
    }
  }
  return best;
}

}  // namespace

std::size_t below_fastest_group(std::span<const double> values, double deviation, double collapse,
                                double risk) {
  if (values.size() < kFewestHosts) return 0;
  const double second = values[values.size() - kSmallestGroup];
  if (second - values.back() <= collapse) values = values.first(values.size() - 1);
  std::size_t slow = std::ranges::upper_bound(values, second + collapse) - values.begin();
  while (const std::size_t more = lower_group(values.subspan(slow), deviation, risk)) slow += more;
  return slow;
}

// Rosner's generalised ESD test, on one side. Each value is set against the higher ones alone, from
// the middle down, so that two slow hosts cannot hide each other.
std::vector<std::size_t> low_outliers(std::span<const double> values, double deviation,
                                      double risk) {
  const std::size_t count = values.size();
  if (count < kFewestHosts) return {};
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t index) { return values[index]; });

  Reference higher;
  for (; !order.empty(); order.pop_back()) {
    const double value = values[order.back()];
    const bool several = order.size() > 1 && count < kLargeFleet;
    const double limit = risk * (several ? kSmallFleetRiskShare : 1) / static_cast<double>(count);
    if (order.size() <= count / 2 && higher.chance_given(value, deviation) < limit &&
        (higher.chance(value) < limit ||
         higher.chance_given(value, kWidestScatter * deviation) < limit)) {
      break;
    }
    higher.add(value);
  }
  return order;
}

std::vector<std::size_t> collapsed_runs(std::span<const results::Estimate> baseline,
                                        std::span<const results::Estimate> candidate,
                                        double deviation, std::size_t tests) {
  if (baseline.empty()) return {};
  Reference reference;
  for (const results::Estimate& run : baseline) reference.add(std::log(run.value));
  const double limit = kCollapseRisk / static_cast<double>(tests);
  std::vector<std::size_t> collapsed;
  for (std::size_t run = 0; run < candidate.size(); ++run) {
    const double value = std::log(candidate[run].value);
    if (reference.chance_given(value, kHealthyScatter * deviation) < limit &&
        (baseline.size() < 3 || reference.chance(value) < limit)) {
      collapsed.push_back(run);
    }
  }
  return collapsed;
}

}  // namespace scalebench::analysis
