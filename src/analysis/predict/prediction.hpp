#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analysis/predict/links.hpp"
#include "cards/gpu_catalogue.hpp"
#include "plan/ir/tensor.hpp"
#include "results/records.hpp"

namespace scalebench::analysis {

inline constexpr int kMaxPredictedGpus = 16384;

// What is absent is taken from the results or, with a notice, assumed.
struct PredictOptions {
  std::vector<int> gpu_counts;
  std::optional<int> gpus_per_node;
  std::optional<Link> link;
  std::optional<Link> network;
  std::vector<const GpuSpec*> gpus;  // to predict for; none means the file's own
  std::optional<int> accumulate;     // these two replace each curve's own
  std::optional<plan::DataType> allreduce_type;
  std::optional<double> parameters;  // of the file's one network that is not ours
};

struct Prediction {
  results::Results results;
  std::vector<std::string> notices;
};

// One curve for each one-GPU figure and card, repeats pooled. Throws InputError past the limit on
// points, and if `parameters` does not belong to one network.
Prediction predict(const results::Results& known, const PredictOptions& options);

}  // namespace scalebench::analysis
