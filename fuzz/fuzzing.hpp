#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "analysis/import/import.hpp"
#include "error/error.hpp"
#include "report/comparison/text.hpp"
#include "report/html/page.hpp"
#include "report/summary.hpp"
#include "text/text.hpp"

// A reader may refuse its input with InputError. Anything else is a finding.
namespace scalebench::fuzzing {

inline std::string_view text_of(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// The path of a file that now holds these bytes. HDF5 cannot open a file that has no name.
inline std::string file_of(std::string_view bytes) {
  static const std::string path =
      std::filesystem::temp_directory_path() / fmt::format("scalebench-fuzz-{}", getpid());
  [[maybe_unused]] static const int removal = std::atexit([] { unlink(path.c_str()); });
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

inline void require(bool holds, std::string_view promise) {
  if (holds) return;
  fmt::print(stderr, "broken: {}\n", promise);
  std::abort();
}

inline std::string csv_of(const results::Results& results) {
  return render(report::full_table({&results, 1}, report::View::point), report::Format::csv);
}

// Whatever was read must be fit to show, compare and draw.
inline void use(const analysis::Input& input) {
  using report::View;
  const std::vector inputs{input, input};
  const analysis::Comparison comparison = analysis::compare(inputs, {});
  for (const View view : {View::point, View::gpu, View::layer, View::probe}) {
    require(text::is_utf8(describe(input.results, view, report::Format::table)), "UTF-8 tables");
    render(full_table({&input.results, 1}, view), report::Format::json);
  }
  using enum report::ComparisonView;
  for (const report::ComparisonView view : {point, layer, probe, machine, host}) {
    render_comparison(comparison, view, report::Format::markdown);
  }
  const std::string html = report::make_page(comparison, inputs, {}).html;
  require(text::is_utf8(html), "a UTF-8 page");
  require(!text::contains(html, "<script"), "text stays text");
}

}  // namespace scalebench::fuzzing
