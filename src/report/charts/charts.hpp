#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "results/records.hpp"

// Charts as plain data, and as SVG that stands alone or inside HTML. Text is given unescaped.
namespace scalebench::report {

// Each has its own colour and its own marker, so that neither has to be told apart alone.
inline constexpr std::size_t kStyles = 8;

struct Titles {
  std::string title;
  std::string subtitle;
};

struct Mark {
  double x = 0;
  results::Estimate y;
  std::string hover;
};

enum class Stroke : std::uint8_t { solid, dashed, none, guide };

enum class Markers : std::uint8_t { large, small, none };

struct Series {
  std::string name;  // empty keeps it out of the legend
  std::size_t style = 0;
  Stroke stroke = Stroke::solid;  // a guide is thin and grey, and has no markers
  bool hollow = false;
  std::vector<Mark> marks;
  Markers markers = Markers::large;
};

// `linear` starts at zero, and `close` near the values. `dates` are seconds since 1970.
enum class Scale : std::uint8_t { percent, decades, doublings, bytes, linear, close, dates };

constexpr bool is_logarithmic(Scale scale) {
  return scale == Scale::decades || scale == Scale::doublings || scale == Scale::bytes;
}

struct Axis {
  std::string title;
  Scale scale = Scale::linear;
};

struct LineChart {
  Titles titles;
  Axis x;
  Axis y;
  std::vector<Series> series;
};

struct Segment {
  double value = 0;
  std::size_t style = 0;
  std::string hover;
};

struct Bar {
  std::string group;  // a heading, drawn where it changes
  std::string label;
  std::vector<Segment> segments;
  std::string figure;  // written after the bar
  results::Estimate interval{};
  results::Source source = results::Source::measured;  // imported is hatched, predicted dashed
};

struct BarChart {
  Titles titles;
  std::string unit;
  std::vector<Bar> bars;
  std::vector<std::string> legend{};      // of stacked bars, by style
  double reference = results::kNoFigure;  // a value to mark with a line
};

std::string to_svg(const LineChart& chart);
std::string to_svg(const BarChart& chart);

}  // namespace scalebench::report
