#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "check/evidence.hpp"
#include "check/node_tests.hpp"
#include "check/supervisor.hpp"
#include "cluster/post.hpp"

namespace scalebench::check {

// What is known of all the nodes.
struct Findings {
  std::vector<NodeEvidence> nodes;
  std::map<int, std::string> gone;  // by place: why the node gave no answer, in whole sentences
  bool complete = false;
  bool outnumbered = false;  // most nodes are gone, or else this one is cut off from them
};

// These are called on the rank that leads: the first that still answers.
struct Leading {
  std::function<void(const std::string& stage)> say = [](auto&) {};
  // Before any load, with each node's survey. It may throw InputError.
  std::function<void(const Findings&)> approve = [](auto&) {};
  // Now and then, with what there is so far, and once more when it is complete.
  std::function<void(const Findings&)> record = [](auto&) {};
};

struct InspectionEnd {
  std::string refusal;  // of the input, on the rank that led
  bool ranks_lost =
      false;  // the job must then be aborted, and the other ranks are waiting for that
};

// Every rank calls it. `hosts` has the name of the node that each rank checks, or nothing for a
// rank that checks none. It lists each node's GPUs, tests them all at once, then their links, and
// then the network. A node that is silent for `patience_seconds` is given up, and the rest go on.
InspectionEnd inspect(cluster::Post& post, const std::vector<std::string>& hosts,
                      double patience_seconds, const Supervisor& supervisor,
                      const TestOptions& options, const Leading& leading);

}  // namespace scalebench::check
