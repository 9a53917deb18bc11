#include "check/judge/expectations.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "cards/gpu_catalogue.hpp"
#include "rules/rates.hpp"

namespace scalebench::check {
namespace {

using results::ProbeCase;
using rules::upper_median;

std::string model_of(const std::string& gpu) {
  const analysis::GpuSpec* known = analysis::find_gpu(gpu);
  return known == nullptr ? gpu : known->name;
}

// What sets a case's rate, besides the model of GPU. It is empty if that is not known.
std::string hardware_of(std::string_view probe, const ProbeCase& one) {
  return probe == "memory" && one.ceiling > 0 ? fmt::format("{:.2g}", one.ceiling) : one.link;
}

rules::Measured measured_by(const GpuEvidence& gpu, Check check, const ProbeCase& one) {
  const auto gemm = gpu.rates.find(Check::gemm);
  return {definition_of(check).rate, one, gpu.gpu.name, gpu.memory_bytes,
          gemm == gpu.rates.end() ? nullptr : &gemm->second};
}

}  // namespace

Expectations::Case Expectations::case_of(std::string_view probe, const std::string& gpu,
                                         const ProbeCase& one) {
  return {std::string(probe), model_of(gpu), one.variant, std::fmax(one.size, 0), one.gpus};
}

Expectations::Expectations(const std::vector<NodeEvidence>& nodes,
                           const results::Results& baseline) {
  for (const NodeEvidence& node : nodes) {
    // CPUs share their cores with other work.
    if (node.survey.rehearsal || node.gpus.empty()) continue;
    for (const auto& [check, one] : node.rates)
      siblings_.add(measured_by(node.gpus.front(), check, one));
    for (const GpuEvidence& gpu : node.gpus) {
      for (const auto& [check, one] : gpu.rates) siblings_.add(measured_by(gpu, check, one));
    }
  }
  const std::vector<results::RankRecord>& ranks = baseline.system.ranks;
  for (const results::Probe& probe : baseline.probes) {
    if (probe.source != results::Source::measured) continue;
    for (const ProbeCase& one : probe.cases) {
      if (!rules::has_rate(one)) continue;
      Rates& rates = baseline_[case_of(probe.name, probe.gpu, one)];
      const auto insert = [&](std::vector<double>& sorted) {
        sorted.insert(std::ranges::upper_bound(sorted, one.rate.value), one.rate.value);
      };
      insert(rates.by_hardware[hardware_of(probe.name, one)]);
      // A copy from a `probe` file may go to any peer.
      const bool has_slot = probe.name == "transfer" && !one.peer && one.rank >= 0 &&
                            std::cmp_less(*one.rank, ranks.size());
      if (has_slot) insert(rates.by_slot[ranks[*one.rank].pci_address]);
    }
  }
  for (const results::RankRecord& rank : ranks) {
    if (!rank.uuid.empty()) ++gpus_by_model_and_host_[rank.gpu][rank.host];
  }
}

// The same slot comes first, so that a link which has become narrower fails. So does a node's only
// kind of link, for a collective.
std::optional<double> Expectations::from_baseline(Check check, const ProbeCase& measured,
                                                  const Gpu& gpu) const {
  const Definition& definition = definition_of(check);
  const auto found = baseline_.find(case_of(definition.probe, gpu.name, measured));
  if (found == baseline_.end()) return std::nullopt;
  const auto& [by_hardware, by_slot] = found->second;
  if (!gpu.pci_address.empty() && by_slot.contains(gpu.pci_address)) {
    return upper_median(by_slot.at(gpu.pci_address));
  }
  const std::string own = hardware_of(definition.probe, measured);
  if (by_hardware.contains(own)) return upper_median(by_hardware.at(own));
  if (by_hardware.size() > 1) return std::nullopt;
  const auto& [other, rates] = *by_hardware.begin();
  const double rate = upper_median(rates);
  const bool maybe_alike = (own.empty() || other.empty()) && !(rate > measured.link_gb_per_sec);
  return definition.scope == Scope::node || maybe_alike ? std::optional(rate) : std::nullopt;
}

Outcome Expectations::judge(Check check, const ProbeCase& measured, const GpuEvidence& gpu) const {
  return rules::judge_rate(measured_by(gpu, check, measured), siblings_,
                           from_baseline(check, measured, gpu.gpu));
}

std::optional<int> Expectations::gpu_count(const NodeEvidence& node) const {
  int own = 0;
  for (const auto& [model, hosts] : gpus_by_model_and_host_) {
    if (hosts.contains(node.host)) own += hosts.at(node.host);
  }
  if (own > 0) return own;
  if (node.gpus.empty()) return std::nullopt;
  const auto alike = gpus_by_model_and_host_.find(node.gpus.front().gpu.name);
  if (alike == gpus_by_model_and_host_.end()) return std::nullopt;
  std::vector<double> counts;
  for (const auto& [host, count] : alike->second) counts.push_back(count);
  std::ranges::sort(counts);
  return static_cast<int>(upper_median(counts));
}

}  // namespace scalebench::check
