#include <fmt/format.h>

#include <cmath>

#include "report/charts/svg.hpp"

namespace scalebench::report {
namespace {

constexpr double kPlotLeft = 80;
constexpr double kPlotRight = Svg::kWidth - 26;
constexpr double kPlotHeight = 220;

struct Extent {
  double least = results::kNoFigure;
  double most = results::kNoFigure;

  void cover(double value) {
    if (!(value > 0)) return;
    least = std::fmin(least, value);
    most = std::fmax(most, value);
  }
};

std::string stroke_look(const Series& series) {
  if (series.stroke == Stroke::guide) return "guide";
  return fmt::format("curve s{}{}", series.style, series.stroke == Stroke::dashed ? " dashed" : "");
}

std::string axis_title(const Axis& axis) {
  return axis.title + (is_logarithmic(axis.scale) ? " (log scale)" : "");
}

void draw_axes(Svg& svg, const LineChart& chart, const Ruler& x, const Ruler& y, double top) {
  const double base = top + kPlotHeight;
  for (const Ruler::Tick& tick : y.ticks()) {
    svg.line(kPlotLeft, y.pixel(tick.value), kPlotRight, y.pixel(tick.value), "rule");
    svg.text(kPlotLeft - 6, y.pixel(tick.value) + 4, tick.text, "soft end");
  }
  double free_from = 0;
  for (const Ruler::Tick& tick : x.ticks()) {
    svg.line(x.pixel(tick.value), top, x.pixel(tick.value), base + 4, "rule");
    const double half = text_width(tick.text) / 2 + 2;
    if (x.pixel(tick.value) - half < free_from) continue;
    free_from = x.pixel(tick.value) + half;
    svg.text(x.pixel(tick.value), base + 18, tick.text, "soft middle");
  }
  svg.text((kPlotLeft + kPlotRight) / 2, base + 36, axis_title(chart.x), "soft middle");
  svg.add(fmt::format(R"svg(<g transform="translate(18 {:.1f}) rotate(-90)">)svg",
                      top + kPlotHeight / 2));
  svg.text(0, 0, axis_title(chart.y), "soft middle");
  svg.add("</g>");
  svg.bottom = base + 40;
}

void draw_line(Svg& svg, const Series& series, const Ruler& x, const Ruler& y) {
  if (series.stroke == Stroke::none || series.marks.empty()) return;
  std::string path;
  for (const Mark& mark : series.marks) {
    path += fmt::format("{}{:.1f} {:.1f}", path.empty() ? 'M' : 'L', x.pixel(mark.x),
                        y.pixel(mark.y.value));
  }
  svg.add(fmt::format("<path d=\"{}\" class=\"{}\"/>\n", path, stroke_look(series)));
}

void draw_marks(Svg& svg, const Series& series, const Ruler& x, const Ruler& y) {
  if (series.stroke == Stroke::guide) return;
  for (const Mark& mark : series.marks) {
    const double at = x.pixel(mark.x);
    if (mark.y.low < mark.y.high) {
      svg.add(fmt::format(
          R"(<path d="M{:.1f} {:.1f}h8m-4 0V{:.1f}m-4 0h8" fill="none" class="span s{}"/>)", at - 4,
          y.pixel(mark.y.low), y.pixel(mark.y.high), series.style));
    }
    svg.marker(at, y.pixel(mark.y.value), series, mark.hover);
  }
}

}  // namespace

std::string to_svg(const LineChart& chart) {
  Extent across;
  Extent up;
  for (const Series& series : chart.series) {
    for (const Mark& mark : series.marks) {
      across.cover(mark.x);
      // A wild interval is cut at the frame, so that it cannot flatten the curves.
      if (mark.y.low > mark.y.value / 2) up.cover(mark.y.low);
      up.cover(mark.y.value);
      if (mark.y.high < 2 * mark.y.value) up.cover(mark.y.high);
    }
  }
  Svg svg(chart.titles);
  const double top = svg.bottom + 4;
  const Ruler x(chart.x.scale, across.least, across.most, kPlotLeft, kPlotRight);
  const Ruler y(chart.y.scale, up.least, up.most, top + kPlotHeight, top);
  draw_axes(svg, chart, x, y, top);
  // A cloud of small marks would hide the lines.
  for (const Series& series : chart.series) {
    if (series.markers == Markers::small) draw_marks(svg, series, x, y);
  }
  for (const Series& series : chart.series) draw_line(svg, series, x, y);
  for (const Series& series : chart.series) {
    if (series.markers != Markers::small) draw_marks(svg, series, x, y);
    if (series.name.empty()) continue;
    const auto [left, middle] = svg.legend_entry(series.name);
    if (series.stroke != Stroke::none)
      svg.line(left, middle, left + 22, middle, stroke_look(series));
    if (series.stroke != Stroke::guide) svg.marker(left + 11, middle, series, "");
  }
  return svg.finish();
}

}  // namespace scalebench::report
