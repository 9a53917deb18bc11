#include "report/version.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <vector>

#include "cards/gpu_catalogue.hpp"
#include "embedded/build_info.hpp"
#include "text/text.hpp"

namespace scalebench::report {

// Machine code runs on later minor versions of its own generation, and PTX on all that is later.
bool build_covers(std::string_view architectures, int capability) {
  return std::ranges::any_of(text::split(architectures, " "), [&](std::string_view name) {
    int built = 0;
    std::from_chars(name.data(), name.data() + name.size(), built);
    return built > 0 && built <= capability &&
           (built / 10 == capability / 10 || !name.ends_with("-real"));
  });
}

std::string version_text() {
  const std::string text = fmt::format("scalebench {} ({})\nlibraries: {}\n", embedded::version(),
                                       embedded::commit(), embedded::libraries());
  const std::string_view architectures = embedded::cuda_architectures();
  if (architectures.empty()) return text + "built without CUDA: it measures only --device cpu\n";
  std::vector<std::string> cards;
  for (const analysis::GpuSpec& gpu : analysis::gpu_catalogue()) {
    if (build_covers(architectures, static_cast<int>(std::lround(10 * gpu.compute_capability)))) {
      cards.push_back(gpu.name);
    }
  }
  return fmt::format("{}architectures: {}\nruns on, among others: {}\n", text, architectures,
                     fmt::join(cards, ", "));
}

}  // namespace scalebench::report
