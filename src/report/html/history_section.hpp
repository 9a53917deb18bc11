#pragma once

#include <string>

#include "analysis/compare/comparison.hpp"
#include "report/html/overview.hpp"
#include "report/html/sections.hpp"

// The report's rates over time. Each gives nothing unless a system has many dated runs.
namespace scalebench::report {

Charts history_charts(const analysis::Comparison& comparison);
std::string history_tables(const analysis::Comparison& comparison);

// The runs of one system have their history as the first screen. Elsewhere a change is mentioned.
Overview with_history(Overview overview, const analysis::Comparison& comparison);

}  // namespace scalebench::report
