#include "report/charts/text_chart.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "report/table.hpp"
#include "results/naming.hpp"

namespace scalebench::report {
namespace {

using results::Curve;
using results::Point;

constexpr double kBarCells = 48;
constexpr std::size_t kMostCharts = 12;

std::string bars_of(const Curve& curve, const std::vector<const Point*>& points) {
  const double ideal_per_gpu = points.front()->images_per_sec.value / points.front()->gpus;
  double most = ideal_per_gpu * points.back()->gpus;
  for (const Point* point : points) most = std::max(most, point->images_per_sec.value);
  const auto cells = [&](double rate) {
    return static_cast<std::size_t>(
        std::clamp(std::round(kBarCells * rate / most), 1.0, kBarCells));
  };
  std::string out;
  for (const Point* point : points) {
    std::string bar(cells(point->images_per_sec.value), '#');
    bar.resize(std::max(bar.size(), cells(ideal_per_gpu * point->gpus)), '.');
    out += fmt::format("{:>11} |{} {}\n",
                       results::counted(point->gpus, ran_on_cpu(curve) ? "rank" : "GPU"), bar,
                       figure(in_rate_unit(curve, point->images_per_sec.value)));
  }
  return out;
}

}  // namespace

std::string text_scaling_charts(const results::Results& results) {
  std::string out;
  std::size_t charts = 0;
  const results::NamesIn names(results);
  for (const Curve& curve : results.curves) {
    std::vector<const Point*> points;
    for (const Point& point : curve.points) {
      if (point.status == results::Status::ok) points.push_back(&point);
    }
    if (points.size() < 2 || ++charts > kMostCharts) continue;
    const bool measured = curve.source == results::Source::measured;
    out += render_title(fmt::format("{}{}, in {} (dots reach the ideal)", names.of(curve),
                                    measured ? "" : fmt::format(", {}", name_of(curve.source)),
                                    rate_unit(curve)),
                        Format::table) +
           bars_of(curve, points);
  }
  if (charts <= kMostCharts) return out;
  return out + fmt::format("\n`scalebench report` draws all {} curves.\n", charts);
}

}  // namespace scalebench::report
