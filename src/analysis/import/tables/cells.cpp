#include "analysis/import/tables/cells.hpp"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "analysis/import/numbers.hpp"
#include "results/scalar.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

constexpr std::string_view kDigits = "0123456789";

using Units = std::vector<std::pair<std::string, Counted>>;

// The longest first.
const Units& rate_units() {
  static const Units units = [] {
    Units all{{"ips", Counted::samples}, {"fps", Counted::samples}, {"imgs", Counted::samples}};
    const auto add = [&](Counted counted, std::string_view nouns) {
      for (const std::string_view noun : text::split(nouns, " ")) {
        for (const char* time : {"ss", "sec", "second", "pers", "persec", "persecond"}) {
          all.emplace_back(std::string(noun) + time, counted);
          all.emplace_back(std::string(noun) + "s" + time, counted);
        }
      }
    };
    add(Counted::samples, "image img im sample sequence seq");
    add(Counted::tokens, "token tok");
    std::ranges::sort(all, std::greater{}, [](auto& unit) { return unit.first.size(); });
    return all;
  }();
  return units;
}

}  // namespace

std::string without_markup(std::string_view cell) {
  const std::size_t link = cell.find("](");
  if (cell.starts_with('[') && link != std::string_view::npos) cell = cell.substr(1, link - 1);
  std::string plain = text::replaced(text::replaced(cell, "<br>", " "), "\u00a0", " ");
  for (const std::string_view mark : {"*", "`", "\\", "<b>", "</b>"}) {
    plain = text::replaced(plain, mark, "");
  }
  const std::size_t first = plain.find_first_not_of("_ ");
  if (first == std::string::npos) return "";
  return plain.substr(first, plain.find_last_not_of("_ ") - first + 1);
}

bool take_out(std::string& letters, std::string_view word) {
  if (!text::contains(letters, word)) return false;
  letters = text::replaced(letters, word, "");
  return true;
}

std::string unit_letters(std::string_view text) {
  return text::squeezed(text::replaced(text, "/", "per"));
}

std::optional<RateUnit> take_unit(std::string& letters) {
  RateUnit unit;
  for (const std::string_view each : {"pergpu", "perdevice", "percard"}) {
    unit.per_gpu |= take_out(letters, each);
  }
  if (!text::contains(letters, "s")) return unit;
  for (const auto& [spelling, counted] : rate_units()) {
    if (!take_out(letters, spelling)) continue;
    if (unit.counted != Counted::unstated && unit.counted != counted) return std::nullopt;
    unit.counted = counted;
  }
  return unit;
}

Figure figure_in(std::string_view cell) {
  if (cell.find_first_not_of("0123456789.,e+-") == cell.npos) return {std::string(cell), ""};
  std::string number = without_markup(cell);
  // A gain in brackets is no part of the figure. Any other remark might change its meaning.
  const std::size_t gain = number.rfind('(');
  if (gain != number.npos && (number.ends_with("%)") || number.ends_with("x)")) &&
      number.find_first_not_of("(+-0123456789., %x)", gain) == number.npos) {
    number.erase(gain);
  }
  const std::size_t end = number.find_last_of("0123456789%") + 1;
  std::string unit(text::trimmed(std::string_view(number).substr(end)));
  number.erase(end);
  for (const std::string_view margin : {"±", "+-", "+/-"}) {
    number.erase(std::min(number.find(margin), number.size()));
  }
  return {std::string(text::trimmed(number)), std::move(unit)};
}

bool is_figure(std::string_view cell) {
  if (cell.find_first_of(kDigits) == cell.npos) return means_out_of_memory(cell);
  const Figure figure = figure_in(cell);
  const Readings readings = readings_of(figure.number);
  return readings.decimal_point || readings.decimal_comma;
}

Cards cards_in(std::string_view cell) {
  const std::string name = text::replaced(cell, "×", "x");
  std::string_view digits;
  std::string_view card;
  const std::size_t first = name.find_first_not_of("0123456789 ");
  const std::size_t last = name.find_last_not_of("0123456789 ");
  if (first == name.npos) return {std::string(cell)};
  // "7900 XTX" is no count, and nor is the X of "Titan X 2".
  if (first > 0 && text::contains("xX", name.substr(first, 1)) &&
      (first <= 3 || name[first + 1] == ' ')) {
    digits = std::string_view(name).substr(0, first);
    card = std::string_view(name).substr(first + 1);
  } else if (last > 0 && name.compare(last - 1, 2, " x") == 0) {
    digits = std::string_view(name).substr(last + 1);
    card = std::string_view(name).substr(0, last);
  }
  Cards cards{std::string(text::trimmed(card))};
  results::from_number(plain_number(text::trimmed(digits)), cards.count);
  return cards.count > 0 && !cards.name.empty() ? cards : Cards{std::string(cell)};
}

bool means_no_figure(std::string_view cell) {
  const std::string word = text::lower_case(cell);
  return word.empty() || word == "nan" || word == "n/a" || word == "#n/a" || word == "na" ||
         word == "null" || word == "none" || word == "-" || word == "–" || word == "—";
}

bool means_out_of_memory(std::string_view cell) {
  const std::string word = text::squeezed(cell);
  return word == "oom" || word == "cudaoom" || word.ends_with("outofmemory");
}

bool means_inference(std::string_view words) {
  const std::string lower = text::lower_case(words);
  const auto has = [&](std::string_view word) { return text::contains(lower, word); };
  return (has("infer") || has("latency") || has(" serving") || lower.starts_with("serving")) &&
         !has("train");
}

}  // namespace scalebench::analysis
