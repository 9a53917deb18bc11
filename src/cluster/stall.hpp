#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>

// Tells a hang from slow work, and says whose it is.
namespace scalebench::cluster {

// What a watchdog knows of one rank. Times are seconds on that watchdog's clock.
struct Vitals {
  std::string host;
  double heard_at = 0;
  double advanced_at = 0;
  bool waiting = false;  // for other ranks
};

struct Phase {
  std::string name;
  std::string advice;  // for a hang in which every rank is alive
};

// The seconds between a rank's signs of life.
inline double report_period(double timeout) { return std::min(timeout / 10, 2.0); }

// The message, if a rank has been silent for `timeout` or none has got further in that time.
std::optional<std::string> find_stall(std::span<const Vitals> ranks, const Phase& phase, double now,
                                      double timeout);

}  // namespace scalebench::cluster
