#include "rules/network.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "results/statistics.hpp"
#include "rules/limits.hpp"
#include "text/text.hpp"

namespace scalebench::rules {
namespace {

using results::NodePair;

// The best pair sets the standard, because a few slow nodes can spoil most of the pairs.
double slow_pair_limit(std::span<const NodePair> pairs) {
  double best = 0;
  for (const NodePair& pair : pairs) best = std::fmax(best, pair.rate.low);
  return kLimits.node_pair_rate * best;
}

// What one node's pairs show.
struct Partners {
  int count = 0;
  double best = 0;
  double ports = results::kNoFigure;  // its line rate is this at most
  bool slow_with_a_cleared_one = false;
};

class Fabric {
 public:
  Fabric(std::span<const NodePair> pairs, double within_node)
      : limit_(slow_pair_limit(pairs)), cleared_(cleared_nodes(pairs)) {
    std::vector<double> fast;
    for (const NodePair& pair : pairs) {
      if (pair.rate.value > 0 && pair.rate.value >= limit_) fast.push_back(pair.rate.value);
      best_ = std::fmax(best_, std::fmax(pair.rate.value, pair.rate.high));
      ports_ = std::fmax(ports_, pair.link_gb_per_sec);
      add(pair.first, pair.second, pair);
      add(pair.second, pair.first, pair);
    }
    typical_ = results::median(fast);
    line_ = within_node < ports_ ? within_node : ports_;
    some_have_slow_ports_ =
        std::ranges::any_of(nodes_, [&](const auto& node) { return has_slow_ports(node.second); });
  }

  [[nodiscard]] std::map<int, Verdict> verdicts() const {
    std::map<int, Verdict> all;
    for (const auto& [node, partners] : nodes_) {
      if (best_ < kLimits.least_of_network * line_) {
        all[node] = of_slow_fabric(partners);
      } else {
        all[node] = cleared_.contains(node) ? of_cleared(partners) : of_suspect(partners);
      }
    }
    return all;
  }

 private:
  void add(int node, int partner, const NodePair& pair) {
    Partners& partners = nodes_[node];
    ++partners.count;
    partners.best = std::fmax(partners.best, pair.rate.value);
    partners.ports = std::fmin(partners.ports, pair.link_gb_per_sec);
    partners.slow_with_a_cleared_one |= cleared_.contains(partner) && pair.rate.high < limit_;
  }

  [[nodiscard]] bool has_slow_ports(const Partners& partners) const {
    return partners.ports < kLimits.link_rate * ports_;
  }

  // No pair is fast, so the pairs cannot say which nodes are at fault. Their ports may.
  [[nodiscard]] Verdict of_slow_fabric(const Partners& partners) const {
    if (has_slow_ports(partners)) {
      return failure(fmt::format("It is slow, and its ports carry {:.3g} GB/s, where other nodes' "
                                 "carry {:.3g}.",
                                 partners.ports, ports_),
                     kNetwork, partners.best, line_, "the other nodes' ports");
    }
    if (some_have_slow_ports_) {
      return {Status::skip, "It has met only nodes whose ports are slow.", partners.best};
    }
    return failure(fmt::format("It is slow, as all the nodes are: the best pair reaches {:.0f}% of "
                               "what their links carry. The fault may be another node's.",
                               100 * best_ / line_),
                   "Check the switch, and each node's network adapters and cables.", partners.best,
                   line_, "the nodes' links");
  }

  [[nodiscard]] Verdict of_cleared(const Partners& partners) const {
    const double share = partners.best / line_;
    if (share >= kLimits.good_of_network) {
      return {Status::pass,
              fmt::format("It reaches {:.0f}% of what its links carry, with its best partner.",
                          100 * share),
              partners.best, line_, "the nodes' links"};
    }
    if (cleared_.size() < nodes_.size()) {
      return {Status::pass, "It is as fast as the fastest nodes, with its best partner.",
              partners.best, typical_, kOtherPairs};
    }
    return {Status::skip,
            fmt::format("It is as fast as the other nodes, but {}. Give --baseline.",
                        share > 0 ? fmt::format("at {:.0f}% of what its links carry", 100 * share)
                                  : "nothing says what this network should give"),
            partners.best};
  }

  [[nodiscard]] Verdict of_suspect(const Partners& partners) const {
    if (!partners.slow_with_a_cleared_one || partners.count < 2) {
      return {Status::skip, "It had slow pairs, but too few or too unsteady to blame it.",
              partners.best, typical_, kOtherPairs};
    }
    return failure(
        fmt::format("It is slow with each of its {} partners, at {:.0f}% of other pairs at best.",
                    partners.count, 100 * partners.best / typical_),
        kNetwork, partners.best, typical_, kOtherPairs);
  }

  double limit_;
  std::set<int> cleared_;
  std::map<int, Partners> nodes_;
  double best_ = 0;
  double typical_ = 0;                 // of the pairs that are not slow
  double ports_ = results::kNoFigure;  // of the node with the fastest
  double line_ = results::kNoFigure;   // the most that a pair could reach
  bool some_have_slow_ports_ = false;
};

}  // namespace

std::set<int> cleared_nodes(std::span<const NodePair> pairs) {
  const double limit = slow_pair_limit(pairs);
  std::set<int> cleared;
  for (const NodePair& pair : pairs) {
    if (pair.rate.value >= limit) cleared.insert({pair.first, pair.second});
  }
  return cleared;
}

std::map<int, Verdict> judge_pairs(std::span<const NodePair> pairs, double within_node) {
  return Fabric(pairs, within_node).verdicts();
}

std::optional<Verdict> judge_transports(std::string_view transports, bool one_node,
                                        bool infiniband) {
  if (!text::contains(transports, "NET/Socket")) return std::nullopt;
  if (one_node) {
    return failure("NCCL used TCP sockets between the GPUs of one node.",
                   "Unset NCCL_P2P_DISABLE, NCCL_SHM_DISABLE and NCCL_HOSTID, and let the "
                   "processes share /dev/shm.");
  }
  if (!infiniband) return std::nullopt;
  return failure("NCCL used TCP sockets, though the nodes have InfiniBand.",
                 "Check NCCL_IB_DISABLE and NCCL_IB_HCA, and that libibverbs is there.");
}

}  // namespace scalebench::rules
