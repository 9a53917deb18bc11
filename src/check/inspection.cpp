#include "check/inspection.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "cluster/collectives.hpp"
#include "cluster/crew.hpp"
#include "cluster/interruption.hpp"
#include "error/error.hpp"
#include "probe/node_rounds.hpp"
#include "results/naming.hpp"

namespace scalebench::check {
namespace {

using results::NodePair;

// A stage that a node has done is not repeated, so a new leader starts again from the first.
struct Order {
  enum class Kind : std::int32_t { answer, survey, alone, node, forget_meetings, meet, leave };

  Kind kind = Kind::answer;
  int number = 0;  // of a meeting
  int first = 0;   // the places of its nodes
  int second = 0;
};

// The places of the nodes that have the same GPUs, all of them usable.
std::vector<std::vector<int>> like_nodes(const Findings& findings) {
  std::map<std::pair<std::string, std::size_t>, std::vector<int>> kinds;
  for (int place = 0; place < std::ssize(findings.nodes); ++place) {
    const NodeEvidence& node = findings.nodes[place];
    const auto usable = std::ranges::count(node.gpus, "", &GpuEvidence::stopped);
    if (usable == 0 || usable < std::ssize(node.gpus) || !node.survey.lost.empty()) continue;
    if (findings.gone.contains(place)) continue;
    kinds[{node.gpus.front().gpu.name, node.gpus.size()}].push_back(place);
  }
  std::vector<std::vector<int>> groups;
  for (auto& [kind, places] : kinds) {
    if (places.size() > 1) groups.push_back(std::move(places));
  }
  return groups;
}

void check_selectors(const Findings& findings, const std::vector<std::string>& selectors) {
  for (const std::string& selector : selectors) {
    // It may name a GPU that is lost.
    const auto knows = [&](const NodeEvidence& node) {
      return !node.survey.lost.empty() || !node.survey.error.empty() ||
             !selected_gpus(node.survey, {selector}).empty();
    };
    if (!findings.gone.empty() || std::ranges::any_of(findings.nodes, knows)) continue;
    throw InputError(fmt::format(
        "--select-gpus: '{}' is no GPU's name or UUID; nvidia-smi -L lists them", selector));
  }
}

class Inspection {
 public:
  Inspection(cluster::Post& post, const std::vector<std::string>& hosts, double patience,
             Supervisor supervisor, const TestOptions& options, const Leading& leading)
      : crew_(post, static_cast<int>(hosts.size()), patience),
        hosts_(hosts),
        patience_(patience),
        options_(options),
        leading_(leading),
        tests_(with_ticks(std::move(supervisor)), options, [this] { report(); }) {
    for (int rank = 0; rank < std::ssize(hosts); ++rank) {
      if (!hosts[rank].empty()) ranks_.push_back(rank);
    }
  }

  InspectionEnd run() {
    wait_until([&] { return crew_.leads() || may_leave_; }, true);
    if (may_leave_) return {};
    InspectionEnd end;
    try {
      lead();
    } catch (const InputError& error) {
      end.refusal = error.what();
    }
    end.ranks_lost = crew_.losses() > 0;
    if (!end.ranks_lost) give_all({Order::Kind::leave});
    return end;
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  // ---- Every rank's part.

  Supervisor with_ticks(Supervisor supervisor) {
    supervisor.progress = [this, own = supervisor.progress] {
      own();
      tick();
    };
    return supervisor;
  }

  void tick() {
    // Time in which the whole job was suspended must not count as silence.
    constexpr Seconds kLongestTick{1};
    const Clock::time_point now = Clock::now();
    const Seconds pause = now - std::exchange(ticked_, now);
    cluster::renew_interruption_text(patience_);
    crew_.tick(std::min(pause, kLongestTick).count());
    // After a freeze, the news that another rank leads may still be on its way.
    if (pause.count() > patience_) next_record_ = now + std::chrono::seconds(5);
    if (crew_.leads() && may_record_ && !meeting_) record_so_far();
  }

  // The longer it takes, the more it sleeps.
  void wait_until(const std::function<bool()>& done, bool obeying) {
    constexpr Seconds kLongestSleep{0.01};
    for (Clock::time_point start = Clock::now();;) {
      tick();
      if (done()) return;
      if (const auto order = obeying ? crew_.take_order() : std::nullopt) {
        obey(cluster::from_bytes<Order>(*order).at(0));
        start = Clock::now();
      }
      std::this_thread::sleep_for(std::min<Seconds>((Clock::now() - start) / 16, kLongestSleep));
    }
  }

  void obey(const Order& order) {
    using enum Order::Kind;
    may_leave_ = order.kind == leave;
    const bool is_stage = order.kind >= survey && order.kind <= node;
    if (is_stage && order.kind > survey) may_record_ = true;
    const bool repeated = is_stage && order.kind <= last_stage_;
    if (is_stage) last_stage_ = std::max(last_stage_, order.kind);
    if (!hosts_[crew_.rank()].empty() && !repeated && trouble_.empty()) {
      try {
        if (order.kind == survey) tests_.survey();
        if (order.kind == alone) tests_.test_alone();
        if (order.kind == node) tests_.test_node();
        if (order.kind == forget_meetings) tests_.forget_meetings();
        if (order.kind == meet) meet_partner(order);
      } catch (const std::system_error& error) {
        trouble_ = fmt::format("The node cannot run a test: {}.", error.what());
        if (meeting_) crew_.tell_partner("");
      }
      crew_.part();
      meeting_ = false;
      report();
    }
    if (!may_leave_) crew_.finish_order();
  }

  void report() { crew_.report(cluster::pack({pack(tests_.evidence()), trouble_})); }

  // Workers never share nothing, so an empty message means the end.
  void meet_partner(const Order& order) {
    const bool second = ranks_.at(order.second) == crew_.rank();
    crew_.meet(ranks_.at(second ? order.first : order.second), order.number);
    meeting_ = true;
    const auto exchange = [&](const std::optional<std::string>& own) -> std::optional<std::string> {
      crew_.tell_partner(own.value_or(""));
      if (!own) return std::nullopt;
      std::optional<std::string> other;
      wait_until([&] { return (other = crew_.hear_partner()) || crew_.partner_is_gone(); }, false);
      if (!other) crew_.tell_partner("");
      if (!other || other->empty()) return std::nullopt;
      return second ? *other + *own : *own + *other;
    };
    tests_.meet({order.first, order.second}, second, exchange);
  }

  // ---- The leader's part.

  void lead() {
    using enum Order::Kind;
    have_all_do({survey});
    if (!may_record_) approve();
    have_all_do({alone});
    if (options_.level > Level::quick) {
      const auto has_links = [](const NodeEvidence& one) { return one.gpus.size() > 1; };
      if (std::ranges::any_of(findings().nodes, has_links)) {
        leading_.say("checking the links within each node");
      }
      have_all_do({node});
    }
    // A lost node's partners must not be blamed for their pairs with it.
    for (std::size_t gone = SIZE_MAX; gone != findings().gone.size();) {
      gone = findings().gone.size();
      if (options_.level > Level::quick) test_network();
      have_all_do({answer});
    }
    // If the others can still reach each other, they end the job meanwhile.
    const double until = crew_.now() + (crew_.outnumbered() ? 2 * patience_ : 0);
    wait_until([&] { return crew_.leads() && crew_.now() >= until; }, false);
    Findings all = findings();
    all.complete = true;
    all.outnumbered = crew_.outnumbered();
    leading_.record(all);
  }

  void approve() {
    const Findings surveyed = findings();
    check_selectors(surveyed, options_.select_gpus);
    leading_.approve(surveyed);
    std::size_t gpus = 0;
    for (const NodeEvidence& node : surveyed.nodes) {
      gpus += selected_gpus(node.survey, options_.select_gpus).size();
    }
    if (gpus == 0) return;
    leading_.say(fmt::format("checking {} on {}", results::counted(gpus, "device"),
                             results::counted(ranks_.size(), "node")));
  }

  // It stops early if a node is lost.
  void test_network() {
    have_all_do({Order::Kind::forget_meetings});
    const Findings before = findings();
    const std::vector<std::vector<int>> groups = like_nodes(before);
    std::vector<std::vector<NodePair>> measured(groups.size());
    for (int round = 0;; ++round) {
      std::vector<std::pair<std::size_t, NodePair>> pairs;  // each with its group
      for (std::size_t group = 0; group < groups.size(); ++group) {
        const std::vector<int>& places = groups[group];
        for (const NodePair& pair :
             measure::next_node_pairs(static_cast<int>(places.size()), round, measured[group])) {
          pairs.emplace_back(group, pair);
          const Order order{Order::Kind::meet, ++meetings_, places[pair.first],
                            places[pair.second]};
          for (const int place : {order.first, order.second}) give(ranks_[place], order);
        }
      }
      if (pairs.empty()) return;
      leading_.say(fmt::format("checking the network, round {}", round + 1));
      await_all();
      const Findings after = findings();
      if (after.gone.size() > before.gone.size()) return;
      for (auto& [group, pair] : pairs) {
        const auto& first = after.nodes[groups[group][pair.first]].meetings.back().pair.rate;
        const auto& second = after.nodes[groups[group][pair.second]].meetings.back().pair.rate;
        pair.rate = {std::min(first.value, second.value), std::min(first.low, second.low)};
        measured[group].push_back(pair);
      }
    }
  }

  void give(int rank, const Order& order) {
    crew_.give_order(rank, cluster::to_bytes<Order>({order}));
  }

  void give_all(const Order& order) {
    for (int rank = 0; rank < std::ssize(hosts_); ++rank) give(rank, order);
  }

  // A leader that has been dismissed waits here for the end of the job.
  void await_all() {
    wait_until([&] { return crew_.leads() && crew_.orders_are_done(); }, true);
  }

  void have_all_do(const Order& order) {
    give_all(order);
    await_all();
  }

  [[nodiscard]] Findings findings() const {
    Findings found;
    for (const int rank : ranks_) {
      const std::vector<std::string> state = cluster::unpack(crew_.state_of(rank));
      std::string trouble = state.empty() ? "" : state.at(1);
      if (crew_.is_lost(rank)) {
        trouble = fmt::format("The node gave no sign of life for {:g} s.", patience_);
      }
      if (!trouble.empty()) found.gone[static_cast<int>(found.nodes.size())] = trouble;
      found.nodes.push_back(state.empty() ? NodeEvidence{} : unpack<NodeEvidence>(state.at(0)));
      found.nodes.back().host = hosts_[rank];
    }
    return found;
  }

  // It takes at most a tenth of the time, however many nodes there are.
  void record_so_far() {
    constexpr Seconds kShortestPause{0.5};
    const Clock::time_point start = Clock::now();
    if (crew_.changes() == recorded_changes_ || start < next_record_ || crew_.outnumbered()) return;
    if (Seconds(start - ticked_).count() > patience_) return;  // it froze within this tick
    recorded_changes_ = crew_.changes();
    leading_.record(findings());
    const Seconds pause = std::max<Seconds>(10 * (Clock::now() - start), kShortestPause);
    next_record_ = start + std::chrono::duration_cast<Clock::duration>(pause);
  }

  cluster::Crew crew_;
  const std::vector<std::string>& hosts_;
  std::vector<int> ranks_;  // of each node, by its place
  const double patience_;
  const TestOptions& options_;
  const Leading& leading_;
  NodeTests tests_;

  Clock::time_point ticked_ = Clock::now();
  Order::Kind last_stage_ = Order::Kind::answer;
  std::string trouble_;
  bool meeting_ = false;
  bool may_record_ = false;  // the input was approved
  bool may_leave_ = false;

  int meetings_ = 0;
  std::size_t recorded_changes_ = 0;
  Clock::time_point next_record_;
};

}  // namespace

InspectionEnd inspect(cluster::Post& post, const std::vector<std::string>& hosts,
                      double patience_seconds, const Supervisor& supervisor,
                      const TestOptions& options, const Leading& leading) {
  return Inspection(post, hosts, patience_seconds, supervisor, options, leading).run();
}

}  // namespace scalebench::check
