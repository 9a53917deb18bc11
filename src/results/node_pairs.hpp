#pragma once

#include "results/records.hpp"

namespace scalebench::results {

// An allreduce between two nodes.
struct NodePair {
  int first = 0;
  int second = 0;
  Estimate rate;
  double link_gb_per_sec = kNoFigure;  // the line rate of the node with the faster ports
};

}  // namespace scalebench::results
