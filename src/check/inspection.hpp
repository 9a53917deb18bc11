#pragma once

#include <functional>
#include <string>
#include <vector>

#include "check/evidence.hpp"
#include "check/supervisor.hpp"
#include "cluster/group.hpp"

namespace scalebench::check {

struct InspectionOptions {
  Level level = Level::quick;
  double burn_seconds = 0;
  std::vector<std::string> select_gpus{};
  std::string model{};
  std::function<void(const std::string&)> say = [](const std::string& /*stage*/) {};
};

// Collective over `nodes`, which has one rank on each node. Lists the node's GPUs, tests them all
// at once, then their links, and then the network. Rank 0 gets every node's evidence. Throws
// InputError on all ranks if a selector fits no GPU.
std::vector<NodeEvidence> inspect(cluster::Group& nodes, const std::string& host,
                                  const Supervisor& supervisor, const InspectionOptions& options);

}  // namespace scalebench::check
