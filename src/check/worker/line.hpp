#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "check/messages.hpp"
#include "cluster/group.hpp"

namespace scalebench::check {

// A worker's line to its supervisor, which is its standard input.
class Line {
 public:
  // Throws std::runtime_error if the supervisor is gone.
  std::string receive();

  static void send(Word word, std::string bytes = {});

  // Cheap enough to call for every step.
  void progress();

  // Runs `work`, which must not use this line. Its first `seconds` count as progress.
  static void patiently(double seconds, const std::function<void()>& work);

  // Runs `work` while no other worker of this node has its turn.
  void in_turn(const std::function<void()>& work);

  // The workers of a stage, whose bytes pass through their supervisors. So they need no launcher.
  // The group cannot be split.
  std::unique_ptr<cluster::Group> group(int rank, int ranks);

 private:
  Inbox inbox_;
  std::chrono::steady_clock::time_point reported_;
};

}  // namespace scalebench::check
