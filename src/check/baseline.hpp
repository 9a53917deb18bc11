#pragma once

#include <string>
#include <vector>

#include "check/inspection.hpp"
#include "check/worker/machine.hpp"
#include "results/records.hpp"

// A baseline that is wrong would pass bad nodes in silence.
namespace scalebench::check {

// Its rates and its GPUs. Throws InputError if it holds a failure.
results::Results load_baseline(const std::string& path);

// Throws InputError unless it has a rate that this check will measure, on one of the models of GPU
// in hand. Gives a notice for each model that it lacks.
std::vector<std::string> require_fit(const results::Results& baseline, const std::string& path,
                                     const Findings& surveyed, const TestOptions& options,
                                     const Sizes& sizes);

// Whether rates were measured, and none was judged by the baseline. Some cases, such as a GEMM's
// precision, are known only once the GPU is open.
bool went_unused(const results::Results& checked);

}  // namespace scalebench::check
