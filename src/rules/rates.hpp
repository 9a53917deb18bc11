#pragma once

#include <optional>
#include <span>

#include "rules/expectations.hpp"
#include "rules/verdict.hpp"

// The rule for every rate of a GPU, or of the links within a node.
namespace scalebench::rules {

// A baseline's rate decides alone. Otherwise the rate must reach both what the hardware should give
// and what its siblings give.
Verdict judge_rate(const Measured& measured, const Siblings& siblings,
                   std::optional<double> baseline = {});

// Whether a rate that failed is under its siblings' too.
bool is_below_siblings(const Measured& measured, const Siblings& siblings);

// The copy that stands for one GPU's copies to its peers, of which there must be one. A bad GPU is
// every other GPU's slowest peer, so this is the median, over NVLink if there is any. A copy that
// has no rate comes before all others.
const results::ProbeCase& typical_copy(std::span<const results::ProbeCase* const> copies);

}  // namespace scalebench::rules
