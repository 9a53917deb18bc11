#pragma once

#include <cstddef>
#include <ctime>
#include <string>
#include <vector>

#include "analysis/compare/readings.hpp"

namespace scalebench::analysis {

struct DatedRun : Reading {
  std::time_t time = 0;
  double ratio = results::kNoFigure;  // to the first runs
  bool stray = false;                 // far from its neighbours
};

// Runs at one rate. Each level but the first starts with a lasting change.
struct Level {
  std::size_t first_run = 0;
  std::size_t end_run = 0;
  double rate = results::kNoFigure;
  double factor = results::kNoFigure;  // its rate over that of the level before
  // What else changed, on the run that is this many after its first. Noise can move a change a bit.
  std::vector<std::string> differences;
  int differences_offset = 0;
};

// One system's runs of one work, from the oldest.
struct History {
  std::string name;  // of the system, with whatever tells it from others that ran at the same time
  std::vector<DatedRun> runs;
  std::vector<Level> levels;  // empty if no run has a rate
  bool is_long = false;       // enough dates to show a change, and not just one run on each host

  [[nodiscard]] const DatedRun& last() const { return runs.back(); }
};

}  // namespace scalebench::analysis
