#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "report/charts/charts.hpp"

namespace scalebench::report {

// For the text and attributes of HTML and SVG.
std::string escaped(std::string_view text);

// A drawing that grows downwards.
class Svg {
 public:
  static constexpr double kWidth = 400;  // so that a phone shows its text at nearly full size
  static constexpr double kMargin = 14;
  static constexpr double kLineHeight = 17;

  explicit Svg(const Titles& titles);

  // `look` is a list of the style sheet's classes. Text past `room` is cut, and whole on hover.
  void text(double x, double y, std::string_view text, std::string_view look, double room = kWidth);
  void line(double x1, double y1, double x2, double y2, std::string_view look);
  void box(double x, double y, double width, double height, std::string_view look,
           std::string_view hover = "");
  void marker(double x, double y, const Series& series, std::string_view hover);
  void add(std::string_view element) { body_ += element; }

  // Places an entry under `bottom`, after the last. Gives where its 22 pixels of sample start.
  std::pair<double, double> legend_entry(std::string_view name);

  [[nodiscard]] std::string finish() const;

  double bottom = 0;  // of what has been drawn

 private:
  void paragraph(std::string_view words, std::string_view look, double room);

  std::string title_;
  std::string body_;
  double legend_x_ = kWidth;
};

// A generous guess, since the reader's fonts are not known.
double text_width(std::string_view text);

// Maps values to pixels, over a range widened to round numbers.
class Ruler {
 public:
  struct Tick {
    double value;
    std::string text;
  };

  Ruler(Scale scale, double least, double most, double from_pixel, double to_pixel);

  // Held within the range.
  [[nodiscard]] double pixel(double value) const;
  [[nodiscard]] const std::vector<Tick>& ticks() const { return ticks_; }

 private:
  [[nodiscard]] double round_step(double range) const;
  void lay_out_linear(double most, bool percent);
  void lay_out_close(double least, double most);
  void lay_out_dates(double least, double most);
  void lay_out_decades(double least, double most);
  void lay_out_doublings(double least, double most, bool bytes);

  bool logarithmic_;
  double least_ = 0;
  double most_ = 1;
  double from_pixel_;
  double to_pixel_;
  std::vector<Tick> ticks_;
};

}  // namespace scalebench::report
