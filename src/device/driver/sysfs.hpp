#pragma once

#include <filesystem>
#include <fstream>
#include <string>

namespace scalebench::device {

// The first word or number of a file in sysfs. It is empty or 0 if there is none.
template <typename Value = std::string>
Value first_in(const std::filesystem::path& path) {
  Value value{};
  std::ifstream(path) >> value;
  return value;
}

}  // namespace scalebench::device
