#pragma once

#include <fmt/format.h>

#include <string>

#include "results/records.hpp"
#include "text/text.hpp"

// The names that ProbeCase::link gives to the links between GPUs.
namespace scalebench::rules {

inline std::string pcie_name(int generation, int lanes) {
  return fmt::format("PCIe {} x{}", generation, lanes);
}

inline std::string nvlink_name(int links, bool sharp) {
  return fmt::format("{} NVLink{}{}", links, links == 1 ? "" : "s", sharp ? " with SHARP" : "");
}

inline bool over_nvlink(const results::ProbeCase& one) {
  return text::contains(one.link, " NVLink");
}

inline bool with_sharp(const results::ProbeCase& one) { return one.link.ends_with("SHARP"); }

}  // namespace scalebench::rules
