#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "check/evidence.hpp"
#include "check/worker/line.hpp"
#include "check/worker/machine.hpp"
#include "job/telemetry.hpp"
#include "model/graph.hpp"
#include "probe/probe_case.hpp"

namespace scalebench::check {

// As in the transfer probe, so that its files can be baselines.
inline constexpr std::size_t kCopyBytes = std::size_t{64} << 20;

// A worker's GPU, with what has been found about it so far.
struct Rig {
  Machine& machine;
  Line& line;
  const Task& task;
  const Sizes sizes = machine.sizes();
  const device::Progress progress = [this] { line.progress(); };
  GpuEvidence evidence{};
  std::unique_ptr<device::Sensors> sensors{};
  std::unique_ptr<device::Device> device{};
  std::unique_ptr<device::Prober> prober{};

  // Tells the supervisor, which blames this check if the worker ends or hangs.
  void begin(Check check);

  // Begins a check and runs it, unless the GPU's tests have stopped. A check that the GPU cannot
  // hold or run is skipped. If another process has come by its end, the GPU's tests stop.
  void run(Check check, const std::function<void()>& test);

  [[nodiscard]] Sensed sense() const;
  void open(const std::vector<Gpu>& peers);
};

// The tests of one GPU, by level.
void test_quickly(Rig& rig);
void test_memory_patterns(Rig& rig);
void test_training(Rig& rig);  // its rate, and then any burn-in

// These are collective over the stage's workers.
void test_node_links(Rig& rig, cluster::Group& group);
void test_network(Rig& rig, cluster::Group& group);

// The network that is timed and burnt in.
model::Graph network_of(const Rig& rig);

// The step that the tests run: plain cuDNN and untuned, so that its rate tells of the hardware and
// not of scalebench's kernels. It is in fp16 if the GPU has tensor cores.
plan::Precision precision_for(const device::Device& device);
std::unique_ptr<device::Executable> load_step(Rig& rig, const model::Graph& graph, int batch_size);

// The batch size, halved until the step leaves room for the libraries and their workspaces.
int batch_that_fits(const device::Device& device, const model::Graph& graph, int batch_size);

// Whether others compute on a GPU on which this process has `own` contexts.
bool is_busy(const device::Condition& condition, int own);

}  // namespace scalebench::check
