#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cards/gpu_catalogue.hpp"
#include "results/records.hpp"

namespace scalebench::analysis {

// The way between two GPUs of a node, or between two nodes, as an allreduce sees it.
struct Link {
  std::string name;
  double gb_per_sec = 0;  // bus bandwidth, as nccl-tests defines it
  double hop_us = 0;
  bool measured = false;
};

// Nothing for a name that docs/predict.md does not list.
std::optional<Link> link_named(std::string_view name);
std::optional<Link> network_named(std::string_view name);

struct Placement {
  int gpus = 1;
  int nodes = 1;
};

// From the allreduce probe over the most GPUs of one node, or of several. Nothing without one.
std::optional<Link> measured_link(const results::Results& results, bool between_nodes);

// What the launch, its allreduce probe or its points had, if it spanned nodes or several GPUs.
std::optional<int> gpus_per_node(const results::Results& results);

// The slowest that the launch found between the GPUs of a node.
std::optional<Link> recorded_link(const results::Results& results);

// What to assume for this card where nothing is known.
Link usual_link(const GpuSpec& gpu);

double allreduce_ms(double bytes, Placement placement, const Link& link, const Link& network);

}  // namespace scalebench::analysis
