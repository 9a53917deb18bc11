#include "analysis/import/tables/csv.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "analysis/import/tables/cells.hpp"
#include "analysis/import/tables/csv_fields.hpp"
#include "analysis/import/tables/csv_header.hpp"
#include "analysis/import/tables/csv_row.hpp"
#include "cards/gpu_catalogue.hpp"
#include "error/error.hpp"
#include "model/catalogue.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

bool has_digit(std::string_view cell) {
  return cell.find_first_of("0123456789") != std::string_view::npos;
}

// Markdown's line under a header.
bool is_rule(std::string_view line) {
  return line.find_first_not_of("|-:=+ \t\r\n") == std::string_view::npos;
}

std::size_t filled_cells(const Record& record) {
  return record.fields.size() - std::ranges::count(record.fields, "");
}

const std::string& first_cell(const Record& record) {
  return *std::ranges::find_if_not(record.fields, &std::string::empty);
}

// Markdown's headings, and those under them, may say that a table is not of training.
class Headings {
 public:
  void read(std::string_view line) {
    in_code_ = in_code_ != line.starts_with("```");
    if (in_code_) return;
    const std::size_t level = line.find_first_not_of('#');
    if (level == 0 || level == std::string_view::npos || line[level] != ' ') return;
    if (level <= inference_level_ || text::contains(text::lower_case(line), "train")) {
      inference_level_ = 0;
    }
    if (inference_level_ == 0 && means_inference(line)) inference_level_ = level;
  }

  [[nodiscard]] bool are_of_inference() const { return inference_level_ > 0; }

 private:
  std::size_t inference_level_ = 0;
  bool in_code_ = false;
};

// Our own CSV, which has the column `source`, puts quotes around a label that starts with #.
bool is_comment(const Record& record, const CsvHeader& header) {
  return record.fields.front().starts_with('#') &&
         !(record.text.starts_with('"') && header.column_of.contains("source"));
}

// With no figure in it, a row has words where a rate should be. A run that failed may have too.
bool has_words_for_rates(const Record& record, const CsvHeader& header) {
  const CsvRow row(header, header.rates.front(), record.line, record.fields);
  results::Status status{};
  if (model::is_model(model_named(without_markup(row.cell("model")))) ||
      find_gpu(row.cell("gpu")) != nullptr ||
      parse_name(text::lower_case(row.cell("status")), status)) {
    return false;
  }
  return std::ranges::any_of(header.rates, [&](const RateColumn& rate) {
    return rate.column < record.fields.size() && !means_no_figure(record.fields[rate.column]) &&
           (rate.column > 0 || filled_cells(record) > 1);
  });
}

// Such as a footnote, or a row of totals.
bool is_remark(const Record& record, const CsvHeader& header) {
  const auto& fields = record.fields;
  if (filled_cells(record) == 1) return true;
  const CsvRow row(header, header.rates.front(), record.line, fields);
  const auto is_filled = [&](const RateColumn& rate) {
    return rate.column < fields.size() &&
           (has_digit(fields[rate.column]) || means_out_of_memory(fields[rate.column]));
  };
  const bool has_rate =
      std::ranges::any_of(header.rates, is_filled) || std::ranges::any_of(header.spares, is_filled);
  if (!has_rate && !has_digit(row.cell("gpus")) && row.cell("status").empty()) return true;
  const std::string first = text::squeezed(first_cell(record));
  const bool sums_up =
      first.ends_with("total") || first == "sum" || first == "average" || first == "mean";
  return sums_up && (row.cell("model").empty() || text::squeezed(row.cell("model")) == first);
}

// One pass through a file. A table ends where its rows end, and what follows is left out up to the
// next header, which may have another separator.
class TableWalk {
 public:
  using Visitor = std::function<void(const CsvRow&)>;

  TableWalk(char separator, const ImportOptions& options, Imported& imported, Visitor visit)
      : options_(options), imported_(imported), visit_(std::move(visit)), header_{separator} {}

  void run(std::string_view text) {
    std::size_t line = 1;
    for (bool again = true; again;) {
      again = false;
      const char separator = header_.separator;
      split_records(text, separator, line, [&](const Record& record) {
        const char* end = record.text.data() + record.text.size();
        if (record.line > header_.line) read(record, text.substr(end - text.data()));
        row_end_ = filled_cells(record) > 1 || is_rule(record.text) ? end : nullptr;
        if (header_.separator == separator) return true;
        text.remove_prefix(record.text.data() - text.data());
        line = record.line;
        again = true;
        return false;
      });
    }
  }

 private:
  // Between tables, the first row of figures gets a notice.
  enum class Place : std::uint8_t { between_tables, left_out, under_header, among_rows };

  void notify_fault(std::size_t line) {
    place_ = Place::left_out;
    imported_.notify(
        fmt::format("line {} {}. The rows under it are left out", line, header_.fault));
  }

  void adopt(CsvHeader header, std::size_t line) {
    header_ = std::move(header);
    header_.line = line;
    place_ = Place::under_header;
    if (header_.separator == '|' && headings_.are_of_inference()) {
      header_.fault = "is under a heading about inference, not training";
    }
    if (!header_.fault.empty()) {
      notify_fault(line);
    } else if (!header_.ignored.empty()) {
      imported_.notify(text::shortened(
          fmt::format("has columns that are left out: {}", fmt::join(header_.ignored, ", ")), 400));
    }
  }

  void count_row() {
    if (++rows_ > kMaxRows) throw InputError(fmt::format("has over {} rows; split it", kMaxRows));
  }

  // A header may hold figures, as "Model | 1 GPU | 8 GPUs" does, but then it follows a gap.
  [[nodiscard]] bool starts_table(const Record& record, std::string_view rest) const {
    if (record.text.data() == row_end_ || filled_cells(record) < 2) return false;
    const std::string_view next =
        rest.substr(0, std::ranges::find_first_of(rest, "\r\n") - rest.begin());
    return names_column(first_cell(record)) ||
           (is_rule(next) && text::contains(next, "|") && text::contains(next, "-"));
  }

  // Most rows are told from a header by one look at their GPU count or their rate.
  [[nodiscard]] bool is_row(const Record& record) const {
    if (header_.rates.empty()) return false;
    const CsvRow row(header_, header_.rates.front(), record.line, record.fields);
    return is_figure(row.cell("gpus")) || is_figure(row.cell(kRate));
  }

  void read(const Record& record, std::string_view rest) {
    if (is_rule(record.text)) return;
    const bool starts = starts_table(record, rest);
    if (header_.line > 0) count_row();
    if (auto later =
            starts || !is_row(record) ? header_at_start(record.text, options_) : std::nullopt) {
      return adopt(std::move(*later), record.line);
    }
    // Rates tend to stand last.
    const bool figures = std::any_of(record.fields.rbegin(), record.fields.rend(), is_figure);
    const bool prose = header_.separator == '|' && record.fields.size() == 1;
    headings_.read(record.text);
    if (starts || (prose && place_ > Place::left_out)) {
      place_ = Place::between_tables;
    } else if (place_ == Place::between_tables && figures && filled_cells(record) > 1) {
      place_ = Place::left_out;
      imported_.notify(fmt::format(
          "line {} starts rows that have no header with known columns. They are left out",
          record.line));
    } else if (place_ > Place::left_out) {
      read_in_table(record, figures);
    }
  }

  void read_in_table(const Record& record, bool figures) {
    if (is_comment(record, header_)) {
      imported_.notify(fmt::format("line {} is a comment and is left out", record.line));
    } else if (!figures && has_words_for_rates(record, header_)) {
      if (place_ == Place::among_rows && filled_cells(record) > 1) {
        place_ = Place::between_tables;
        return;
      }
      add_units(header_, record.fields);
      if (!header_.fault.empty()) notify_fault(record.line);
    } else if (is_remark(record, header_)) {
      imported_.notify(fmt::format("line {} holds no point and is left out", record.line));
    } else {
      place_ = Place::among_rows;
      visit_rates(record);
    }
  }

  void visit_rates(const Record& record) {
    const auto cell = [&](const RateColumn& rate) {
      return CsvRow(header_, rate, record.line, record.fields).cell(kRate);
    };
    for (const RateColumn& rate : header_.rates) {
      if (&rate != header_.rates.data() && rate.column >= record.fields.size()) break;
      const RateColumn* read = &rate;
      if (&rate == header_.rates.data() && means_no_figure(cell(rate))) {
        const auto spare = std::ranges::find_if_not(header_.spares, means_no_figure, cell);
        if (spare != header_.spares.end()) read = &*spare;
      }
      if (header_.rates.size() > 1 && cell(*read).empty()) continue;
      if (&rate != header_.rates.data()) count_row();
      visit_(CsvRow(header_, *read, record.line, record.fields));
    }
  }

  const ImportOptions& options_;
  Imported& imported_;
  Visitor visit_;
  CsvHeader header_;
  Headings headings_;
  Place place_ = Place::between_tables;
  const char* row_end_ = nullptr;  // of the record before, unless that was a title
  std::size_t rows_ = 0;
};

}  // namespace

Imported read_csv(std::string_view text, const ImportOptions& options) {
  const char separator = find_header(text, options).separator;
  DecimalMarks marks;
  Imported unused;
  TableWalk(separator, options, unused, [&](auto& row) {
    row.note_decimal_marks(marks);
  }).run(text);

  Imported imported;
  TableWalk(separator, options, imported, [&](const CsvRow& row) {
    try {
      imported.add(row.read(marks, options));
    } catch (const BadRow& fault) {
      imported.lose(fmt::format("{}. That point is left out", fault.what()));
    }
  }).run(text);
  if (imported.rows.empty()) imported.notify("has a header but no rows with a point");
  return imported;
}

}  // namespace scalebench::analysis
