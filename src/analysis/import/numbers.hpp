#pragma once

#include <optional>
#include <string_view>

namespace scalebench::analysis {

// As programs print them, nan and inf included. NaN for any other text.
double plain_number(std::string_view text);

// The two ways to read a number that a person or a spreadsheet wrote.
struct Readings {
  std::optional<double> decimal_point;  // 1,234.5
  std::optional<double> decimal_comma;  // 1.234,5
};

// Spaces and apostrophes may group digits too, and a final % divides by 100.
Readings readings_of(std::string_view text);

// A count from 1 to 10^13, perhaps with K, M, B or G after it: 125M or 1.3B. NaN for any other
// text, and for 1,125B, which can be read two ways.
double parameter_count(std::string_view text);

}  // namespace scalebench::analysis
