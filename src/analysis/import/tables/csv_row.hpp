#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/import/rows.hpp"
#include "analysis/import/tables/csv_header.hpp"
#include "error/error.hpp"

namespace scalebench::analysis {

// A fault that costs one row. Any other InputError costs the file.
class BadRow : public InputError {
 public:
  using InputError::InputError;
};

// A number that can be read only one way shows how to read the other numbers of its file.
struct DecimalMarks {
  bool point = false;
  bool comma = false;
};

// One record under its header, with one of the header's columns of rates.
class CsvRow {
 public:
  CsvRow(const CsvHeader& header, const RateColumn& rate, std::size_t line,
         const std::vector<std::string>& fields)
      : header_(header), rate_(rate), line_(line), fields_(fields) {}

  // By the field's public name. Empty if there is no such column.
  [[nodiscard]] std::string_view cell(std::string_view name) const;

  void note_decimal_marks(DecimalMarks& marks) const;

  [[nodiscard]] ImportedRow read(DecimalMarks marks, const ImportOptions& options) const;

 private:
  [[nodiscard]] std::string complaint(std::string_view name, std::string_view fault) const;
  [[noreturn]] void refuse(std::string_view name, std::string_view fault) const;
  [[nodiscard]] double number(std::string_view name, const std::string& text, bool whole,
                              DecimalMarks marks) const;
  [[nodiscard]] RateUnit rate_unit() const;
  template <typename T>
  void read_cell(std::string_view name, T& member, DecimalMarks marks) const;
  void read_cards(ImportedRow& row, const ImportOptions& options) const;
  void check_width() const;
  void check(const ImportedRow& row) const;

  const CsvHeader& header_;
  const RateColumn& rate_;
  std::size_t line_;
  const std::vector<std::string>& fields_;
};

}  // namespace scalebench::analysis
