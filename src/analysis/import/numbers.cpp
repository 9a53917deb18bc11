#include "analysis/import/numbers.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

#include "results/records.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

std::string with_spaces_for_grouping(std::string_view text) {
  std::string result(text);
  for (const std::string_view mark : {"\u00a0", "\u202f", "\u2009", "\u2019", "'"}) {
    result = text::replaced(result, mark, " ");
  }
  return std::string(text::trimmed(result));
}

// Groups of three behind a first of one to three digits, or India's groups of two and then three.
bool is_well_grouped(std::string_view whole) {
  const auto groups = text::split(whole, " ");
  if (whole.ends_with(' ') || whole.starts_with(' ') || text::contains(whole, "  ")) return false;
  if (groups.size() < 2) return true;
  const auto middles_are = [&](std::size_t digits) {
    return std::all_of(groups.begin() + 1, groups.end() - 1,
                       [&](std::string_view group) { return group.size() == digits; });
  };
  return groups.front().size() <= 3 && !whole.starts_with('0') && groups.back().size() == 3 &&
         (middles_are(3) || middles_are(2));
}

std::optional<double> read_with(std::string text, char decimal_mark, char group_mark) {
  const double sign = text.starts_with('-') ? -1 : 1;
  if (text.starts_with('-') || text.starts_with('+')) text.erase(0, 1);
  const std::size_t whole_end =
      std::min(text.find_first_of(std::string{decimal_mark, 'e', 'E'}), text.size());
  std::string whole = text.substr(0, whole_end);
  std::string rest = text.substr(whole_end);
  std::ranges::replace(whole, group_mark, ' ');
  if (!is_well_grouped(whole) || text.starts_with('-') ||
      rest.find(group_mark) != std::string::npos) {
    return std::nullopt;
  }
  if (rest.find_first_of("eE") != std::string::npos && whole.find(' ') != std::string::npos) {
    return std::nullopt;
  }
  std::erase(whole, ' ');
  std::ranges::replace(rest, decimal_mark, '.');
  const double value = plain_number(whole + rest);
  return std::isfinite(value) ? std::optional(sign * value) : std::nullopt;
}

}  // namespace

double plain_number(std::string_view text) {
  double value = 0;
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc{} && stop == text.end() ? value : results::kNoFigure;
}

Readings readings_of(std::string_view text) {
  const bool percent = text.ends_with('%');
  const std::string number =
      with_spaces_for_grouping(text.substr(0, text.size() - (percent ? 1 : 0)));
  Readings readings{read_with(number, '.', ','), read_with(number, ',', '.')};
  if (percent && readings.decimal_point) *readings.decimal_point /= 100;
  if (percent && readings.decimal_comma) *readings.decimal_comma /= 100;
  return readings;
}

double parameter_count(std::string_view text) {
  std::string word = text::lower_case(text::trimmed(text));
  const std::size_t unit = word.empty() ? word.npos : std::string_view("kmbg").find(word.back());
  if (unit != word.npos) word.pop_back();
  const double factor = unit == word.npos ? 1 : std::pow(1000, std::min<std::size_t>(unit + 1, 3));
  const auto [point, comma] = readings_of(text::trimmed(word));
  if (unit != word.npos && point && comma && text::contains(word, ",")) return results::kNoFigure;
  const double count = std::round(factor * point.value_or(comma.value_or(results::kNoFigure)));
  return count >= 1 && count <= 1e13 ? count : results::kNoFigure;
}

}  // namespace scalebench::analysis
