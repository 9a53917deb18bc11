#include "analysis/predict/side_by_side.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <vector>

#include "analysis/import/import.hpp"
#include "embedded/configs.hpp"
#include "results/statistics.hpp"
#include "results/work.hpp"

namespace scalebench::analysis {
namespace {

struct RateShare {
  results::Curve curve;
  double share = 0;  // of scalebench's rate with its fastest kernels
};

const std::vector<RateShare>& rate_shares() {
  static const std::vector<RateShare> shares = [] {
    const Imported table = read_text(embedded::configs().at("side-by-side.csv"));
    const auto work_of = [](const ImportedRow& row) {
      return results::Work(row.curve, row.point).as_all_state_it();
    };
    std::map<results::Work, double> fastest;
    for (const ImportedRow& row : table.rows) {
      if (row.curve.kernels == "fastest") fastest[work_of(row)] = row.point.images_per_sec.value;
    }
    std::vector<RateShare> found;
    for (const ImportedRow& row : table.rows) {
      found.push_back({row.curve, row.point.images_per_sec.value / fastest.at(work_of(row))});
    }
    return found;
  }();
  return shares;
}

}  // namespace

double share_of_generation(plan::Generation generation, const std::string& model) {
  if (generation != plan::Generation::volta && generation != plan::Generation::ampere) return 1;
  // Ampere is at least as fast as Volta, which stands in where only it was measured.
  std::map<std::string, double> of_model;
  for (const auto& [curve, share] : rate_shares()) {
    if (curve.kernels != "volta" && curve.kernels != name_of(generation)) continue;
    of_model[curve.model] = std::max(of_model[curve.model], share);
  }
  if (of_model.contains(model)) return of_model.at(model);
  std::vector<double> shares;
  for (const auto& [name, share] : of_model) shares.push_back(share);
  return results::geometric_mean(shares);
}

std::string pytorch_notice(const std::map<std::string, bool>& models) {
  std::vector<double> all;
  std::vector<double> asked;
  for (const auto& [curve, share] : rate_shares()) {
    if (curve.framework == results::kOwnFramework) continue;
    const auto is_alike = [language = curve.sequence_length.has_value()](const auto& model) {
      return model.second == language;
    };
    if (std::ranges::any_of(models, is_alike)) all.push_back(100 * share);
    if (models.contains(curve.model)) asked.push_back(100 * share);
  }
  const auto [least, most] = std::ranges::minmax(asked.empty() ? all : asked);
  return fmt::format(
      "these are the rates of scalebench's own kernels; on an H100, compiled PyTorch gave "
      "{}{:.0f}% "
      "of their rate on {}",
      most - least < 1 ? "" : fmt::format("{:.0f}% to ", least), most,
      asked.empty() ? "similar models" : "the same models");
}

}  // namespace scalebench::analysis
