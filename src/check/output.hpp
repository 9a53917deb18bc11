#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "check/checks.hpp"
#include "check/evidence.hpp"
#include "check/inspection.hpp"
#include "results/records.hpp"

namespace scalebench::check {

// The judge's rows, in which a node that is gone fails. What has not run yet is skipped.
std::vector<Row> rows_of(Findings findings, Level level, const results::Results& baseline);

// Every row, and the rates as probes, so that the file can be compared or be a baseline.
results::Results as_results(const std::vector<NodeEvidence>& nodes, const std::vector<Row>& rows);

std::string failure_text(const Row& row);

// For node_exporter's textfile collector.
std::string as_prometheus(const std::vector<results::CheckRecord>& rows, std::time_t now);

}  // namespace scalebench::check
