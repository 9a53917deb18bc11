#pragma once

#include <ctime>
#include <map>
#include <set>
#include <string>

namespace scalebench::analysis {

inline constexpr std::time_t kSecondsInADay = 24 * 60 * 60;

// The time that each text means; UTC unless it gives an offset. Whether 02/03/2025 starts with the
// day is told from all of them. Throws InputError if that cannot be told, or for one that is no
// date.
std::map<std::string, std::time_t> times_of(const std::set<std::string>& dates);

}  // namespace scalebench::analysis
