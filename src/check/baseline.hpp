#pragma once

#include <string>
#include <vector>

#include "check/inspection.hpp"
#include "check/worker/machine.hpp"
#include "results/records.hpp"

// A baseline that is wrong would pass bad nodes in silence. Both functions throw InputError.
namespace scalebench::check {

// Its rates and its GPUs. It must hold no failure.
results::Results load_baseline(const std::string& path);

// It must have a rate that this check will measure, on one of the models of GPU in hand. Gives a
// notice for each model that it lacks.
std::vector<std::string> require_fit(const results::Results& baseline, const std::string& path,
                                     const Findings& surveyed, const TestOptions& options,
                                     const Sizes& sizes);

}  // namespace scalebench::check
