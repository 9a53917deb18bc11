#include "analysis/compare/history/changes.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "analysis/compare/outliers.hpp"
#include "results/statistics.hpp"

namespace scalebench::analysis {
namespace {

// In multiples of the scatter.
constexpr double kStrayDistance = 4;

// From the differences between neighbours, which a change touches only once.
double scatter_of(std::span<const double> values, double least) {
  constexpr double kMedianOfNormal = 0.6745;  // of the size of a standard normal value
  std::vector<double> sizes;
  for (std::size_t i = 1; i < values.size(); ++i) {
    sizes.push_back(std::abs(values[i] - values[i - 1]) / std::numbers::sqrt2);
  }
  const double rough = std::fmax(results::median(sizes) / kMedianOfNormal, least);
  std::erase_if(sizes, [&](double size) { return size > kStrayDistance * rough; });
  for (double& size : sizes) size *= size;
  return std::fmax(std::sqrt(results::mean(sizes)), least);
}

// It follows a lasting change, and no shorter one.
double median_around(std::span<const double> values, std::size_t index) {
  const std::size_t width = std::min(2 * kLastingRuns - 1, values.size());
  const std::size_t first = std::min(index - std::min(index, width / 2), values.size() - width);
  const auto window = values.subspan(first, width);
  return results::median({window.begin(), window.end()});
}

// The values from `first` up to `end`, cut before `at`.
struct Cut {
  std::size_t first = 0;
  std::size_t at = 0;
  std::size_t end = 0;
  double strength = -1;  // the difference of the two means, over its error at a scatter of 1
};

class StepFinder {
 public:
  StepFinder(std::span<const double> values, double scatter, double deviation, double risk)
      : count_(values.size()), scatter_(scatter), deviation_(deviation), risk_(risk) {
    for (const double value : values) sums_.push_back(sums_.back() + value);
  }

  [[nodiscard]] double mean(std::size_t first, std::size_t end) const {
    return (sums_[end] - sums_[first]) / static_cast<double>(end - first);
  }

  // Each level's start, and then the end.
  [[nodiscard]] std::vector<std::size_t> bounds(double least_change) const {
    std::vector<std::size_t> found = candidates();
    for (std::size_t before = 0; before != found.size();) {
      before = found.size();
      for (std::size_t i = 1; i + 1 < found.size(); ++i) {
        found[i] = best_cut(found[i - 1], found[i + 1]).at;
      }
      std::vector<std::size_t> kept{0};
      for (std::size_t i = 1; i + 1 < found.size(); ++i) {
        const Cut one = cut(kept.back(), found[i], found[i + 1]);
        const double change = std::abs(mean(one.at, one.end) - mean(one.first, one.at));
        if (change > least_change && is_clear(one)) kept.push_back(one.at);
      }
      kept.push_back(count_);
      found = std::move(kept);
    }
    return found;
  }

 private:
  [[nodiscard]] Cut cut(std::size_t first, std::size_t at, std::size_t end) const {
    const double error =
        std::sqrt(1 / static_cast<double>(at - first) + 1 / static_cast<double>(end - at));
    return {first, at, end, std::abs(mean(at, end) - mean(first, at)) / error};
  }

  [[nodiscard]] Cut best_cut(std::size_t first, std::size_t end) const {
    Cut best;
    for (std::size_t at = first + kLastingRuns; at + kLastingRuns <= end; ++at) {
      if (const Cut one = cut(first, at, end); one.strength > best.strength) best = one;
    }
    return best;
  }

  [[nodiscard]] bool is_clear(const Cut& one) const {
    constexpr double kFreedomOfARun = 0.6;  // neighbouring differences share a value
    constexpr double kTestsOfAPlace = 4;    // up and down, and in stretches of several lengths
    const auto runs = static_cast<double>(count_);
    const double limit = risk_ / kTestsOfAPlace / (runs - 2 * kLastingRuns + 1);
    // A short series says little of its own scatter, but no healthy one is wider than this.
    const double widest = std::fmax(2 * scatter_, kHealthyScatter * deviation_);
    return results::student_tail(one.strength / scatter_, kFreedomOfARun * (runs - 1)) < limit ||
           results::normal_tail(one.strength / widest) < limit;
  }

  // The best cut of stretches of every length, the strongest first. The short stretches find a dip,
  // which hardly moves the mean of a long one.
  [[nodiscard]] std::vector<std::size_t> candidates() const {
    std::vector<Cut> cuts;
    for (std::size_t length = count_; length >= 2 * kLastingRuns; length = length * 7 / 10) {
      for (std::size_t start = 0; start < count_; start += length / 3) {
        const std::size_t first = std::min(start, count_ - length);
        if (const Cut one = best_cut(first, first + length); is_clear(one)) cuts.push_back(one);
        if (first + length == count_) break;
      }
    }
    std::ranges::stable_sort(cuts, std::greater{}, &Cut::strength);
    std::set<std::size_t> found{0, count_};
    for (const Cut& one : cuts) {
      if (*found.upper_bound(one.first) >= one.end) found.insert(one.at);
    }
    return {found.begin(), found.end()};
  }

  std::size_t count_;
  double scatter_;
  double deviation_;
  double risk_;
  std::vector<double> sums_{0};
};

}  // namespace

Steps find_steps(std::span<const double> values, double deviation, double least_change,
                 double risk) {
  const double scatter = scatter_of(values, deviation / 2);
  Steps steps;
  std::vector<double> steady;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double usual = median_around(values, i);
    steps.stray.push_back(values.size() >= kLastingRuns &&
                          std::abs(values[i] - usual) >
                              std::fmax(kStrayDistance * scatter, least_change));
    steady.push_back(steps.stray.back() ? usual : values[i]);
  }
  const StepFinder finder(steady, scatter, deviation, risk);
  steps.starts = finder.bounds(least_change);
  for (std::size_t i = 1; i < steps.starts.size(); ++i) {
    steps.levels.push_back(finder.mean(steps.starts[i - 1], steps.starts[i]));
  }
  steps.starts.pop_back();
  return steps;
}

}  // namespace scalebench::analysis
