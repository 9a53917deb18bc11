#pragma once

#include <optional>
#include <string>
#include <vector>

#include "check/evidence.hpp"
#include "check/judge/expectations.hpp"

// These give the evidence of a check to the rules in src/rules.
namespace scalebench::check {

// Nothing for a check that does not come from the sensors.
std::optional<Outcome> judge_sensors(Check check, const GpuEvidence& gpu);

// One for each node.
std::vector<Outcome> judge_network(const std::vector<NodeEvidence>& nodes,
                                   const Expectations& expectations);

// Sentences on what is known to slow the links of these GPUs; empty if nothing is.
std::string link_causes(const NodeEvidence& node, Paths paths);

}  // namespace scalebench::check
