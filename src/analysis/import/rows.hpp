#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "results/records.hpp"

namespace scalebench::analysis {

// Limits on what is imported, as docs/import.md states them.
inline constexpr std::size_t kMaxTextBytes = std::size_t{64} << 20;
inline constexpr std::size_t kMaxRows = 50'000;
inline constexpr std::size_t kMaxCellBytes = 2048;
inline constexpr std::size_t kMaxLinks = 16;

inline constexpr std::string_view kNotUtf8 =
    "is not UTF-8 text; save a table as CSV UTF-8, convert a log with iconv, or unpack an archive";

struct ImportOptions {
  std::string label;     // replaces the files' own
  std::string gpu_name;  // this and the rest fill in what a file does not state
  std::string precision;
  std::string model;
  std::optional<int> batch_size;  // per GPU
  std::optional<int> gpus;
  std::optional<int> sequence_length;
};

// One point as another program gave it.
struct ImportedRow {
  results::Curve curve;  // with no points
  results::Point point;
  std::string origin;  // the log's name, which stands in for a reference
  bool length_is_assumed = false;
};

// What one file holds.
class Imported {
 public:
  // These throw InputError past kMaxRows.
  void add(ImportedRow row);
  void add(results::Probe probe);

  // The text follows the file's name. Repeats are counted, and so are all past the first few.
  void notify(std::string text);
  [[nodiscard]] std::vector<std::string> notices() const;

  // As notify, for a run or a row that should have given a point. A gate fails on these.
  void lose(std::string text);

  [[nodiscard]] std::size_t points() const { return rows.size() + probe_cases_; }
  [[nodiscard]] bool empty() const { return points() == 0 && notices_.empty(); }

  std::vector<ImportedRow> rows;
  std::vector<results::Probe> probes;
  std::string first_loss;

 private:
  void check_size() const;

  std::vector<std::pair<std::string, std::size_t>> notices_;
  std::size_t unlisted_notices_ = 0;
  std::size_t probe_cases_ = 0;
};

// Ours where `name` spells one of our models, as "ResNet-50" does; otherwise as it is.
std::string model_named(std::string_view name);
std::string precision_named(std::string_view name);
bool is_precision(std::string_view name);

// Rows of like work, system and method join in a curve. A repeat starts another, and so does a
// second link for one GPU count. Throws InputError past the limits.
std::vector<results::Curve> join_in_curves(std::vector<ImportedRow> rows);

}  // namespace scalebench::analysis
