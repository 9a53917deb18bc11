#include "probe/node_rounds.hpp"

#include <algorithm>
#include <bit>
#include <set>
#include <utility>

#include "rules/network.hpp"

namespace scalebench::measure {
namespace {

using results::NodePair;

// One slow pair could be the fault of the path between the two nodes.
constexpr int kPartnersToBlame = 2;

// log2 of the nodes, rounded up, and two more. The more rounds, the fewer healthy nodes it takes
// for two of them to meet.
int fixed_rounds(int nodes) {
  return static_cast<int>(std::bit_width(static_cast<unsigned>(nodes - 1))) + 2;
}

class Round {
 public:
  Round(int nodes, std::span<const NodePair> measured) : busy_(nodes), partners_(nodes) {
    for (const NodePair& pair : measured) {
      partners_[pair.first].insert(pair.second);
      partners_[pair.second].insert(pair.first);
    }
  }

  // Adds the pair, unless a node is busy or the two have met before.
  void offer(int first, int second) {
    if (busy_[first] || busy_[second] || partners_[first].contains(second)) return;
    busy_[first] = busy_[second] = true;
    pairs_.push_back({first, second});
  }

  [[nodiscard]] const std::set<int>& partners_of(int node) const { return partners_[node]; }
  [[nodiscard]] const std::vector<NodePair>& pairs() const { return pairs_; }

 private:
  std::vector<bool> busy_;
  std::vector<std::set<int>> partners_;
  std::vector<NodePair> pairs_;
};

}  // namespace

std::vector<NodePair> next_node_pairs(int nodes, int round, std::span<const NodePair> measured) {
  Round next(nodes, measured);
  if (round < fixed_rounds(nodes)) {
    for (int distance = 1; distance <= nodes / 2; ++distance) {
      for (int node = 0; node < nodes; ++node) next.offer(node, (node + distance) % nodes);
    }
    return next.pairs();
  }
  const std::set<int> cleared = rules::cleared_nodes(measured);
  for (int node = 0; node < nodes; ++node) {
    const auto met = std::ranges::count_if(next.partners_of(node),
                                           [&](int partner) { return cleared.contains(partner); });
    if (cleared.contains(node) || met >= kPartnersToBlame) continue;
    for (const int partner : cleared) next.offer(node, partner);
  }
  return next.pairs();
}

}  // namespace scalebench::measure
