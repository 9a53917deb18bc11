#include "rules/expectations.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cards/gpu_catalogue.hpp"
#include "rules/limits.hpp"
#include "rules/links.hpp"

namespace scalebench::rules {
namespace {

using analysis::GpuSpec;
using results::ProbeCase;
using enum Expected::Kind;

constexpr double kGiB = 1 << 30;
constexpr std::string_view kRating = "the catalogue's rating";

Expected share_of(double share, double peak, std::string_view name, double floor,
                  Expected::Kind kind = usual) {
  return {share * peak, fmt::format("{:.0f}% of {}", 100 * share, name), floor, kind};
}

bool differ(double a, double b, double share) { return std::abs(a / b - 1) > share; }

// One name may stand for several cards: the driver calls the 64 GB and 94 GB H100s "NVIDIA H100".
bool has_listed_memory(const Measured& measured, const GpuSpec& card) {
  constexpr double kReservedShare = 0.12;  // for ECC and the driver
  constexpr double kClockShare = 0.05;
  return !differ(measured.memory_bytes / kGiB, card.memory_gb, kReservedShare) &&
         !(measured.rate == Rate::bandwidth &&
           differ(measured.one.ceiling, card.bandwidth_gb_per_sec, kClockShare));
}

// In the next three, `same` is the card if it is known to be the listed one, and otherwise blank.
Expected of_bandwidth(const ProbeCase& one, const GpuSpec& same) {
  if (same.healthy.bandwidth_gb_per_sec > 0 && !(same.healthy.bandwidth_gb_per_sec > one.ceiling)) {
    return {same.healthy.bandwidth_gb_per_sec, same.healthy.source, kLimits.gpu_rate};
  }
  if (std::isnan(one.ceiling)) {
    return share_of(kLimits.of_memory_peak, same.bandwidth_gb_per_sec, kRating, kLimits.gpu_rate);
  }
  return share_of(kLimits.of_memory_peak, one.ceiling, "the card's memory clock times its bus",
                  kLimits.gpu_rate);
}

Expected of_arithmetic(const Measured& measured, const GpuSpec& card, const GpuSpec& same) {
  // A GEMM's ceiling is its rate at the top clock. This one's is the peak at the clock that it had.
  const ProbeCase* gemm = measured.gemm;
  const double top_mhz =
      gemm == nullptr ? results::kNoFigure : gemm->sm_clock_mhz * gemm->ceiling / gemm->rate.value;
  const double own_peak = measured.one.ceiling * top_mhz / measured.one.sm_clock_mhz;
  if (same.healthy.fp32_tflops > 0 && !(same.healthy.fp32_tflops > own_peak)) {
    return {same.healthy.fp32_tflops, same.healthy.source, kLimits.gpu_rate};
  }
  const bool rated = card.fp32_tflops > 0 && !(card.fp32_tflops > own_peak);
  return share_of(kLimits.of_fma_peak, rated ? card.fp32_tflops : own_peak,
                  rated ? kRating : "the card's cores times its top clock", kLimits.gpu_rate,
                  at_full_clock);
}

// The figures are for one order, in the fastest precision that all cards of its age have.
Expected of_gemm(const ProbeCase& one, const GpuSpec& card, const GpuSpec& same) {
  if (one.size != kJudgedGemmOrder || one.variant != (card.tensor_tflops > 0 ? "fp16" : "fp32")) {
    return {};
  }
  if (same.healthy.gemm_tflops > 0) {
    return {same.healthy.gemm_tflops, same.healthy.source, kLimits.gpu_rate};
  }
  return share_of(kLimits.of_gemm_peak, analysis::peak_tflops(card, one.variant), kRating,
                  kLimits.gpu_rate, at_full_clock);
}

Expected least_of_pcie(const ProbeCase& one) {
  return share_of(kLimits.least_of_pcie_between_gpus, one.link_gb_per_sec, one.link, 1, least);
}

Expected of_allreduce(const ProbeCase& one, const GpuSpec& card) {
  constexpr int kWholeBoard = 8;
  // Smaller sums are bound by latency. Published figures are for the largest.
  if (one.size < kGiB / 16) return {};
  if (!over_nvlink(one)) return least_of_pcie(one);
  if (one.size < kGiB) {
    return share_of(kLimits.of_nvlink / 2, one.link_gb_per_sec, one.link, kLimits.link_rate);
  }
  const analysis::HealthyRates& healthy = card.healthy;
  if (one.gpus == kWholeBoard && one.size >= 8 * kGiB &&
      healthy.ring_gb_per_sec <= one.link_gb_per_sec) {
    return with_sharp(one) && healthy.sharp_gb_per_sec > 0
               ? Expected{healthy.sharp_gb_per_sec, healthy.sharp_source, kLimits.gpu_rate}
               : Expected{healthy.ring_gb_per_sec, healthy.ring_source, kLimits.gpu_rate};
  }
  return share_of(kLimits.of_nvlink, one.link_gb_per_sec, one.link, kLimits.link_rate);
}

// Its value is NaN where nothing is known.
Expected expected_of(const Measured& measured) {
  static const GpuSpec blank;
  const GpuSpec* listed = analysis::find_gpu(measured.gpu);
  const GpuSpec& card = listed == nullptr ? blank : *listed;
  const GpuSpec& same = has_listed_memory(measured, card) ? card : blank;
  const ProbeCase& one = measured.one;
  switch (measured.rate) {
    case Rate::bandwidth:
      return of_bandwidth(one, same);
    case Rate::arithmetic:
      return of_arithmetic(measured, card, same);
    case Rate::gemm:
      return of_gemm(one, card, same);
    case Rate::host_copy:
      return share_of(kLimits.of_pcie, one.link_gb_per_sec, one.link, kLimits.link_rate);
    case Rate::peer_copy:
      if (!over_nvlink(one)) return least_of_pcie(one);
      return share_of(kLimits.of_nvlink, one.link_gb_per_sec, one.link, kLimits.link_rate);
    case Rate::allreduce:
      return of_allreduce(one, same);
    default:
      return {};
  }
}

}  // namespace

double floor_of(const Measured& measured) {
  const bool nvlink = over_nvlink(measured.one);
  if (measured.rate <= Rate::training || (measured.rate == Rate::allreduce && nvlink)) {
    return kLimits.gpu_rate;
  }
  return kLimits.link_rate;
}

std::optional<Expected> from_hardware(const Measured& measured) {
  Expected expected = expected_of(measured);
  if (std::isnan(expected.value)) return std::nullopt;
  return expected;
}

Siblings::Key Siblings::key_of(const Measured& measured) {
  const ProbeCase& one = measured.one;
  // A copy's note says whether there is peer access.
  return {measured.rate,
          measured.gpu,
          std::fmax(std::round(measured.memory_bytes / kGiB / 4), 0),
          one.variant,
          std::fmax(one.size, 0),
          one.gpus,
          one.link + (measured.rate == Rate::peer_copy ? one.note : "")};
}

void Siblings::add(const Measured& measured) {
  if (!has_rate(measured.one)) return;
  std::vector<double>& rates = sorted_rates_[key_of(measured)];
  rates.insert(std::ranges::upper_bound(rates, measured.one.rate.value), measured.one.rate.value);
}

std::optional<Expected> Siblings::of(const Measured& measured) const {
  const auto alike = sorted_rates_.find(key_of(measured));
  if (alike == sorted_rates_.end() || alike->second.size() < 2) return std::nullopt;
  const bool other_paths = measured.rate == Rate::peer_copy && !over_nvlink(measured.one);
  return Expected{upper_median(alike->second),
                  fmt::format("the median of {} like {}", alike->second.size(),
                              measured.rate >= Rate::allreduce ? "nodes" : "GPUs"),
                  other_paths ? kLimits.pcie_peer_rate : floor_of(measured), siblings};
}

}  // namespace scalebench::rules
