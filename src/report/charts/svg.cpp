#include "report/charts/svg.hpp"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "text/text.hpp"

namespace scalebench::report {
namespace {

// The colours are Okabe and Ito's, which the colour-blind can tell apart, with grey for black.
constexpr std::string_view kStyleSheet =
    ".chart{--ink:#1c2128;--soft:#57606a;--rule:#dde1e6;--paper:#fff;--blue:#0072b2;"
    "font:12px system-ui,sans-serif}"
    "@media screen and (prefers-color-scheme:dark){.chart{--ink:#e6edf3;--soft:#a3adb8;"
    "--rule:#353c45;--paper:#161b22;--blue:#2b8fd6}}"
    ".chart text{fill:var(--ink)}.chart .soft{fill:var(--soft)}.chart .paper{fill:var(--paper)}"
    ".chart .title{font-size:14px}.chart .bold{font-weight:600}"
    ".chart .end{text-anchor:end}.chart .middle{text-anchor:middle}"
    ".chart .rule{stroke:var(--rule)}.chart .whisker{stroke:var(--ink)}"
    ".chart .curve{fill:none;stroke:var(--c);stroke-width:2}.chart .span{stroke:var(--c)}"
    ".chart .guide{fill:none;stroke:var(--soft);stroke-width:1;stroke-dasharray:2 2}"
    ".chart .dashed{stroke-dasharray:6 4}.chart .solid{fill:var(--c);stroke:var(--paper)}"
    ".chart .hollow{fill:var(--paper);stroke:var(--c);stroke-width:1.6}"
    ".chart .dot{fill:var(--c);opacity:.6}.chart .ring{fill-opacity:0;stroke:var(--c)}"
    ".chart .hatch{stroke:var(--paper);stroke-opacity:.5;stroke-dasharray:1 6;"
    "pointer-events:none}"
    ".chart .solid:hover,.chart .hollow:hover{stroke:var(--ink)}"
    ".s0{--c:var(--blue)}.s1{--c:#e69f00}.s2{--c:#009e73}.s3{--c:#cc79a7}"
    ".s4{--c:#d55e00}.s5{--c:#56b4e9}.s6{--c:#858585}.s7{--c:#bfb21c}";

constexpr std::array<std::string_view, kStyles> kMarkers{
    "m-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0",
    "m-4-4h8v8h-8z",
    "m0-5.5l5.5 9.5h-11z",
    "m0-5.5l5.5 5.5l-5.5 5.5l-5.5-5.5z",
    "m0 5.5l5.5-9.5h-11z",
    "m-2-5h4v3h3v4h-3v3h-4v-3h-3v-4h3z",
    "m5.5 0l-9.5 5.5v-11z",
    "m-5.5 0l9.5 5.5v-11z"};

std::string hover_text(std::string_view text) {
  return text.empty() ? "" : "<title>" + escaped(text) + "</title>";
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string out;
  for (const char letter : text::printable(text)) {
    if (text::contains("<>&\"'", {&letter, 1})) {
      out += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      out += letter;
    }
  }
  return out;
}

double text_width(std::string_view text) {
  double width = 0;
  for (const char letter : text) {
    if (text::contains(" .,:;()[]'fijlrtI-/", {&letter, 1})) {
      width += 4.5;
    } else if (text::contains("mwMW%@", {&letter, 1})) {
      width += 12;
    } else if ((letter & 0x80) != 0) {
      width += 4;  // for each byte
    } else {
      width += letter >= 'A' && letter <= 'Z' ? 8.8 : 7.6;
    }
  }
  return width;
}

Svg::Svg(const Titles& titles) : bottom(7), title_(titles.title) {
  constexpr double kRoom = kWidth - 2 * kMargin;
  paragraph(text::shortened(titles.title, 120), "title bold", 0.78 * kRoom);
  paragraph(titles.subtitle, "soft", kRoom);
  bottom += 10;
}

void Svg::paragraph(std::string_view words, std::string_view look, double room) {
  std::string row;
  const auto write_row = [&] {
    text(kMargin, bottom += kLineHeight, std::exchange(row, ""), look, room);
  };
  for (const std::string_view word : text::split(words, " ")) {
    if (!row.empty() && text_width(row + " ") + text_width(word) > room) write_row();
    row.append(row.empty() ? "" : " ").append(word);
  }
  if (!row.empty()) write_row();
}

void Svg::text(double x, double y, std::string_view text, std::string_view look, double room) {
  std::string shown = text::shortened(text, 200);
  for (std::size_t length = text::length_of(shown); length > 3 && text_width(shown) > room;) {
    shown = text::shortened(text, length -= 1 + length / 20);
  }
  body_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" class="{}">{}{}</text>)", x, y, look,
                       hover_text(shown == text ? "" : text), escaped(shown));
}

void Svg::line(double x1, double y1, double x2, double y2, std::string_view look) {
  body_ +=
      fmt::format(R"(<path d="M{:.1f} {:.1f}L{:.1f} {:.1f}" class="{}"/>)", x1, y1, x2, y2, look);
}

void Svg::box(double x, double y, double width, double height, std::string_view look,
              std::string_view hover) {
  body_ += fmt::format(
      "<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"{:.1f}\" class=\"{}\">{}</rect>\n",
      x, y, width, height, look, hover_text(hover));
}

void Svg::marker(double x, double y, const Series& series, std::string_view hover) {
  if (series.markers == Markers::none) return;
  if (series.markers == Markers::small) {
    body_ +=
        fmt::format("<circle cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"2\" class=\"dot{} s{}\">{}</circle>\n",
                    x, y, series.hollow ? " ring" : "", series.style, hover_text(hover));
    return;
  }
  body_ += fmt::format("<path d=\"M{:.1f} {:.1f}{}\" class=\"{} s{}\">{}</path>\n", x, y,
                       kMarkers.at(series.style), series.hollow ? "hollow" : "solid", series.style,
                       hover_text(hover));
}

std::pair<double, double> Svg::legend_entry(std::string_view name) {
  constexpr double kSample = 28;
  const double width = kSample + text_width(name);
  if (legend_x_ + width > kWidth - kMargin) {
    legend_x_ = kMargin;
    bottom += kLineHeight;
  }
  text(legend_x_ + kSample, bottom, name, "", kWidth - 2 * kMargin - kSample);
  return {std::exchange(legend_x_, legend_x_ + width + 14), bottom - 4};
}

std::string Svg::finish() const {
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" class="chart" width="{0}" height="{1:.0f}" )"
      R"(viewBox="0 0 {0} {1:.0f}" role="img" aria-label="{2}"><style>{3}</style>)"
      "\n"
      R"(<rect class="paper" width="100%" height="100%" rx="6"/>{4}</svg>)"
      "\n",
      kWidth, bottom + kMargin, escaped(title_), kStyleSheet, body_);
}

}  // namespace scalebench::report
