#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "check/evidence.hpp"
#include "check/supervisor.hpp"

namespace scalebench::check {

struct TestOptions {
  Level level = Level::quick;
  double burn_seconds = 0;
  std::vector<std::string> select_gpus{};
  std::string model{};
};

// The stages of one node's check, in their order.
class NodeTests {
 public:
  // `changed` is called when a long stage has found more.
  NodeTests(Supervisor supervisor, TestOptions options, std::function<void()> changed);

  void survey();
  void test_alone();  // the selected GPUs
  void test_node();

  // An allreduce with another node. `second` is this node's place in the pair.
  void meet(results::NodePair pair, bool second, const Exchange& exchange);
  void forget_meetings() { node_.meetings.clear(); }

  [[nodiscard]] const NodeEvidence& evidence() const { return node_; }

 private:
  [[nodiscard]] std::vector<Task> tasks_for(Stage stage, const std::vector<Gpu>& gpus,
                                            int place = 0, int nodes = 1) const;
  GpuEvidence merge(const std::vector<Ending>& endings);

  const Supervisor supervisor_;
  const TestOptions options_;
  const std::function<void()> changed_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  NodeEvidence node_;
  std::vector<Gpu> usable_;  // idle, and through their own tests
};

// Those of the survey's GPUs that fit a selector, or all if there is none.
std::vector<Gpu> selected_gpus(const Survey& survey, const std::vector<std::string>& selectors);

}  // namespace scalebench::check
