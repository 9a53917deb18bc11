#pragma once

#include <optional>
#include <string>

#include "device/sensors.hpp"
#include "rules/verdict.hpp"

// Rules about what the driver has recorded. They need no load.
namespace scalebench::rules {

// One look at a GPU.
struct Sensed {
  device::Condition condition;
  device::Health health;
  std::optional<device::Xids> xids;  // absent if the kernel's log cannot be read
  double seconds = 0;                // since the node started
};

// The kernel's log, and the recovery action that the driver asks for.
Verdict judge_xids(const Sensed& sensed);

Verdict judge_ecc(const Sensed& sensed);
Verdict judge_remapped_rows(const device::Health& health);
Verdict judge_nvlinks(const std::string& gpu, const device::Health& health,
                      const device::Board& board);
Verdict judge_nvlink_errors(const Sensed& before, const Sensed& after);

}  // namespace scalebench::rules
