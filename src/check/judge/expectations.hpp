#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "check/evidence.hpp"
#include "results/records.hpp"
#include "rules/expectations.hpp"

namespace scalebench::check {

// What the rates of a check are set against: each other, and the baseline.
class Expectations {
 public:
  Expectations(const std::vector<NodeEvidence>& nodes, const results::Results& baseline);

  // The median of the baseline's like cases, on this model of GPU.
  [[nodiscard]] std::optional<double> from_baseline(Check check, const results::ProbeCase& measured,
                                                    const Gpu& gpu) const;

  // `gpu` made the measurement, or for a node's rate is the node's first.
  [[nodiscard]] Outcome judge(Check check, const results::ProbeCase& measured,
                              const GpuEvidence& gpu) const;

  // As many as the baseline has on this host or, if it has only other hosts, on most of them.
  [[nodiscard]] std::optional<int> gpu_count(const NodeEvidence& node) const;

 private:
  using Case = std::tuple<std::string, std::string, std::string, double, int>;
  static Case case_of(std::string_view probe, const std::string& gpu,
                      const results::ProbeCase& one);

  // Sorted rates, by the link or the memory that they had, and by the slot that the GPU was in.
  struct Rates {
    std::map<std::string, std::vector<double>> by_hardware, by_slot;
  };

  rules::Siblings siblings_;
  std::map<Case, Rates> baseline_;
  std::map<std::string, std::map<std::string, int>> gpus_by_model_and_host_;
};

}  // namespace scalebench::check
