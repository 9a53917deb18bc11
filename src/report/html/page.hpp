#pragma once

#include <string>
#include <utility>
#include <vector>

#include "analysis/compare/comparison.hpp"

namespace scalebench::report {

struct Page {
  std::string html;  // needs no other file, no script and no network
  std::vector<std::pair<std::string, std::string>> charts;  // a safe file name, and its SVG
};

struct Heading {
  std::string title;  // empty for one made of the systems' labels
  std::string date;   // today's, as 2026-01-31
};

// For inputs that are all of `check`. Its judge has compared their rates, so nothing else does.
Page make_record_page(const std::vector<analysis::Input>& inputs, const Heading& heading);

Page make_page(const analysis::Comparison& comparison, const std::vector<analysis::Input>& inputs,
               const Heading& heading);

}  // namespace scalebench::report
