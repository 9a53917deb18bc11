#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "analysis/import/rows.hpp"
#include "results/records.hpp"

namespace scalebench::analysis {

struct ImportOutcome {
  results::Results results;
  std::vector<std::string> notices;
};

// A log or CSV, told apart by its contents. Throws InputError, whose text follows the file's name.
Imported read_text(std::string_view text, const ImportOptions& options = {});

// A file that cannot be read becomes a notice, and the rest are kept.
ImportOutcome import_files(const std::vector<std::string>& paths, const ImportOptions& options);

// A file that show, compare, report or predict was given.
struct Input {
  std::string name;
  results::Results results;
  std::vector<std::string> notices{};
  bool shipped = false;
  std::string first_loss{};  // of the rows or runs that could not be read
};

// Whether the name stands for results that come with the program, such as `published`.
bool is_shipped(const std::string& path);

// A results file, CSV, a log or, where there is no such file, a shipped one such as `published`.
// Throws InputError.
Input load_input(const std::string& path);

}  // namespace scalebench::analysis
