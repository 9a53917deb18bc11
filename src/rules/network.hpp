#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string_view>

#include "results/node_pairs.hpp"
#include "rules/verdict.hpp"

// An allreduce between two nodes runs at the pace of the slower node. So one fast pair clears both
// of its nodes, and a slow pair with a cleared node blames the other.
namespace scalebench::rules {

// The source of a verdict that sets a node against faster or slower ones.
inline constexpr const char* kOtherPairs = "the other pairs of nodes";

// The nodes of the pairs that are not slow against the best pair.
std::set<int> cleared_nodes(std::span<const results::NodePair> pairs);

// A verdict for each node of these pairs, whose message starts with "It". A pair that failed has
// the rate 0. No pair can be faster than `within_node`, the nodes' own allreduce, which may be NaN.
std::map<int, Verdict> judge_pairs(std::span<const results::NodePair> pairs, double within_node);

// A failure if NCCL took sockets, and had something far faster. `transports` is as in a ProbeCase.
std::optional<Verdict> judge_transports(std::string_view transports, bool one_node,
                                        bool infiniband);

}  // namespace scalebench::rules
