#pragma once

#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>
#include <vector>

// One real GPU, shown as several. They take turns on the card, so they test function, never speed.
//   VIRTUAL_GPUS   each card's name and GiB of memory, such as "GTX 1080 Ti:11,TITAN V:12"
//   REAL_GPU       the UUID of the real card
namespace virtual_gpus {

// No real device is in this PCI domain, so nothing in sysfs is taken for a virtual GPU's.
inline constexpr int kPciDomain = 0x7e57;

struct Card {
  int number = 0;  // from 1. It is the PCI bus, and the fourth byte of the UUID
  std::string name;
  std::size_t bytes = 0;
  std::string uuid;
};

inline std::string setting(const char* name) {
  if (const char* value = std::getenv(name)) return value;
  std::fprintf(stderr, "virtual GPUs: %s is not set\n", name);
  std::abort();
}

inline std::vector<std::string> list_in(const std::string& text) {
  std::vector<std::string> entries;
  std::istringstream stream(text);
  for (std::string entry; std::getline(stream, entry, ',');) entries.push_back(entry);
  return entries;
}

// Never destroyed, since the program frees GPU memory while it exits.
inline const std::vector<Card>& cards() {
  static const auto* const all = [] {
    auto* found = new std::vector<Card>;
    for (const std::string& entry : list_in(setting("VIRTUAL_GPUS"))) {
      const int number = static_cast<int>(found->size()) + 1;
      const std::size_t colon = entry.rfind(':');
      std::array<char, 48> uuid{};
      std::snprintf(uuid.data(), uuid.size(), "GPU-%08x-0000-0000-0000-000000000000", number);
      found->push_back(
          {number, entry.substr(0, colon), std::stoul(entry.substr(colon + 1)) << 30, uuid.data()});
    }
    return found;
  }();
  return *all;
}

}  // namespace virtual_gpus
