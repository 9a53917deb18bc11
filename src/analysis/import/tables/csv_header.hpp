#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/import/rows.hpp"
#include "analysis/import/tables/cells.hpp"

namespace scalebench::analysis {

inline constexpr std::string_view kRate = "images_per_sec";
inline constexpr std::string_view kGpusPerNode = "gpus_per_node";
inline constexpr std::string_view kNotARate =
    "not the unit of its column; a rate is in images/sec, sequences/sec or tokens/sec";

// A wide table has a column of rates for each model, precision or card.
struct RateColumn {
  std::size_t column = 0;
  RateUnit unit{};
  std::string model{};
  std::string precision{};
  std::string compiler{};  // such as XLA
  Cards cards{};
};

struct CsvHeader {
  char separator = ',';
  std::size_t line = 0;
  std::vector<std::string> names;                       // as written
  std::map<std::string_view, std::size_t> column_of{};  // by the field's public name
  std::vector<RateColumn> rates{};
  std::vector<RateColumn> spares{};  // the same rate in other units, for a row that lacks the first
  std::vector<std::size_t> modes{};  // columns that tell training from inference
  std::vector<std::string> ignored{};
  std::string fault{};  // why rows cannot be read under it; follows "line 3 "
};

// Looks past any title, under each separator. Throws InputError if no line is a header without
// a fault.
CsvHeader find_header(std::string_view text, const ImportOptions& options);

// The header, perhaps with a fault, that the first record of the text is.
std::optional<CsvHeader> header_at_start(std::string_view text, const ImportOptions& options);

// Whether the cell is a name that tables start with, such as Model or Batch size.
bool names_column(std::string_view cell);

// Adds a row of units to the names of the rates. One that is no unit of rate is the header's fault.
void add_units(CsvHeader& header, const std::vector<std::string>& units);

}  // namespace scalebench::analysis
