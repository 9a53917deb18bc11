#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "analysis/import/tokens.hpp"

// The cells of a table, as people write them.
namespace scalebench::analysis {

// Without Markdown's emphasis, code marks, escapes and links.
std::string without_markup(std::string_view cell);

// Its letters and digits, with "per" for a slash: "Img/s" gives "imgpers".
std::string unit_letters(std::string_view text);

// Says whether the word was there.
bool take_out(std::string& letters, std::string_view word);

struct RateUnit {
  Counted counted = Counted::unstated;
  bool per_gpu = false;
};

// Takes each unit of rate out of such letters. Nothing if they hold units that disagree.
std::optional<RateUnit> take_unit(std::string& letters);

struct Figure {
  std::string number;
  std::string unit;  // whatever follows the number
};

// Of "**1,200** img/s", "1200 ± 5", "950 (+35%)", "8 GPUs" or "8x".
Figure figure_in(std::string_view cell);
bool is_figure(std::string_view cell);

struct Cards {
  std::string name;
  std::optional<int> count{};
};

// Of "RTX 4080", "2x RTX 4080" or "RTX 4080 x2".
Cards cards_in(std::string_view cell);

bool means_no_figure(std::string_view cell);
bool means_out_of_memory(std::string_view cell);

// Whether a heading or a column's name speaks of inference, and not of training.
bool means_inference(std::string_view words);

}  // namespace scalebench::analysis
