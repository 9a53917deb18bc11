#pragma once

#include <string>
#include <vector>

#include "analysis/compare/gate/gate.hpp"

namespace scalebench::report {

// The three counts, and then what was not judged, a sentence for each reason.
std::vector<std::string> gate_summary(const analysis::Gate& gate);

// What passed in doubt, and then each failure.
std::vector<std::string> gate_complaints(const analysis::Gate& gate);

}  // namespace scalebench::report
