#pragma once

#include <cstdint>
#include <string>

#include "analysis/import/rows.hpp"

namespace scalebench::analysis {

// What another program's rate counts. Samples are images or sequences.
enum class Counted : std::uint8_t { unstated, samples, tokens };

// Results count a language model's sequences. Fills in the row's sequence length, and turns a rate
// of tokens into sequences. Gives why it cannot, as words that follow the rate, or else nothing.
std::string count_in_samples(ImportedRow& row, Counted counted, const ImportOptions& options);

}  // namespace scalebench::analysis
