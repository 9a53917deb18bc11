#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "analysis/diagnosis/rules.hpp"
#include "cards/gpu_catalogue.hpp"
#include "results/naming.hpp"
#include "results/roofline.hpp"
#include "results/statistics.hpp"
#include "rules/network.hpp"
#include "rules/rates.hpp"
#include "text/text.hpp"

// These pick from a file the cases that `check` would measure, and give them to the same rules.
namespace scalebench::analysis {
namespace {

using results::ProbeCase;
using rules::Rate;
using Cases = std::vector<const ProbeCase*>;

bool names_a_rank(const results::Results& results, const std::optional<int>& rank) {
  return rank && *rank >= 0 && std::cmp_less(*rank, results.system.ranks.size());
}

// A collective over the first ranks belongs to rank 0's node.
int rank_of(const ProbeCase& one) { return one.rank.value_or(0); }

// The `ok` cases of a measured probe's variant, at their largest size or the GEMM's judged one.
Cases judged_cases(const results::Results& results, std::string_view name,
                   std::string_view variant) {
  Cases cases;
  double size = 0;
  for (const results::Probe& probe : results.probes) {
    if (probe.name != name || probe.source != results::Source::measured) continue;
    for (const ProbeCase& one : probe.cases) {
      if (one.variant != variant || !rules::has_rate(one)) continue;
      if (variant == "all" ? one.nodes != 1 : !one.rank) continue;
      if (!names_a_rank(results, rank_of(one))) continue;
      cases.push_back(&one);
      size = std::fmax(size, one.size);
    }
  }
  if (name == "gemm" && std::ranges::count(cases, rules::kJudgedGemmOrder, &ProbeCase::size) > 0) {
    size = rules::kJudgedGemmOrder;
  }
  std::erase_if(cases, [&](const ProbeCase* one) { return one->size < size || one->size > size; });
  return cases;
}

Cases typical_copies(const Cases& copies) {
  std::map<int, Cases> by_rank;
  for (const ProbeCase* one : copies) by_rank[*one->rank].push_back(one);
  Cases typical;
  for (const auto& [rank, own] : by_rank) typical.push_back(&rules::typical_copy(own));
  return typical;
}

struct Judged {
  Rate rate;
  const char *probe, *variant;
};

constexpr auto kJudged = std::to_array<Judged>({
    {Rate::arithmetic, "fma", "fp32"},
    {Rate::gemm, "gemm", "fp16"},
    {Rate::gemm, "gemm", "fp32"},
    {Rate::bandwidth, "memory", "copy"},
    {Rate::host_copy, "transfer", "host-to-gpu"},
    {Rate::host_copy, "transfer", "gpu-to-host"},
    {Rate::peer_copy, "transfer", "gpu-to-gpu"},
    {Rate::allreduce, "allreduce", "node"},
    {Rate::allreduce, "allreduce", "all"},
});

const char* rule_name(Rate rate, bool below_siblings) {
  if (rate == Rate::allreduce) return "slow-node";
  if (rate > Rate::training) return "slow-link";
  return below_siblings ? "slow-gpu" : "below-rating";
}

std::string slow_rate_text(const results::Results& results, const Judged& judged,
                           const ProbeCase& one, const rules::Verdict& verdict) {
  const results::RankRecord& rank = results.system.ranks[rank_of(one)];
  const std::string lead =
      judged.rate == Rate::allreduce
          ? fmt::format("{} sums among its own GPUs at {:.3g} GB/s.", rank.host, one.rate.value)
          : fmt::format("In the {} {} probe, rank {}'s GPU ({} on {}) reaches {:.1f} {}{}.",
                        judged.variant, judged.probe, *one.rank, rank.uuid, rank.host,
                        one.rate.value, one.unit,
                        one.peer ? fmt::format(" to rank {}", *one.peer) : "");
  return fmt::format("{} {} {}", lead, verdict.message, verdict.advice);
}

std::string power_limit_advice(const results::GpuRecord& gpu) {
  const GpuSpec* rated = find_gpu(gpu.name);
  if (rated != nullptr && gpu.power_limit_w < 0.95 * rated->power_w) {
    return fmt::format(
        "Its power limit is {:.0f} W, below its rated {:.0f} W; nvidia-smi --power-limit sets it.",
        gpu.power_limit_w, rated->power_w);
  }
  return "It was at its power limit, which is normal for a busy card.";
}

// The run has judged each reason's share of the readings. The record has only their sum, which is
// enough if the power limit is not among them.
bool is_throttled_by_a_fault(const results::Point& point, const results::GpuRecord& gpu) {
  return !text::contains(gpu.throttle_reasons, "power_cap") ||
         std::ranges::any_of(point.warnings, [&](const results::Warning& warning) {
           return warning.kind == "throttling" && warning.uuid == gpu.uuid && warning.hardware;
         });
}

std::string throttling_cause(const results::GpuRecord& gpu, bool fault) {
  if (!fault) return power_limit_advice(gpu);
  if (gpu.throttle_reasons == "power_cap") {
    return fmt::format("A power cap held it to {:.0f} W: check its power limit and the server's.",
                       gpu.power_w);
  }
  return "Heat or a hardware brake slowed it: check its cooling and its power supply.";
}

}  // namespace

Findings slow_rates(const results::Results& results) {
  std::map<int, const ProbeCase*> gemms;  // by rank
  for (const char* variant : {"fp32", "fp16"}) {
    for (const ProbeCase* one : judged_cases(results, "gemm", variant)) gemms[*one->rank] = one;
  }
  Findings findings;
  std::set<std::pair<bool, int>> named;  // whether for a link, and the rank
  for (const Judged& judged : kJudged) {
    Cases cases = judged_cases(results, judged.probe, judged.variant);
    if (judged.rate == Rate::peer_copy) cases = typical_copies(cases);
    std::vector<rules::Measured> all;
    rules::Siblings siblings;
    for (const ProbeCase* one : cases) {
      const results::RankRecord& rank = results.system.ranks[rank_of(*one)];
      // CPU ranks share their cores with one another.
      if (!(rank.compute_capability > 0)) continue;
      siblings.add(all.emplace_back(
          rules::Measured{judged.rate, *one, rank.gpu, rank.memory_bytes, gemms[rank_of(*one)]}));
    }
    for (const rules::Measured& measured : all) {
      const rules::Verdict verdict = rules::judge_rate(measured, siblings);
      const int rank = rank_of(measured.one);
      if (verdict.status != rules::Status::fail) continue;
      if (!named.emplace(judged.rate > Rate::training, rank).second) continue;
      findings.push_back({rule_name(judged.rate, rules::is_below_siblings(measured, siblings)),
                          slow_rate_text(results, judged, measured.one, verdict), true, rank});
    }
  }
  return findings;
}

Findings slow_nodes(const results::Results& results) {
  std::vector<results::NodePair> pairs;
  for (const ProbeCase* one : judged_cases(results, "allreduce", "pair")) {
    // A small sum is bound by latency, and not by the ports.
    constexpr double kLargeBytes = 64 << 20;
    if (!names_a_rank(results, one->peer)) continue;
    pairs.push_back({*one->rank, *one->peer, one->rate,
                     one->size < kLargeBytes ? results::kNoFigure : one->link_gb_per_sec});
  }
  std::vector<double> own_rates;
  for (const ProbeCase* one : judged_cases(results, "allreduce", "node")) {
    own_rates.push_back(one->rate.value);
  }
  Findings findings;
  for (const auto& [rank, verdict] : rules::judge_pairs(pairs, results::median(own_rates))) {
    if (verdict.status != rules::Status::fail) continue;
    const std::string after_it = verdict.message.substr(verdict.message.find(' '));
    findings.push_back({"slow-node",
                        results.system.ranks[rank].host + after_it + " " + verdict.advice, true,
                        rank});
  }
  return findings;
}

Findings held_back_clocks(const results::Results& results) {
  const results::NamesIn names(results);
  Findings findings;
  std::pair<bool, double> worst{true, 1};  // a fault comes first, and then the lowest clock
  for (const results::Curve& curve : results.curves) {
    for (const results::Point& point : curve.points) {
      for (const results::GpuRecord& gpu : point.telemetry) {
        const double share = gpu.sm_clock_mhz / gpu.max_sm_clock_mhz;
        if (!(share < 0.95 && gpu.throttled_share >= 0.5)) continue;
        const bool fault = is_throttled_by_a_fault(point, gpu);
        if (std::pair(!fault, share) >= worst) continue;
        worst = {!fault, share};
        // The shipped results name no machine.
        const std::string card =
            gpu.uuid.empty() ? "the " + gpu.name : gpu.uuid + " on " + gpu.host;
        findings = {{"throttling",
                     fmt::format("During {}, {} ran at {:.0f} of its {:.0f} MHz. {}",
                                 names.of(curve, point), card, gpu.sm_clock_mhz,
                                 gpu.max_sm_clock_mhz, throttling_cause(gpu, fault)),
                     fault}};
      }
    }
  }
  return findings;
}

Findings double_precision(const results::Results& results) {
  // It answers a question about the card, so it stays out of a sweep's diagnosis.
  if (!results.curves.empty() || judged_cases(results, "fma", "fp64").empty()) return {};
  const results::ProbeRates probed(results.probes);
  const double fp64 = probed.best("fma", "fp64");
  const double fp32 = probed.best("fma", "fp32");
  if (!(fp32 / fp64 > 0)) return {};
  std::string text = fmt::format(
      "The GPU's FMA peak is {:.2f} TFLOP/s in fp64, which is 1/{:.0f} of its {:.2f} in fp32.",
      fp64, fp32 / fp64, fp32);
  const double share64 = 100 * probed.best("gemm", "fp64") / fp64;
  const double share32 = 100 * probed.best("gemm", "fp32") / fp32;
  if (share64 > 0 && share32 > 0) {
    text += fmt::format(
        " In fp32, cuBLAS reaches {:.0f}% of the FMA peak. In fp64 it reaches {:.0f}%{}.", share32,
        share64, share64 > 105 ? ", because it uses tensor cores" : "");
  }
  return {
      {"fp64",
       text +
           " Code that is limited by memory bandwidth takes twice as long in fp64, on any card."}};
}

}  // namespace scalebench::analysis
