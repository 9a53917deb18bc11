#pragma once

#include <string>
#include <vector>

#include "analysis/compare/comparison.hpp"
#include "report/table.hpp"

// Histories as sentences and tables. All text is plain: the caller escapes it.
namespace scalebench::report {

// Each lasting change, and each last run that is bad, the most important first.
std::vector<std::string> change_sentences(const analysis::Comparison& comparison);

// The same, and then which systems have no change.
std::vector<std::string> history_sentences(const analysis::Comparison& comparison);

// Those with a rate, the most important first: the worst change, and points before probes.
std::vector<const analysis::History*> ranked_histories(const analysis::Comparison& comparison);

// For people: a row for each history, and a row for each run. Both leave out the probes that have
// not changed, where there are points.
Table history_table(const analysis::Comparison& comparison);
Table run_table(const analysis::Comparison& comparison);

// For CSV and JSON.
Table full_run_table(const analysis::Comparison& comparison);

// A stored rate in the unit that people use, and that unit.
double shown_rate(const analysis::Reading& reading, double stored);
std::string shown_unit(const analysis::Reading& reading);

}  // namespace scalebench::report
