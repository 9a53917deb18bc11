#pragma once

#include <string>

#include "cards/gpu_catalogue.hpp"
#include "results/records.hpp"

// The model of one step on a card that is not at hand, as docs/predict.md gives it.
namespace scalebench::analysis {

struct OnOtherGpu {
  results::Status status = results::Status::ok;  // or out_of_memory, or unsupported
  std::string reason;
  results::Estimate speedup;  // over the point's own card, with its range
  double memory_bytes = results::kNoFigure;
};

// `point` is an `ok` one-GPU point of `curve`, with a batch size, and `file` holds their probes.
// The precision must be one of ours. Throws InputError if nothing is known of the point's own card.
OnOtherGpu scale_to_gpu(const results::Results& file, const results::Curve& curve,
                        const results::Point& point, const GpuSpec& target);

// Whether the point has a time for each operation. If not, its Plan's operations share the step.
bool has_profile(const results::Point& point);

}  // namespace scalebench::analysis
