#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "analysis/import/logs/arguments.hpp"
#include "analysis/import/logs/lines.hpp"
#include "analysis/import/logs/nccl_run.hpp"
#include "analysis/import/logs/readers.hpp"
#include "analysis/import/numbers.hpp"
#include "error/error.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

using text::contains;
using Words = std::vector<std::string_view>;

constexpr std::size_t kMostWords = 64;
constexpr std::size_t kWordsBeforeReduction = 3;  // the size, the count and the type

bool is_count(std::string_view word) {
  return word.find_first_not_of("0123456789") == std::string_view::npos;
}

bool is_type(std::string_view word) {
  constexpr std::array<std::string_view, 8> kTypes{"float", "half", "double", "bfloat",
                                                   "int",   "uint", "char",   "f8e"};
  return std::ranges::any_of(kTypes, [&](std::string_view type) { return word.starts_with(type); });
}

bool is_figure(std::string_view word) { return word == "N/A" || !std::isnan(plain_number(word)); }

bool is_column_header(std::string_view line) {
  return contains(line, "algbw") && contains(line, "busbw");
}

// nccl-tests prints a row in three parts, so NCCL's "host:pid:tid [0] NCCL INFO" can start right
// behind a part's last word. Gives the words without NCCL's text.
Words before_nccl_text(Words words) {
  const auto foreign = std::ranges::find_if(words, [](std::string_view word) {
    return word.find_first_of("[<") != std::string_view::npos || contains(word, "NCCL") ||
           std::ranges::count(word, ':') == 2;
  });
  if (foreign == words.end()) return words;
  const std::string_view joined = *foreign;
  const bool starts_line = foreign == words.begin();
  words.erase(foreign, words.end());
  if (starts_line) return words;
  for (const std::string_view ending : {"-1", "0", "N/A", "sum", "prod", "max", "min", "avg"}) {
    if (!joined.starts_with(ending)) continue;
    words.push_back(ending);
    return words;
  }
  if (is_count(joined.substr(0, 1))) {
    words.push_back(joined.substr(0, joined.find_first_not_of("0123456789.e+-")));
  }
  return words;
}

// Where each figure stands in a row. Without a header, the layout is today's.
struct Columns {
  std::vector<std::string> names{"size",  "count",  "type", "redop", "root",  "time",  "algbw",
                                 "busbw", "#wrong", "time", "algbw", "busbw", "#wrong"};
  double units_per_millisecond = 1000;

  void read(const Words& words) {
    const auto start = std::ranges::find_if(
        words, [](std::string_view word) { return word == "size" || word == "bytes"; });
    if (start == words.end() || words.size() > kMostWords) return;
    units_per_millisecond = *start == "bytes" ? 1 : 1000;  // the layout of 2018 has milliseconds
    names.assign(start, words.end());
    for (std::string& name : names) {
      if (name == "op") name = "redop";
      if (name == "cputime") name = "time";
      if (name == "wrong") name = "#wrong";
    }
  }

  [[nodiscard]] NcclRow row_of(std::vector<std::string> words) const {
    const auto word_at = [&](std::size_t column) {
      return column < std::min(words.size(), names.size()) ? std::string_view(words[column]) : "";
    };
    const auto first = [&](std::string_view name) {
      return static_cast<std::size_t>(std::ranges::find(names, name) - names.begin());
    };
    const auto word = [&](std::string_view name) { return word_at(first(name)); };
    // Older logs leave the reduction blank for a collective that has none.
    if (is_figure(word("redop")))
      words.insert(words.begin() + static_cast<std::ptrdiff_t>(first("redop")), "none");
    const std::size_t in_place_busbw =
        names.rend() - std::find(names.rbegin(), names.rend(), "busbw") - 1;
    return {.bytes = plain_number(words[0]),
            .type = name_in_log(words[2]),
            .reduction = word("redop") == "none" ? "" : name_in_log(word("redop")),
            .has_root = plain_number(word("root")) >= 0,
            .milliseconds = plain_number(word("time")) / units_per_millisecond,
            .algorithm_gb_per_sec = plain_number(word("algbw")),
            .bus_gb_per_sec = plain_number(word("busbw")),
            .wrong = plain_number(word("#wrong")) > 0,
            .checked = !std::isnan(plain_number(word_at(first("busbw") + 1))),
            .in_place_unchecked = word_at(in_place_busbw + 1) == "N/A"};
  }
};

// Reads the runs of one source, one after another.
class NcclReader {
 public:
  NcclReader(const ImportOptions& options, Imported& imported)
      : options_(&options), imported_(&imported) {}

  void read(std::string_view line) {
    auto command = command_in(line);
    const bool starts = command || contains(line, "nThread") || contains(line, "Using devices") ||
                        contains(line, "Collective test starting") || is_device(line) ||
                        (is_column_header(line) && run_.endings > 0);
    if (starts && (has_rows() || (command && !run_.devices.empty()))) finish();
    if (contains(line, "NCCL INFO")) (run_.endings > 0 ? next_ : run_.transports).read(line);

    if (command) {
      read_command(*command);
    } else if (contains(line, "Collective test starting:")) {
      run_.program = name_in_log(after(line, "starting:"));
    } else if (is_device(line)) {
      read_device(line);
    } else if (is_column_header(line)) {
      columns_.read(text::split(line, " \t"));
      run_.columns_trimmed = !contains(line, "type");
    } else if (after(line, "Out of bounds values").starts_with(':')) {
      run_.wrong_values = run_.wrong_values || contains(line, "FAILED");
      run_.endings = std::max(run_.endings, ++verdicts_);
    } else if (after(line, "Avg bus bandwidth").starts_with(':')) {
      run_.endings = std::max(run_.endings, ++averages_);
    } else if (!has_rows() && !contains(line, "NCCL") &&
               (contains(line, "...") || contains(line, "…"))) {
      run_.devices_shortened = true;
    } else {
      read_row_part(text::split(line, " \t"));
    }
  }

  [[nodiscard]] bool has_begun() const { return has_rows() || !run_.devices.empty(); }

  void finish() {
    end_row();
    conclude(run_, *options_, *imported_);
    NcclTransports next = std::move(next_);
    *this = NcclReader(*options_, *imported_);
    run_.transports = std::move(next);
  }

 private:
  static bool is_device(std::string_view line) {
    return contains(line, "Rank ") && contains(line, " on ") && contains(line, " device ");
  }

  [[nodiscard]] bool has_rows() const { return !run_.rows.empty() || !row_.empty(); }

  void read_command(const Arguments& command) {
    if (!contains(command.program, "_perf")) return;
    run_.program = command.program;
    const double ranks = 1.0 * command.ranks.value_or(1) * leading_count(command["g"]).value_or(1) *
                         leading_count(command["t"]).value_or(1);
    if (ranks > 1 && ranks <= results::kMaxGpus) run_.launched_ranks = static_cast<int>(ranks);
  }

  void read_device(std::string_view line) {
    line = after(line, "Rank ");
    const double rank = leading_number(line);
    if (!(rank >= 0 && rank < results::kMaxGpus) || !device_lines_.emplace(line).second) return;
    if (run_.devices.size() == kMaxRows)
      throw InputError(fmt::format("lists over {} GPUs", kMaxRows));
    run_.devices.push_back({.rank = static_cast<int>(rank),
                            .group = leading_count(after(line, " Group ")).value_or(0),
                            .host = name_in_log(before(after(line, " on "), " ")),
                            .gpu = name_in_log(after(after(line, " device "), "]"))});
  }

  // A row starts at "size count type", wherever that stands. Lines of figures alone continue it.
  void read_row_part(Words words) {
    std::size_t start = 0;
    while (start + 2 < words.size() &&
           !(is_type(words[start + 2]) && is_count(words[start]) && is_count(words[start + 1]))) {
      ++start;
    }
    const bool starts_row = start + 2 < words.size();
    if (starts_row) words.erase(words.begin(), words.begin() + static_cast<std::ptrdiff_t>(start));
    words = before_nccl_text(std::move(words));
    if (starts_row) {
      end_row();
    } else if (row_.empty() || row_.size() >= columns_.names.size() || words.empty() ||
               !std::ranges::all_of(words, is_figure)) {
      return;
    }
    row_was_joined_ = !starts_row;
    words.resize(std::min(words.size(), kMostWords));
    row_.insert(row_.end(), words.begin(), words.end());
  }

  void end_row() {
    const std::vector<std::string> words = std::exchange(row_, {});
    if (words.size() < kWordsBeforeReduction) return;
    NcclRow row = columns_.row_of(words);
    if (row.bytes == 0) return;  // under one element
    // Parts that were joined wrongly would give a bandwidth other than the size over the time.
    const double implied = row.bytes / row.milliseconds / 1e6;
    const bool adds_up = std::abs(implied - row.algorithm_gb_per_sec) <= 0.01 + 0.1 * implied;
    if (!row.has_figures() || (row_was_joined_ && !adds_up)) {
      ++run_.broken_rows;
    } else if (run_.rows.size() < kMaxRows) {
      run_.rows.push_back(std::move(row));
    } else {
      throw InputError(fmt::format("has over {} rows; split it", kMaxRows));
    }
  }

  const ImportOptions* options_;
  Imported* imported_;
  NcclRun run_;
  NcclTransports next_;  // what NCCL says after a run's last lines is about the next run
  Columns columns_;
  std::set<std::string> device_lines_;
  std::vector<std::string> row_;
  bool row_was_joined_ = false;
  std::size_t verdicts_ = 0;
  std::size_t averages_ = 0;
};

}  // namespace

void read_nccl_tests_log(std::string_view text, const ImportOptions& options, Imported& imported) {
  // Only the first rank of a job prints the table, so tags with whole tables are separate jobs.
  std::map<std::string, NcclReader, std::less<>> readers;
  std::set<std::string> whole;
  for_each_line(text, [&](const Line& line) {
    if (is_column_header(line.text) && readers.size() < kMaxRows) {
      readers.try_emplace(std::string(line.source), options, imported);
    }
    if (contains(line.text, "Avg bus") && readers.contains(line.source)) whole.emplace(line.source);
  });
  if (whole.size() < 2) readers = {{"", NcclReader(options, imported)}};
  for_each_line(text, [&](const Line& line) {
    const auto reader = readers.size() == 1 ? readers.begin() : readers.find(line.source);
    if (reader != readers.end()) reader->second.read(line.text);
  });
  for (auto& [source, reader] : readers) {
    if (reader.has_begun() || imported.empty()) reader.finish();
  }
}

}  // namespace scalebench::analysis
