#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "analysis/import/rows.hpp"
#include "analysis/import/tokens.hpp"

// What the readers of training logs share.
namespace scalebench::analysis {

// Whether the line reports an allocation that ended the run. Warnings that go on do not count.
bool ends_out_of_memory(std::string_view line);

// The cards that TensorFlow says it uses.
class TensorFlowGpus {
 public:
  void read(std::string_view line);

  // Of the first `count`, joined with " + " if they differ. Empty if the log names none.
  [[nodiscard]] std::string name(int count) const;

 private:
  std::map<int, std::string> used_;
  std::string first_found_;
};

// The headers before a run's first step. Each rank, or each unrelated copy, may print one.
struct Headers {
  std::size_t count = 0;
  bool differ = false;

  // Sets a value that a header states, unless the value is empty.
  template <typename T>
  void take(T& target, T value) {
    if (value == T{}) return;
    differ = differ || (target != T{} && target != value);
    target = std::move(value);
  }

  // Whether `totals` unrelated results can each be given the last header. Leaves the notices.
  bool serve(std::size_t totals, Imported& imported) const;
};

// How a run ended.
struct RunEnding {
  std::optional<results::Estimate> rate;
  std::string invalid_because;
  bool out_of_memory = false;
  Counted counted = Counted::samples;
};

// Adds the row with its status, or a notice of why there is none. The options fill in an empty
// model and a count of 0 GPUs.
void conclude(ImportedRow row, const RunEnding& outcome, const ImportOptions& options,
              Imported& imported);

}  // namespace scalebench::analysis
