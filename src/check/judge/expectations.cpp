#include "check/judge/expectations.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "analysis/gpu_catalogue.hpp"

namespace scalebench::check {
namespace {

using results::ProbeCase;

constexpr double kGiB = 1 << 30;

// A rate of a healthy card, which is named as in the catalogue.
struct Reference {
  std::string_view gpu;
  Check check;
  double rate;
  std::string_view source;
  // The case must match these two, where they are given.
  double size = 0;
  int gpus = 0;
};

constexpr std::string_view kOwnH100 = "an H100 measured by scalebench";
constexpr std::string_view kOwnH200 = "an H200 measured by scalebench";
constexpr std::string_view kAzure = "the limit in Azure's node health checks";

constexpr auto kReferences = std::to_array<Reference>({
    {"H100 SXM", Check::bandwidth, 3024, kOwnH100},
    {"H100 SXM", Check::arithmetic, 65.1, kOwnH100},
    {"H100 SXM", Check::gemm, 648, kOwnH100},
    {"H100 SXM", Check::peer_copy, 335, kAzure},
    {"H100 SXM", Check::allreduce, 460, kAzure, 16 * kGiB, 8},
    {"H200", Check::bandwidth, 4149, kOwnH200},
    {"H200", Check::arithmetic, 65.4, kOwnH200},
    {"H200", Check::gemm, 644, kOwnH200},
    {"H200", Check::peer_copy, 335, kAzure},
    {"H200", Check::allreduce, 431, kAzure, 16 * kGiB, 8},
    {"A100 SXM4 40GB", Check::allreduce, 228, kAzure, 16 * kGiB, 8},
    {"A100 SXM4 80GB", Check::allreduce, 228, kAzure, 16 * kGiB, 8},
});

// What healthy cards reach of their peaks. They copy at 70 to 90%. An H100's host copies reach 67
// to 87% of its link, and its power limit holds its GEMMs to 65% of their rating.
constexpr double kOfBandwidth = 0.8;
constexpr double kOfFmaPeak = 0.97;
constexpr double kOfGemmPeak = 0.65;
constexpr double kOfPcie = 0.8;

std::string model_of(const std::string& gpu) {
  const analysis::GpuSpec* known = analysis::find_gpu(gpu);
  return known == nullptr ? gpu : known->name;
}

std::optional<Expected> from_reference(Check check, const ProbeCase& measured,
                                       const GpuEvidence& gpu) {
  // Without NVLink, as in a virtual machine with some of a board's GPUs, they do not apply.
  const bool linked = gpu.before && gpu.before->health.nvlinks_up > 0;
  if ((check == Check::peer_copy || check == Check::allreduce) && !linked) return std::nullopt;
  const std::string model = model_of(gpu.gpu.name);
  for (const Reference& one : kReferences) {
    if (one.gpu == model && one.check == check && (one.size == 0 || one.size == measured.size) &&
        (one.gpus == 0 || one.gpus == measured.gpus)) {
      return Expected{one.rate, std::string(one.source)};
    }
  }
  return std::nullopt;
}

// Generations 1 and 2 send 10 bits for 8, and later ones about 130 for 128.
double pcie_gb_per_sec(int generation, int lanes) {
  return lanes * (generation < 3 ? 0.25 * generation : std::ldexp(128.0 / 130, generation - 3));
}

// Its value is NaN where nothing is known.
Expected from_rating(Check check, const ProbeCase& measured, const GpuEvidence& gpu) {
  const analysis::GpuSpec* listed = analysis::find_gpu(gpu.gpu.name);
  const analysis::GpuSpec rated = listed == nullptr ? analysis::GpuSpec{} : *listed;
  const auto share = [](double part, double peak, std::string_view of, bool clocked = false) {
    return Expected{part * peak, fmt::format("{:.0f}% of {}", 100 * part, of), clocked};
  };
  constexpr std::string_view kCatalogue = "the catalogue's rating";
  if (check == Check::bandwidth) {
    return std::isnan(measured.ceiling)
               ? share(kOfBandwidth, rated.bandwidth_gb_per_sec, kCatalogue)
               : share(kOfBandwidth, measured.ceiling, "the card's memory clock times its bus");
  }
  if (check == Check::gemm) {
    return share(kOfGemmPeak, analysis::peak_tflops(rated, measured.variant), kCatalogue, true);
  }
  if (check == Check::arithmetic && listed != nullptr) {
    return share(kOfFmaPeak, rated.fp32_tflops, kCatalogue, true);
  }
  if (check == Check::arithmetic && gpu.rates.contains(Check::gemm)) {
    // A GEMM's ceiling is its rate at the top clock, and this one's is the peak at the clock that
    // it ran at.
    const ProbeCase& gemm = gpu.rates.at(Check::gemm);
    const double top_mhz = gemm.sm_clock_mhz * gemm.ceiling / gemm.rate.value;
    return share(kOfFmaPeak, measured.ceiling * top_mhz / measured.sm_clock_mhz,
                 "the card's cores times its top clock", true);
  }
  const Load& load = gpu.load;
  if ((check == Check::host_to_gpu || check == Check::gpu_to_host) && load.max_pcie_generation &&
      load.max_pcie_width) {
    return share(kOfPcie, pcie_gb_per_sec(*load.max_pcie_generation, *load.max_pcie_width),
                 fmt::format("PCIe {} x{}", *load.max_pcie_generation, *load.max_pcie_width));
  }
  return {};
}

// So that of two the faster sets the standard.
double upper_median(const std::vector<double>& sorted) { return sorted.at(sorted.size() / 2); }

bool has_rate(const ProbeCase& one) {
  return one.status == results::Status::ok && one.rate.value > 0;
}

}  // namespace

Expectations::Case Expectations::case_of(std::string_view probe, const std::string& gpu,
                                         const ProbeCase& one) {
  return {std::string(probe), model_of(gpu), one.variant, std::fmax(one.size, 0), one.gpus};
}

Expectations::Expectations(const std::vector<NodeEvidence>& nodes,
                           const results::Results& baseline) {
  const auto add_siblings = [&](const Measurements& found, const std::string& gpu) {
    for (const auto& [check, one] : found.rates) {
      if (has_rate(one))
        siblings_[case_of(definition_of(check).probe, gpu, one)].push_back(one.rate.value);
    }
  };
  for (const NodeEvidence& node : nodes) {
    // CPUs share their cores with other work.
    if (node.survey.rehearsal || node.gpus.empty()) continue;
    add_siblings(node, node.gpus.front().gpu.name);
    for (const GpuEvidence& gpu : node.gpus) add_siblings(gpu, gpu.gpu.name);
  }
  for (const results::Probe& probe : baseline.probes) {
    if (probe.source != results::Source::measured) continue;
    for (const ProbeCase& one : probe.cases) {
      if (has_rate(one)) baseline_[case_of(probe.name, probe.gpu, one)].push_back(one.rate.value);
    }
  }
  for (auto* cases : {&siblings_, &baseline_}) {
    for (auto& [key, rates] : *cases) std::ranges::sort(rates);
  }
  for (const results::RankRecord& rank : baseline.system.ranks) {
    if (!rank.uuid.empty()) ++gpus_by_model_and_host_[rank.gpu][rank.host];
  }
}

std::optional<Expected> Expectations::from_baseline(Check check, const ProbeCase& measured,
                                                    const std::string& gpu) const {
  const auto found = baseline_.find(case_of(definition_of(check).probe, gpu, measured));
  if (found == baseline_.end()) return std::nullopt;
  return Expected{upper_median(found->second), "the baseline"};
}

std::vector<Expected> Expectations::of(Check check, const ProbeCase& measured,
                                       const GpuEvidence& gpu) const {
  if (const auto given = from_baseline(check, measured, gpu.gpu.name)) return {*given};
  std::vector<Expected> all{
      from_reference(check, measured, gpu).value_or(from_rating(check, measured, gpu))};
  if (std::isnan(all.front().value)) all.clear();
  const auto alike = siblings_.find(case_of(definition_of(check).probe, gpu.gpu.name, measured));
  if (alike != siblings_.end() && alike->second.size() > 1) {
    all.push_back({upper_median(alike->second),
                   fmt::format("the median of {} like {}", alike->second.size(),
                               definition_of(check).scope == Scope::node ? "nodes" : "GPUs")});
  }
  return all;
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

int nvlinks_of_model(const std::string& gpu) {
  const std::map<std::string, int> links{
      {"A100 SXM4 40GB", 12}, {"A100 SXM4 80GB", 12}, {"H100 SXM", 18}, {"H200", 18}, {"B200", 18}};
  const auto found = links.find(model_of(gpu));
  return found == links.end() ? 0 : found->second;
}

}  // namespace scalebench::check
