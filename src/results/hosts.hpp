#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "results/records.hpp"

// Where and when a point ran. Each gives empty text if the file does not say.
namespace scalebench::results {

// The hosts of the first `ranks` ranks, with commas between them. A long list ends with the count
// of those that are left out, so that it fits in a cell of CSV.
std::string hosts_of_first(const System& system, int ranks);

// Such as "gpu01 to gpu06, gpu08, head".
std::string host_ranges(const std::vector<std::string_view>& hosts);

std::string hosts_of(const Results& results, const Point& point);

// ISO 8601, UTC.
std::string start_of(const Results& results, const Point& point);

}  // namespace scalebench::results
