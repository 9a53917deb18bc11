#pragma once

#include <span>
#include <string>

#include "results/acceptance.hpp"

namespace scalebench::report {

// HTML: a row for each node, in the order given, and a column for each check.
std::string acceptance_grid(std::span<const results::CheckedNode> nodes);

}  // namespace scalebench::report
