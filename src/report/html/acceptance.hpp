#pragma once

#include <string>
#include <vector>

#include "results/acceptance.hpp"

// The record of files of `check -o`, for the person who signs for the machines.
namespace scalebench::report {

// HTML. It opens with the verdict, which `date_line` follows.
std::string acceptance_record(std::vector<results::CheckedNode> nodes,
                              const std::string& date_line);

}  // namespace scalebench::report
