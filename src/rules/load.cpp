#include "rules/load.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "device/pcie.hpp"
#include "rules/limits.hpp"

namespace scalebench::rules {
namespace {

constexpr const char* kUnreported = "The driver does not report it.";
constexpr const char* kChipToChip = "NVLink-C2C joins it to the CPU, in place of PCIe.";

bool is_lowered(const Load& load) { return load.power_limit_w < load.default_power_limit_w; }

bool draws_little(const Load& load) {
  return load.highest_power_w < kLimits.power_under_a_cap * load.power_limit_w;
}

// Such as "Heat slowed its clock to 900 of 1980 MHz."
std::string slowed_by(const std::string& cause, const Load& load) {
  if (std::isnan(load.clock_mhz + load.max_clock_mhz)) return cause + " slowed its clock.";
  return fmt::format("{} slowed its clock to {:.0f} of {:.0f} MHz.", cause, load.clock_mhz,
                     load.max_clock_mhz);
}

Verdict judge_power_cap(const Load& load) {
  const double percent = 100 * load.capped_share;
  if (draws_little(load) && load.clock_mhz < kLimits.clock_under_a_cap * load.max_clock_mhz) {
    return failure(
        fmt::format("{} It drew only {:.0f} W, and its limit is {:.0f} W.",
                    slowed_by("A power cap", load), load.highest_power_w, load.power_limit_w),
        "Check the server's own power cap in its BMC, and the card's power cables.", percent, 0);
  }
  if (!is_lowered(load)) return {Status::pass};
  const std::string message =
      fmt::format("Its power limit is {:.0f} W, below its default of {:.0f} W.", load.power_limit_w,
                  load.default_power_limit_w);
  if (load.power_limit_w >= kLimits.lowered_power_limit * load.default_power_limit_w) {
    return {Status::pass, message};
  }
  return failure(message, "Raise it with nvidia-smi --power-limit.", percent, 0);
}

}  // namespace

std::optional<bool> power_limited(const Load& load) {
  if (std::isnan(load.capped_share)) return std::nullopt;
  return load.capped_share > 0 && !is_lowered(load) && !draws_little(load);
}

Verdict judge_throttling(const Load& load) {
  const double share = std::fmax(load.hot_share, load.braked_share);
  if (std::isnan(share)) return {Status::skip, kUnreported};
  if (load.hot_share > kLimits.throttled_readings) {
    const std::string heat = std::isnan(load.temperature_c)
                                 ? "Heat"
                                 : fmt::format("Heat ({:.0f} C)", load.temperature_c);
    return failure(slowed_by(heat, load), "Improve its cooling.", 100 * share, 0);
  }
  if (load.braked_share > kLimits.throttled_readings) {
    return failure(slowed_by("A hardware brake", load), "Check its power supply and cables.",
                   100 * share, 0);
  }
  if (!(load.capped_share > kLimits.throttled_readings)) return {Status::pass, "", 100 * share, 0};
  const Verdict cap = judge_power_cap(load);
  return cap.status == Status::fail ? cap : Verdict{Status::pass, cap.message, 100 * share, 0};
}

Verdict judge_temperature(const Load& load, const device::Health& health) {
  const double limit = health.slowdown_temperature_c.value_or(results::kNoFigure);
  const double highest = load.temperature_c;
  if (std::isnan(limit + highest)) return {Status::skip, kUnreported, highest};
  const std::string message =
      fmt::format("It {} the temperature at which it slows down{}.",
                  highest >= limit ? "reached" : "stayed below",
                  load.power_w > 0 ? fmt::format(", at {:.0f} W", load.power_w) : "");
  if (highest >= limit) return failure(message, kCooling, highest, limit, "the driver");
  return {Status::pass, message, highest, limit, "the driver"};
}

// NVML's maximum is the card's own, whatever its header says. Only sysfs knows the slot's.
Verdict judge_pcie_width(const Load& load, const device::Board& board) {
  if (board.chip_to_chip) return {Status::skip, kChipToChip};
  if (!load.pcie_width || !load.max_pcie_width) return {Status::skip, kUnreported};
  const double lanes = *load.pcie_width;
  const double of_card = *load.max_pcie_width;
  if (lanes >= of_card) return {Status::pass, "", lanes, of_card, "the driver"};
  if (board.slot_width) {
    const double most = std::min<double>(*board.slot_width, of_card);
    if (lanes < most) {
      return failure(
          fmt::format("It has {} of the {} PCIe lanes that its slot gives.", lanes, most), kSlot,
          lanes, most, "its slot");
    }
    return {Status::pass,
            fmt::format("Its slot is wired with {} lanes. The card could use {}.", most, of_card),
            lanes, most, "its slot"};
  }
  // The GPUs of a board with NVSwitches are all wired alike. Of only two, neither is the odd one.
  if (board.nvswitch && board.like_gpus > 2 && lanes < board.most_pcie_width) {
    return failure(fmt::format("It has {} PCIe lanes, and other GPUs of its board have {}.", lanes,
                               board.most_pcie_width),
                   kSlot, lanes, board.most_pcie_width, "the node's like GPUs");
  }
  return {Status::skip,
          fmt::format("It uses {} of its {} lanes. That may be the board's design, and the slot's "
                      "width is not reported.",
                      lanes, of_card),
          lanes};
}

Verdict judge_pcie_generation(const Load& load, const device::Board& board) {
  constexpr int kOldestHost = 3;
  if (board.chip_to_chip) return {Status::skip, kChipToChip};
  if (!load.pcie_generation || !load.max_pcie_generation) return {Status::skip, kUnreported};
  const double now = *load.pcie_generation;
  const double most = *load.max_pcie_generation;
  if (now >= most) return {Status::pass, "", now, most, "the driver"};
  const std::string message =
      fmt::format("Under load it ran PCIe generation {}, and it could run {}.", now, most);
  if (board.virtual_machine && now >= kOldestHost) {
    return {Status::skip, message + " That may be its host's design, which a guest cannot see.",
            now};
  }
  return failure(message, kSlot, now, most, "the driver");
}

Verdict judge_pcie_replays(const Sensed& before, const Sensed& after, const Load& load) {
  constexpr double kMinute = 60;
  if (!before.health.pcie_replays || !after.health.pcie_replays) return {Status::skip, kUnreported};
  const double replays = *after.health.pcie_replays - *before.health.pcie_replays;
  const double bits_a_second =
      1e9 * device::pcie_transfers(load.pcie_generation.value_or(3)) * load.pcie_width.value_or(16);
  const double a_minute = std::ceil(kLimits.pcie_bit_errors * bits_a_second * kMinute);
  const double minutes = std::max(1.0, (after.seconds - before.seconds) / kMinute);
  const double allowed = std::max(kLimits.pcie_replays_in_any_check, std::ceil(a_minute * minutes));
  if (replays <= allowed) return {Status::pass, "", replays, 0};
  return failure(fmt::format("Its PCIe link repeated {} packets during the check. A sound link "
                             "repeats {} at most in that time.",
                             replays, allowed),
                 kSlot, replays, 0);
}

}  // namespace scalebench::rules
