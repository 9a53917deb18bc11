#include "cli/commands/comparing.hpp"

#include <algorithm>
#include <filesystem>
#include <optional>
#include <utility>

#include "analysis/import/numbers.hpp"
#include "cli/reading.hpp"
#include "cli/values.hpp"
#include "error/error.hpp"
#include "text/text.hpp"

namespace scalebench::cli {
namespace {

// Such as 2999 or $2,999.
double dollars(std::string_view value) {
  std::string_view amount = text::trimmed(value);
  if (amount.starts_with('$')) amount.remove_prefix(1);
  const std::optional<double> grouped = analysis::readings_of(amount).decimal_point;
  const bool has_groups = grouped && text::contains(amount, ",");
  return to_number(has_groups ? text::replaced(amount, ",", "") : amount, 0.001, 1e12);
}

std::pair<std::string, double> label_and_price(const std::string& value) {
  const std::size_t equals = value.rfind('=');
  if (equals == std::string::npos) {
    throw InputError("'" + value + "' is not LABEL=AMOUNT, such as \"Titan V=2999\"");
  }
  return {std::string(text::trimmed(value.substr(0, equals))), dollars(value.substr(equals + 1))};
}

}  // namespace

Options Comparing::options() {
  return {
      files_argument(paths),
      {.names = "--baseline",
       .value_name = "LABEL_OR_FILE",
       .help = "What the others are measured against; the default is the first. May be repeated",
       .set = [this](const std::string& value) { choices.baselines.push_back(value); },
       .many = true},
      {.names = "--price",
       .value_name = "LABEL=AMOUNT",
       .help = "The price of one GPU, in place of its list price. May be repeated",
       .set =
           [this](const std::string& value) { choices.prices.push_back(label_and_price(value)); },
       .many = true},
      {.names = "--budget",
       .value_name = "AMOUNT",
       .help = "Say what each card would give if you spent this many dollars on it",
       .set = [this](const std::string& value) { choices.budget = dollars(value); }}};
}

void Comparing::include_baseline_files() {
  for (std::string& baseline : choices.baselines) {
    std::error_code error;
    if (!std::filesystem::is_regular_file(baseline, error) && !analysis::is_shipped(baseline))
      continue;
    const auto listed = std::ranges::find_if(paths, [&](const std::string& path) {
      return path == baseline || std::filesystem::equivalent(path, baseline, error);
    });
    if (listed == paths.end()) {
      paths.push_back(baseline);
    } else {
      baseline = *listed;
    }
  }
}

std::vector<analysis::Input> Comparing::load() const {
  // One profile can take a megabyte, and repeats use only the first profile of their work.
  constexpr std::size_t kFilesWithProfiles = 64;
  std::vector<analysis::Input> inputs;
  bool left_out = false;
  for (const std::string& path : paths) {
    analysis::Input& input = inputs.emplace_back(std::move(load_inputs({path}).front()));
    if (inputs.size() <= kFilesWithProfiles) continue;
    const bool baseline = std::ranges::count(choices.baselines, path) > 0;
    for (results::Curve& curve : input.results.curves) {
      for (results::Point& point : curve.points) {
        point.step_ms = results::Samples{};
        point.compute_ms = results::Samples{};
        point.loss = std::vector<double>{};
        if (baseline) continue;
        left_out = left_out || !point.layers.empty();
        point.layers = std::vector<results::LayerRecord>{};
        std::string{}.swap(point.tuning);
      }
    }
  }
  if (left_out && choices.rows != analysis::Rows::hosts && choices.rows != analysis::Rows::runs) {
    print_notices(
        {"to save memory, the layers' profiles are read only from baseline files and "
         "from the first " +
         std::to_string(kFilesWithProfiles) + " files"});
  }
  return inputs;
}

}  // namespace scalebench::cli
