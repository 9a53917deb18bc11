#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "check/evidence.hpp"

// Every use of a GPU or its driver is in a worker process of its own. So a GPU that hangs or
// crashes costs only its own remaining checks.
namespace scalebench::check {

struct Ending {
  std::string evidence;  // the latest, packed; empty if there was none
  std::string failure;   // such as "made no progress for 60 s"; empty if it did not fail
  bool finished = false;
};

// Joins the workers of one or two nodes in one group. It is given what this node's workers share,
// and gives what all of them share. Nothing, either way, means that the work is over.
using Exchange = std::function<std::optional<std::string>(const std::optional<std::string>& own)>;

struct Supervisor {
  std::function<void()> worker;  // runs in each new process, and must come to `serve`
  double timeout_seconds = 0;    // without progress
  std::function<void()> progress = [] {};
  std::function<void(std::size_t task, const std::string& evidence)> found = [](auto, auto&) {};

  // Runs a worker for each task, all at once. With `exchange`, one failure stops them all.
  [[nodiscard]] std::vector<Ending> run(const std::vector<Task>& tasks,
                                        const Exchange& exchange = {}) const;
};

}  // namespace scalebench::check
