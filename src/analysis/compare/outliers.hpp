#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "results/records.hpp"

// Single rates that stand out, as docs/gate.md derives them. `deviation` is the scatter between
// runs that is assumed, as a share. A vector holds indices.
namespace scalebench::analysis {

inline constexpr std::size_t kFewestHosts = 3;

// One host alone may be a freak, so it is never a yardstick.
inline constexpr std::size_t kSmallestGroup = 2;

// Healthy runs may scatter by this multiple of the assumed deviation.
inline constexpr double kHealthyScatter = 3;

// The values that lie below the others by more than the others' scatter explains. They are
// logarithms of rates. `risk` is the chance of finding one where there is none.
std::vector<std::size_t> low_outliers(std::span<const double> values, double deviation,
                                      double risk);

// How many of the rising logarithms of rates lie below the fastest group; 0 if they are one group.
// Those that are `collapse` under the group's second value, a negative number, always do.
std::size_t below_fastest_group(std::span<const double> values, double deviation, double collapse,
                                double risk);

// The candidate's runs that lie far below the baseline, whatever the candidate's other runs gave.
// The risk is shared among `tests` runs.
std::vector<std::size_t> collapsed_runs(std::span<const results::Estimate> baseline,
                                        std::span<const results::Estimate> candidate,
                                        double deviation, std::size_t tests);

}  // namespace scalebench::analysis
