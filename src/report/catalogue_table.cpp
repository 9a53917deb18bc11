#include "report/catalogue_table.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "cards/gpu_catalogue.hpp"

namespace scalebench::report {
namespace {

using analysis::GpuSpec;

// For people, in the order of kGpuFigures.
constexpr std::array<const char*, analysis::kGpuFigures.size()> kFigureTitles{
    "cc", "cores", "GB", "GB/s", "fp64", "fp32", "fp16", "tf32", "tensor", "W", "USD"};

Row catalogue_row(const GpuSpec& gpu, Format format) {
  Row row{{"gpu", text_cell(gpu.name)}, {"architecture", text_cell(gpu.architecture)}};
  for (std::size_t i = 0; i < kFigureTitles.size(); ++i) {
    const auto& [key, member] = analysis::kGpuFigures[i];
    Cell cell = number_cell(gpu.*member, member == &GpuSpec::compute_capability ? 1 : 0);
    if (std::fmod(gpu.*member, 1) > 0) cell.text = fmt::format("{}", gpu.*member);
    row.emplace_back(is_for_people(format) ? kFigureTitles[i] : key, cell);
  }
  if (!is_for_people(format)) row.emplace_back("source", text_cell(gpu.source));
  return row;
}

Row ratio_cells(const GpuSpec& gpu, const GpuSpec& first, Format format) {
  Row row;
  for (std::size_t i = 0; i < kFigureTitles.size(); ++i) {
    const auto& [key, member] = analysis::kGpuFigures[i];
    if (member == &GpuSpec::compute_capability) continue;
    row.emplace_back(is_for_people(format) ? kFigureTitles[i] : fmt::format("{}_ratio", key),
                     number_cell(gpu.*member / first.*member, 2));
  }
  return row;
}

std::string expected_gain(const GpuSpec& gpu, const GpuSpec& first) {
  return fmt::format(
      "From the {} to the {}, code that is limited by memory bandwidth speeds up by {}/{} = "
      "{:.2f}, "
      "although the number of cores changes by {:.2f}. Code that is limited by fp32 arithmetic "
      "speeds up by {:.2f}.",
      first.name, gpu.name, gpu.bandwidth_gb_per_sec, first.bandwidth_gb_per_sec,
      gpu.bandwidth_gb_per_sec / first.bandwidth_gb_per_sec, gpu.cores / first.cores,
      gpu.fp32_tflops / first.fp32_tflops);
}

}  // namespace

std::string render_catalogue(const std::vector<std::string>& names, Format format) {
  std::vector<GpuSpec> gpus = names.empty() ? analysis::gpu_catalogue() : std::vector<GpuSpec>{};
  for (const std::string& name : names) gpus.push_back(analysis::gpu_named(name));

  Table figures;
  Table ratios;
  std::vector<std::string> notes{
      "Rates are dense TFLOP/s at the boost clock, and USD is the list price at release. --format "
      "csv gives "
      "each card's source."};
  for (const GpuSpec& gpu : gpus) {
    Row row = catalogue_row(gpu, format);
    if (names.size() > 1) {
      Row more = ratio_cells(gpu, gpus.front(), format);
      if (!is_for_people(format)) {
        row.insert(row.end(), more.begin(), more.end());
      } else if (&gpu != &gpus.front()) {
        more.insert(more.begin(), row.front());
        ratios.add(std::move(more));
        notes.insert(notes.end() - 1, expected_gain(gpu, gpus.front()));
      }
    }
    figures.add(std::move(row));
  }
  if (!is_for_people(format)) return render(figures, format);
  return render(figures, format) +
         render_titled("Ratios to the " + gpus.front().name, ratios, format) +
         render_list("", notes, format);
}

}  // namespace scalebench::report
