#include "check/node_tests.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "cluster/placement.hpp"
#include "results/acceptance.hpp"

namespace scalebench::check {
namespace {

Paths either(Paths a, Paths b) {
  return {a.sockets || b.sockets, a.host_memory || b.host_memory,
          a.no_gpu_direct_rdma || b.no_gpu_direct_rdma, a.no_peer_access || b.no_peer_access};
}

GpuEvidence evidence_in(const std::string& bytes) {
  return bytes.empty() ? GpuEvidence{} : unpack<GpuEvidence>(bytes);
}

}  // namespace

std::vector<Gpu> selected_gpus(const Survey& survey, const std::vector<std::string>& selectors) {
  std::vector<Gpu> gpus = survey.gpus;
  if (selectors.empty() || survey.rehearsal) return gpus;
  std::erase_if(gpus, [&](const Gpu& gpu) {
    return std::ranges::none_of(selectors, [&](const std::string& selector) {
      return cluster::selects(selector, {gpu.name, gpu.uuid});
    });
  });
  return gpus;
}

NodeTests::NodeTests(Supervisor supervisor, TestOptions options, std::function<void()> changed)
    : supervisor_(std::move(supervisor)),
      options_(std::move(options)),
      changed_(std::move(changed)) {}

void NodeTests::survey() {
  const Ending ending = supervisor_.run({{.stage = Stage::survey}}).front();
  if (ending.finished) {
    node_.survey = unpack<Survey>(ending.evidence);
  } else {
    node_.survey.lost = {"the driver, asked for its GPUs, " + ending.failure};
  }
}

std::vector<Task> NodeTests::tasks_for(Stage stage, const std::vector<Gpu>& gpus, int place,
                                       int nodes) const {
  const std::chrono::duration<double> so_far = std::chrono::steady_clock::now() - start_;
  const int count = static_cast<int>(gpus.size());
  std::vector<Task> tasks;
  for (int i = 0; i < count; ++i) {
    tasks.push_back({stage, options_.level, options_.burn_seconds, options_.model, so_far.count(),
                     gpus[i], gpus, place * count + i, nodes * count});
  }
  return tasks;
}

void NodeTests::test_alone() {
  node_.survey.gpus = selected_gpus(node_.survey, options_.select_gpus);
  const std::vector<Gpu>& gpus = node_.survey.gpus;
  node_.gpus.resize(gpus.size());
  const auto note = [&](std::size_t i, const std::string& bytes) -> GpuEvidence& {
    node_.gpus[i] = evidence_in(bytes);
    node_.gpus[i].gpu = gpus[i];
    return node_.gpus[i];
  };
  Supervisor watching = supervisor_;
  watching.found = [&](std::size_t i, const std::string& bytes) {
    GpuEvidence& so_far = note(i, bytes);
    if (so_far.stopped.empty()) so_far.stopped = results::kCutShort;
    changed_();
  };
  for (std::size_t i = 0; i < gpus.size(); ++i) watching.found(i, "");

  const std::vector<Ending> endings = watching.run(tasks_for(Stage::alone, gpus));
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    GpuEvidence& own = note(i, endings[i].evidence);
    if (!endings[i].finished) {
      own.outcomes[own.current] = {Status::fail, fmt::format("The GPU {}.", endings[i].failure)};
      own.stopped = fmt::format("The GPU stopped in {}.", definition_of(own.current).name);
    }
    if (own.stopped.empty()) usable_.push_back(own.gpu);
  }
}

// What a stage with several workers found. The first worker's figures stand for all.
GpuEvidence NodeTests::merge(const std::vector<Ending>& endings) {
  GpuEvidence all = evidence_in(endings.front().evidence);
  for (std::size_t i = 0; i < endings.size(); ++i) {
    GpuEvidence found = evidence_in(endings[i].evidence);
    GpuEvidence& own = *std::ranges::find_if(
        node_.gpus, [&](const GpuEvidence& one) { return one.gpu.uuid == usable_[i].uuid; });
    if (found.after) own.after = found.after;
    if (found.rates.contains(Check::peer_copy)) {
      own.rates[Check::peer_copy] = found.rates[Check::peer_copy];
      own.paths = found.paths;
    }
    all.paths = either(all.paths, found.paths);
    if (endings[i].failure.empty()) continue;
    Measurements& blamed = found.current == Check::peer_copy ? own : all;
    blamed.outcomes[found.current] = {Status::fail,
                                      fmt::format("{} {}.", own.gpu.uuid, endings[i].failure)};
  }
  return all;
}

void NodeTests::test_node() {
  if (usable_.size() < 2) return;
  GpuEvidence all =
      merge(supervisor_.run(tasks_for(Stage::node, usable_), [](const auto& own) { return own; }));
  all.rates.erase(Check::peer_copy);
  if (auto unstarted = all.outcomes.extract(Check::start)) {
    all.outcomes[Check::allreduce] = unstarted.mapped();
  }
  node_.rates = std::move(all.rates);
  node_.outcomes = std::move(all.outcomes);
  node_.paths = all.paths;
}

void NodeTests::meet(results::NodePair pair, bool second, const Exchange& exchange) {
  const std::vector<Ending> endings =
      supervisor_.run(tasks_for(Stage::pair, usable_, second ? 1 : 0, 2), exchange);
  GpuEvidence all = merge(endings);
  std::string failure;
  for (const Ending& ending : endings) {
    if (!ending.failure.empty()) failure = "a GPU " + ending.failure;
  }
  Meeting meeting{.pair = {pair.first, pair.second, {0, 0, 0}}, .paths = all.paths};
  if (failure.empty() && all.rates.contains(Check::network)) {
    meeting.measured = all.rates[Check::network];
  } else {
    meeting.measured.status = results::Status::invalid;
    meeting.measured.reason = failure.empty() ? "the other node broke off" : failure;
  }
  if (meeting.measured.status == results::Status::ok) meeting.pair.rate = meeting.measured.rate;
  node_.meetings.push_back(std::move(meeting));
}

}  // namespace scalebench::check
