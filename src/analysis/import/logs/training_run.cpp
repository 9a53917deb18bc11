#include "analysis/import/logs/training_run.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "analysis/import/logs/lines.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

using text::contains;

constexpr int kMostDevices = 64;

}  // namespace

bool ends_out_of_memory(std::string_view line) {
  constexpr std::array<std::string_view, 7> kSigns{
      "ResourceExhaustedError", "Resource exhausted:",     "RESOURCE_EXHAUSTED:",
      "CUDA out of memory",     "cudaMalloc retry failed", "cudaMalloc failed: out of memory",
      "OOM when allocating"};
  return std::ranges::any_of(kSigns, [&](std::string_view sign) { return contains(line, sign); });
}

void TensorFlowGpus::read(std::string_view line) {
  const std::string_view name = after(line, "name: ");
  if (name.empty()) return;
  if (contains(name, ", pci bus id")) {
    const double index = leading_number(after(line, "device: "));
    if (index >= 0 && index < kMostDevices) {
      used_[static_cast<int>(index)] = name_in_log(before(name, ", pci bus id"));
    }
  } else if (first_found_.empty() && (line.starts_with("name: ") || contains(line, "pciBusID") ||
                                      contains(name, " major: "))) {
    std::string_view alone = name;
    for (const char* next : {" major: ", " computeCapability", " ROCm AMD"}) {
      alone = before(alone, next);
    }
    first_found_ = name_in_log(alone);
  }
}

std::string TensorFlowGpus::name(int count) const {
  std::set<std::string> names;
  for (const auto& device : used_) {
    if (count-- > 0 && names.size() < 4) names.insert(device.second);
  }
  return names.empty() ? first_found_ : fmt::format("{}", fmt::join(names, " + "));
}

bool Headers::serve(std::size_t totals, Imported& imported) const {
  if (differ && totals > 1) {
    imported.notify(
        "mixes the lines of unlike runs, so its totals cannot be matched to their headers and are "
        "skipped; give each run its own log");
    return false;
  }
  if (totals > 0 && totals < count) {
    imported.lose("holds a run that has a header but no final figure, and so gives no point");
  }
  if (totals > 1) {
    imported.notify(
        "holds unrelated copies of the program, not one job, so each total is a point of its own");
  }
  return true;
}

void conclude(ImportedRow row, const RunEnding& outcome, const ImportOptions& options,
              Imported& imported) {
  using results::Status;
  if (!outcome.rate && !outcome.out_of_memory) {
    return imported.lose("is cut short: the run has no final figure, so it gives no point");
  }
  results::Point& point = row.point;
  if (row.curve.model.empty()) row.curve.model = options.model;
  if (point.gpus == 0) point.gpus = options.gpus.value_or(0);
  std::vector<std::string_view> lacking;
  if (row.curve.model.empty()) lacking.emplace_back("its model (import --model)");
  if (point.gpus == 0) lacking.emplace_back("its number of GPUs (import --gpus)");
  if (!lacking.empty()) {
    return imported.notify(fmt::format("holds a run that does not state {}, so it gives no point",
                                       fmt::join(lacking, " or ")));
  }
  if (!outcome.rate) {
    point.status = Status::out_of_memory;
    point.reason = "the log ends with a failed allocation";
  } else if (!outcome.invalid_because.empty() || !results::is_rate(outcome.rate->value)) {
    point.status = Status::invalid;
    point.reason = outcome.invalid_because.empty() ? "the log's rate is not above zero"
                                                   : outcome.invalid_because;
  } else {
    point.status = Status::ok;
    point.images_per_sec = *outcome.rate;
  }
  if (const std::string fault = count_in_samples(row, outcome.counted, options); !fault.empty()) {
    return imported.lose("holds a run whose rate " + fault);
  }
  if (point.status == Status::ok && !results::is_rate(point.images_per_sec.value)) {
    return imported.lose("holds a run whose rate is too small to store");
  }
  row.curve.source = results::Source::imported;
  imported.add(std::move(row));
}

}  // namespace scalebench::analysis
