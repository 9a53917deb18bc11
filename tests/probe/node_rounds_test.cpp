#include "probe/node_rounds.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>
#include <vector>

#include "rules/network.hpp"

namespace scalebench::measure {
namespace {

struct Search {
  std::vector<results::NodePair> pairs;
  int rounds = 0;
};

Search search(int nodes, const std::set<int>& slow) {
  Search done;
  for (;; ++done.rounds) {
    std::set<int> busy;
    for (results::NodePair pair : next_node_pairs(nodes, done.rounds, done.pairs)) {
      EXPECT_TRUE(busy.insert(pair.first).second && busy.insert(pair.second).second);
      const double rate = slow.contains(pair.first) || slow.contains(pair.second) ? 4 : 10;
      pair.rate = {rate, 0.99 * rate, 1.01 * rate};
      done.pairs.push_back(pair);
    }
    if (busy.empty()) return done;
  }
}

// Every healthy node is cleared, and every slow one has met two healthy ones.
void expect_found(int nodes, const std::set<int>& slow, const Search& done) {
  const std::set<int> cleared = rules::cleared_nodes(done.pairs);
  std::map<int, int> healthy_partners;
  for (const results::NodePair& pair : done.pairs) {
    healthy_partners[pair.first] += slow.contains(pair.second) ? 0 : 1;
    healthy_partners[pair.second] += slow.contains(pair.first) ? 0 : 1;
  }
  for (int node = 0; node < nodes; ++node) {
    EXPECT_NE(cleared.contains(node), slow.contains(node)) << node << " of " << nodes;
    EXPECT_GE(healthy_partners[node], slow.contains(node) ? 2 : 1) << node << " of " << nodes;
  }
}

TEST(NodeRounds, FindEverySetOfSlowNodesThatLeavesOverAThirdHealthy) {
  for (int nodes = 3; nodes <= 10; ++nodes) {
    for (unsigned set = 0; set < 1U << nodes; ++set) {
      const int healthy = nodes - std::popcount(set);
      if (healthy < 2 || (nodes > 4 && 3 * healthy <= nodes)) continue;
      std::set<int> slow;
      for (int node = 0; node < nodes; ++node) {
        if ((set >> node & 1) != 0) slow.insert(node);
      }
      expect_found(nodes, slow, search(nodes, slow));
    }
  }
}

TEST(NodeRounds, TakeAboutLogNRoundsWhereFewAreSlow) {
  EXPECT_EQ(search(2, {}).rounds, 1);
  EXPECT_EQ(search(4, {0, 2}).rounds, 3);
  std::set<int> rack;
  for (int node = 40; node < 72; ++node) rack.insert(node);
  const Search done = search(256, rack);
  expect_found(256, rack, done);
  EXPECT_LE(done.rounds, 8 + 4);
}

}  // namespace
}  // namespace scalebench::measure
