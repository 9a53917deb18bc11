#include "rules/rates.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "cards/gpu_catalogue.hpp"
#include "rules/limits.hpp"
#include "rules/links.hpp"

namespace scalebench::rules {
namespace {

std::string_view advice_for(Rate rate) {
  if (rate <= Rate::training) return kClocks;
  if (rate == Rate::host_copy) return kSlot;
  return rate == Rate::network ? kNetwork : kPaths;
}

double limit_of(const Expected& expected) { return expected.floor * expected.value; }

Verdict against(const Measured& measured, const Expected& expected) {
  const results::Estimate& rate = measured.one.rate;
  Verdict verdict{Status::pass,
                  fmt::format("{:.0f}% of the expected rate, which is from {}.",
                              100 * rate.value / expected.value, expected.source),
                  rate.value, expected.value, expected.source};
  if (rate.value >= limit_of(expected)) return verdict;
  if (!(rate.high < limit_of(expected))) {
    verdict.status = Status::skip;
    add_sentence(verdict.message, "The samples are too unsteady to fail it.");
    return verdict;
  }
  verdict.status = Status::fail;
  verdict.advice = advice_for(measured.rate);
  if (expected.kind == Expected::Kind::least) {
    verdict.message = fmt::format("It is under {}, which no healthy node is.", expected.source);
  } else {
    add_sentence(verdict.message, fmt::format("Under {:.0f}% fails.", 100 * expected.floor));
  }
  return verdict;
}

Verdict judge_without_baseline(const Measured& measured, const Siblings& siblings) {
  const double rate = measured.one.rate.value;
  const char* why_unknown =
      "Nothing says what to expect. Give --baseline, or check like GPUs together.";
  std::optional<Expected> own = from_hardware(measured);
  if (own && own->kind == Expected::Kind::at_full_clock) {
    const auto limited = measured.gemm == nullptr ? std::nullopt : measured.gemm->power_limited;
    if (!limited) own->floor = kLimits.unknown_clock;
    if (limited == true && rate < limit_of(*own)) {
      why_unknown =
          "The card was at its power limit, so its rating cannot judge it. Give --baseline.";
      own.reset();
    }
  } else if (own && own->kind == Expected::Kind::least && rate >= limit_of(*own)) {
    why_unknown = "Over PCIe the rate depends on the board. Give --baseline.";
    own.reset();
  }
  const std::optional<Expected> alike = siblings.of(measured);
  if (!own && !alike) return {Status::skip, why_unknown, rate};
  if (!own || !alike) return against(measured, own ? *own : *alike);
  // The hardware's figure says more, so it is given unless the siblings' verdict is worse.
  const Verdict first = against(measured, *own);
  const Verdict second = against(measured, *alike);
  return first.status == Status::fail || second.status == Status::pass ? first : second;
}

bool lacks_sharp(const Measured& measured) {
  constexpr int kMostInARing = 4;  // NCCL chooses a ring for these anyway
  const analysis::GpuSpec* card = analysis::find_gpu(measured.gpu);
  const results::ProbeCase& one = measured.one;
  return measured.rate == Rate::allreduce && one.gpus > kMostInARing && over_nvlink(one) &&
         !with_sharp(one) && card != nullptr && card->healthy.sharp_gb_per_sec > 0;
}

}  // namespace

Verdict judge_rate(const Measured& measured, const Siblings& siblings,
                   std::optional<double> baseline) {
  const results::ProbeCase& one = measured.one;
  if (one.status != results::Status::ok) {
    const std::string message = fmt::format("There is no rate: {}.", one.reason);
    // A rate above its ceiling is the fault of the measurement.
    const bool wrong = one.status == results::Status::invalid && std::isnan(one.ceiling);
    if (!wrong) return {Status::skip, message};
    return failure(message, measured.rate <= Rate::training ? kReset : advice_for(measured.rate));
  }
  Verdict verdict = baseline ? against(measured, {*baseline, "the baseline", floor_of(measured)})
                             : judge_without_baseline(measured, siblings);
  if (lacks_sharp(measured)) {
    add_sentence(verdict.message,
                 "NCCL did not use NVLink SHARP, with which such a board sums about a quarter "
                 "faster.");
  }
  return verdict;
}

bool is_below_siblings(const Measured& measured, const Siblings& siblings) {
  const std::optional<Expected> alike = siblings.of(measured);
  return alike && measured.one.rate.high < limit_of(*alike);
}

const results::ProbeCase& typical_copy(std::span<const results::ProbeCase* const> copies) {
  std::vector<const results::ProbeCase*> kept(copies.begin(), copies.end());
  const auto broken = std::ranges::find_if(kept, [](auto* one) { return !has_rate(*one); });
  if (broken != kept.end()) return **broken;
  if (std::ranges::any_of(kept, [](auto* one) { return over_nvlink(*one); })) {
    std::erase_if(kept, [](auto* one) { return !over_nvlink(*one); });
  }
  // Peers may have different numbers of links.
  const bool known = std::ranges::all_of(kept, [](auto* one) { return one->link_gb_per_sec > 0; });
  std::ranges::sort(
      kept, {}, [&](auto* one) { return one->rate.value / (known ? one->link_gb_per_sec : 1); });
  return *kept.at(kept.size() / 2);
}

}  // namespace scalebench::rules
