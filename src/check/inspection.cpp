#include "check/inspection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "cluster/collectives.hpp"
#include "cluster/placement.hpp"
#include "error/error.hpp"
#include "probe/node_rounds.hpp"
#include "results/naming.hpp"

namespace scalebench::check {
namespace {

using cluster::Reduction;

Paths either(Paths a, Paths b) {
  return {a.sockets || b.sockets, a.host_memory || b.host_memory,
          a.no_gpu_direct_rdma || b.no_gpu_direct_rdma, a.no_peer_access || b.no_peer_access};
}

// The stages of one node's check, in their order.
class Inspection {
 public:
  Inspection(cluster::Group& nodes, const Supervisor& supervisor, const InspectionOptions& options)
      : nodes_(nodes), supervisor_(supervisor), options_(options) {}

  NodeEvidence run() {
    survey();
    select();
    test_alone();
    if (options_.level == Level::quick) return node_;
    test_node();
    test_network();
    return node_;
  }

 private:
  void survey() {
    const Ending ending = supervisor_.run({{.stage = Stage::survey}}).front();
    if (ending.finished) {
      node_.survey = unpack<Survey>(ending.evidence);
    } else {
      node_.survey.lost = {"the driver, asked for its GPUs, " + ending.failure};
    }
  }

  void select() {
    if (options_.select_gpus.empty()) return;
    std::vector<Gpu>& gpus = node_.survey.gpus;
    const auto fits = [](const std::string& selector, const Gpu& gpu) {
      return cluster::selects(selector, {gpu.name, gpu.uuid});
    };
    for (const std::string& selector : options_.select_gpus) {
      // It may name a GPU that is lost.
      const bool known = !node_.survey.lost.empty() || !node_.survey.error.empty() ||
                         node_.survey.rehearsal ||
                         std::ranges::any_of(gpus, [&](auto& gpu) { return fits(selector, gpu); });
      if (cluster::any(nodes_, known)) continue;
      throw InputError(fmt::format(
          "--select-gpus: '{}' is no GPU's name or UUID; nvidia-smi -L lists them", selector));
    }
    std::erase_if(gpus, [&](const Gpu& gpu) {
      return !node_.survey.rehearsal &&
             std::ranges::none_of(options_.select_gpus, [&](auto& one) { return fits(one, gpu); });
    });
  }

  [[nodiscard]] std::vector<Task> tasks_for(Stage stage, const std::vector<Gpu>& gpus,
                                            int place = 0, int nodes = 1) const {
    const std::chrono::duration<double> so_far = std::chrono::steady_clock::now() - start_;
    const int count = static_cast<int>(gpus.size());
    std::vector<Task> tasks;
    for (int i = 0; i < count; ++i) {
      tasks.push_back({stage, options_.level, options_.burn_seconds, options_.model, so_far.count(),
                       gpus[i], gpus, place * count + i, nodes * count});
    }
    return tasks;
  }

  static GpuEvidence evidence_in(const Ending& ending) {
    return ending.evidence.empty() ? GpuEvidence{} : unpack<GpuEvidence>(ending.evidence);
  }

  void test_alone() {
    const std::vector<Gpu>& gpus = node_.survey.gpus;
    const auto count = cluster::reduce(nodes_, static_cast<double>(gpus.size()), Reduction::sum);
    if (count > 0) {
      options_.say(fmt::format("checking {} on {}",
                               results::counted(static_cast<std::size_t>(count), "device"),
                               results::counted(nodes_.size(), "node")));
    }
    const std::vector<Ending> endings = supervisor_.run(tasks_for(Stage::alone, gpus));
    for (std::size_t i = 0; i < gpus.size(); ++i) {
      GpuEvidence& own = node_.gpus.emplace_back(evidence_in(endings[i]));
      own.gpu = gpus[i];
      if (!endings[i].finished) {
        own.outcomes[own.current] = {Status::fail, fmt::format("The GPU {}.", endings[i].failure)};
        own.stopped = fmt::format("The GPU stopped in {}.", definition_of(own.current).name);
      }
      if (own.stopped.empty()) usable_.push_back(own.gpu);
    }
  }

  GpuEvidence& evidence_of(const Gpu& gpu) {
    return *std::ranges::find_if(node_.gpus, [&](auto& one) { return one.gpu.uuid == gpu.uuid; });
  }

  // What a stage with several workers found. The first worker's figures stand for all.
  GpuEvidence merge(const std::vector<Ending>& endings) {
    GpuEvidence all = evidence_in(endings.front());
    for (std::size_t i = 0; i < endings.size(); ++i) {
      GpuEvidence found = evidence_in(endings[i]);
      GpuEvidence& own = evidence_of(usable_[i]);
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

  void test_node() {
    if (usable_.size() < 2) return;
    options_.say("checking the links within each node");
    GpuEvidence all =
        merge(supervisor_.run(tasks_for(Stage::node, usable_), cluster::solitary_group().get()));
    all.rates.erase(Check::peer_copy);
    if (auto unstarted = all.outcomes.extract(Check::start)) {
      all.outcomes[Check::allreduce] = unstarted.mapped();
    }
    node_.rates = std::move(all.rates);
    node_.outcomes = std::move(all.outcomes);
    node_.paths = all.paths;
  }

  // Collective. The places of the nodes that have the same GPUs as this one, all of them usable.
  std::vector<int> like_nodes() {
    const bool whole =
        !usable_.empty() && usable_.size() == node_.gpus.size() && node_.survey.lost.empty();
    const std::string own = whole ? fmt::format("{} {}", usable_.size(), usable_[0].name) : "";
    const auto kinds = cluster::unpack(nodes_.broadcast(cluster::pack(nodes_.gather(own)), 0));
    std::vector<int> places;
    for (int place = 0; whole && place < nodes_.size(); ++place) {
      if (kinds[place] == own) places.push_back(place);
    }
    return places;
  }

  void test_network() {
    const std::vector<int> places = like_nodes();
    const auto alike = nodes_.split(places.size() > 1 ? places.front() : -1, nodes_.rank());
    if (!alike) return;
    std::vector<results::NodePair> measured;
    for (int round = 0;; ++round) {
      auto pairs = measure::next_node_pairs(alike->size(), round, measured);
      if (pairs.empty()) return;
      options_.say(fmt::format("checking the network, round {}", round + 1));
      const auto mine = std::ranges::find_if(pairs, [&](const auto& pair) {
        return pair.first == alike->rank() || pair.second == alike->rank();
      });
      const int index = mine == pairs.end() ? -1 : static_cast<int>(mine - pairs.begin());
      std::vector<double> rates(2 * pairs.size(), INFINITY);  // each value, and its lower end
      if (const auto partners = alike->split(index, alike->rank())) {
        Meeting& meeting = node_.meetings.emplace_back(meet(*partners));
        meeting.pair.first = places[mine->first];
        meeting.pair.second = places[mine->second];
        rates[2 * index] = meeting.pair.rate.value;
        rates[2 * index + 1] = meeting.pair.rate.low;
      }
      alike->reduce(rates, Reduction::min);
      for (std::size_t i = 0; i < pairs.size(); ++i)
        pairs[i].rate = {rates[2 * i], rates[2 * i + 1]};
      measured.insert(measured.end(), pairs.begin(), pairs.end());
    }
  }

  Meeting meet(cluster::Group& partners) {
    const std::vector<Ending> endings = supervisor_.run(
        tasks_for(Stage::pair, usable_, partners.rank(), partners.size()), &partners);
    GpuEvidence all = merge(endings);
    std::string failure;
    for (const Ending& ending : endings) {
      if (!ending.failure.empty()) failure = "a GPU " + ending.failure;
    }
    Meeting meeting{.pair = {.rate = {0, 0, 0}}, .paths = all.paths};
    if (failure.empty() && all.rates.contains(Check::network)) {
      meeting.measured = all.rates[Check::network];
    } else {
      meeting.measured.status = results::Status::invalid;
      meeting.measured.reason = failure.empty() ? "the other node broke off" : failure;
    }
    if (meeting.measured.status == results::Status::ok) meeting.pair.rate = meeting.measured.rate;
    return meeting;
  }

  cluster::Group& nodes_;
  const Supervisor& supervisor_;
  const InspectionOptions& options_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  NodeEvidence node_;
  std::vector<Gpu> usable_;  // idle, and through their own tests
};

}  // namespace

std::vector<NodeEvidence> inspect(cluster::Group& nodes, const std::string& host,
                                  const Supervisor& supervisor, const InspectionOptions& options) {
  NodeEvidence own = Inspection(nodes, supervisor, options).run();
  own.host = host;
  std::vector<NodeEvidence> all;
  for (const std::string& bytes : nodes.gather(pack(own))) {
    all.push_back(unpack<NodeEvidence>(bytes));
  }
  return all;
}

}  // namespace scalebench::check
