#pragma once

#include <optional>

#include "device/sensors.hpp"
#include "rules/health.hpp"
#include "rules/verdict.hpp"

// Rules about the sensors of a GPU at work.
namespace scalebench::rules {

// The sensors over a stretch of work. Shares are of the readings.
struct Load {
  double hot_share = results::kNoFigure;
  double braked_share = results::kNoFigure;
  double capped_share = results::kNoFigure;
  double temperature_c = results::kNoFigure;  // the highest
  double clock_mhz = results::kNoFigure;      // while it was throttled, if it ever was
  double max_clock_mhz = results::kNoFigure;
  double power_w = results::kNoFigure;
  double highest_power_w = results::kNoFigure;
  double power_limit_w = results::kNoFigure;
  double default_power_limit_w = results::kNoFigure;
  std::optional<int> pcie_generation, max_pcie_generation, pcie_width, max_pcie_width;
};

// Whether the card met its default power limit, which is normal and excuses a low clock.
std::optional<bool> power_limited(const Load& load);

// A pass may have a message, about a power limit that was lowered a little.
Verdict judge_throttling(const Load& load);

Verdict judge_temperature(const Load& load, const device::Health& health);
Verdict judge_pcie_width(const Load& load, const device::Board& board);
Verdict judge_pcie_generation(const Load& load, const device::Board& board);
Verdict judge_pcie_replays(const Sensed& before, const Sensed& after, const Load& load);

}  // namespace scalebench::rules
