#pragma once

#include <algorithm>
#include <deque>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "check/scripted_machine.hpp"
#include "check/virtual_node/machine.hpp"

namespace scalebench::test {

inline const std::filesystem::path kNodes =
    std::filesystem::path(SCALEBENCH_SOURCE_DIR) / "tests/check/nodes";

// Such as "healthy/gh200".
inline NodeDescription node_named(const std::string& name) {
  return NodeDescription(kNodes / (name + ".toml"));
}

// A whole check of described nodes, which do not train.
inline ScriptedCheck check_of(std::vector<NodeDescription> nodes,
                              check::Level level = check::Level::standard) {
  const auto folders = std::make_shared<std::deque<NodeFolder>>();
  for (NodeDescription& node : nodes) {
    node.place = static_cast<int>(folders->size());
    folders->emplace_back(node);
  }
  return {.nodes = std::vector<CheckedNode>(nodes.size()),
          .level = level,
          .make_machine = [=](int place) {
            return std::make_unique<VirtualMachine>(nodes[place], folders->at(place).path(), false);
          }};
}

}  // namespace scalebench::test
