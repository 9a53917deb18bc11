#pragma once

#include <cstddef>
#include <span>
#include <vector>

// Lasting changes in a series, as docs/history.md derives them.
namespace scalebench::analysis {

// A change is lasting if this many runs lie on each side of it.
inline constexpr std::size_t kLastingRuns = 3;

struct Steps {
  std::vector<std::size_t> starts;  // of each level; the first is 0
  std::vector<double> levels;
  std::vector<bool> stray;  // for each value: it is far from its neighbours, and is left out
};

// `values` are logarithms of rates, in the order of time. `deviation` is the scatter that is
// assumed, and `risk` the chance of finding a change where there is none.
Steps find_steps(std::span<const double> values, double deviation, double least_change,
                 double risk);

}  // namespace scalebench::analysis
