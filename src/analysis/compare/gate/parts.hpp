#pragma once

#include <span>
#include <string>
#include <vector>

#include "analysis/compare/gate/gate.hpp"

// What apply_gate does.
namespace scalebench::analysis {

// Why a subject fails or is in doubt; by default it passes.
struct Assessment {
  Standing standing = Standing::passed;
  std::string reason;
};

// Some runs against earlier ones. Among the runs of `one_host`, a slow one is a bad night; among
// several it may be a host that was always slow. `probe` is null for training.
Assessment assess_rates(std::span<const results::Estimate> before,
                        std::span<const results::Estimate> now, bool one_host,
                        const results::Probe* probe, const CompareOptions& options);

// Each piece of the baseline's work, and each piece of the others'.
void judge_work(const Comparison& comparison, Gate& gate);

// The runs that left out some of the baseline's work, where other runs did not.
void judge_partial_runs(const Comparison& comparison, Gate& gate);

// Each host against its fleet, and each failure that a file stores.
void judge_hosts(const Comparison& comparison, Gate& gate);

void judge_histories(const Comparison& comparison, Gate& gate);

std::string subject_of(const PointPool& pool);
std::string subject_of(const CasePool& pool);

// Such as "is slower, at 0.900 of the baseline, which is under 0.97".
std::string slowness_text(double ratio, const std::string& yardstick, double least);

}  // namespace scalebench::analysis
