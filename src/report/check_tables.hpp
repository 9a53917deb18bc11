#pragma once

#include <span>
#include <string>
#include <vector>

#include "report/table.hpp"
#include "results/acceptance.hpp"
#include "results/records.hpp"

// The rows that `check` prints and stores.
namespace scalebench::report {

// For CSV and JSON. Each row also has its GPU's identity and its node's verdict.
void add_check_rows(Table& table, const results::Results& file);

// For people: check, status, figures and message.
Row check_cells(const results::CheckRecord& row);

// Such as "Measured 8, expected 16 lanes. ". Empty unless the row has both figures.
std::string figures_text(const results::CheckRecord& row);

// What a reader must know about these files, such as that one is of a rehearsal.
std::vector<std::string> check_notes(std::span<const results::CheckedNode> nodes);

// A line for each reason that nodes are unchecked.
std::vector<std::string> unchecked_texts(std::span<const results::CheckedNode> nodes);

// Each GPU's and node's rows, or only the failures, and then a verdict for each.
std::string check_text(const results::Results& file, Format format, bool only_failures);

}  // namespace scalebench::report
