#pragma once

#include <vector>

#include "results/hdf5/reader.hpp"
#include "results/hdf5/writer.hpp"
#include "results/records.hpp"

// A large cluster has 200,000 rows, which repeat a few texts, some of them long. So each distinct
// text of a column is stored once, in `texts`, and the column holds places in that array.
namespace scalebench::results {

void write_checks(const hdf5::Writer& group, const std::vector<CheckRecord>& rows);
std::vector<CheckRecord> read_checks(const hdf5::Reader& group);

}  // namespace scalebench::results
