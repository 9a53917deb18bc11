#include "cards/gpu_catalogue.hpp"

#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <stdexcept>

#include "embedded/configs.hpp"
#include "error/error.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

// Without the brands, which people leave out at will.
std::string gpu_key(std::string_view name) {
  std::string key = text::squeezed(name);
  for (const std::string_view brand : {"nvidia", "geforce", "tesla", "gtx", "rtx"}) {
    if (key.starts_with(brand)) key.erase(0, brand.size());
  }
  return key;
}

HealthyRates read_healthy_rates(toml::node_view<const toml::node> table) {
  const auto figure = [&](const char* key) { return table[key].value_or(results::kNoFigure); };
  return {figure("bandwidth_gb_per_sec"),
          figure("fp32_tflops"),
          figure("gemm_tflops"),
          table["source"].value_or(""),
          figure("ring_gb_per_sec"),
          figure("sharp_gb_per_sec"),
          table["ring_source"].value_or(""),
          table["sharp_source"].value_or("")};
}

GpuSpec read_gpu(const toml::table& table, const std::vector<GpuSpec>& earlier) {
  GpuSpec gpu;
  if (const auto like = table["like"].value<std::string>()) {
    const auto found = std::ranges::find(earlier, *like, &GpuSpec::name);
    if (found == earlier.end()) throw std::logic_error("gpus.toml has no earlier " + *like);
    gpu = *found;
    gpu.aliases.clear();
    gpu.launch_price_usd = results::kNoFigure;
  }
  gpu.name = table["name"].value_or(gpu.name);
  gpu.architecture = table["architecture"].value_or(gpu.architecture);
  gpu.source = table["source"].value_or(gpu.source);
  if (const toml::array* aliases = table["aliases"].as_array()) {
    for (const toml::node& alias : *aliases) gpu.aliases.emplace_back(alias.value_or(""));
  }
  for (const auto& [key, figure] : kGpuFigures) gpu.*figure = table[key].value_or(gpu.*figure);
  gpu.fp64_tensor_tflops = table["fp64_tensor_tflops"].value_or(gpu.fp64_tensor_tflops);
  gpu.tensor_fp16_sums_tflops =
      table["tensor_fp16_sums_tflops"].value_or(gpu.tensor_fp16_sums_tflops);
  gpu.link = table["link"].value_or(gpu.link);
  gpu.board_nvlinks = table["board_nvlinks"].value_or(0);
  gpu.healthy = read_healthy_rates(table["healthy"]);
  return gpu;
}

}  // namespace

const std::vector<GpuSpec>& gpu_catalogue() {
  static const std::vector<GpuSpec> catalogue = [] {
    const toml::table file = toml::parse(embedded::configs().at("gpus.toml"));
    std::vector<GpuSpec> gpus;
    for (const toml::node& entry : *file["gpu"].as_array()) {
      gpus.push_back(read_gpu(*entry.as_table(), gpus));
    }
    return gpus;
  }();
  return catalogue;
}

const GpuSpec* find_gpu(std::string_view name) {
  static const auto by_key = [] {
    std::map<std::string, const GpuSpec*> cards;
    for (const GpuSpec& gpu : gpu_catalogue()) {
      cards.emplace(gpu_key(gpu.name), &gpu);
      for (const std::string& alias : gpu.aliases) cards.emplace(gpu_key(alias), &gpu);
    }
    return cards;
  }();
  const auto found = by_key.find(gpu_key(name));
  return found == by_key.end() ? nullptr : found->second;
}

const GpuSpec& gpu_named(std::string_view name) {
  if (const GpuSpec* gpu = find_gpu(name)) return *gpu;
  throw InputError("'" + text::shortened(name, 60) +
                   "' is not in the catalogue, which `scalebench list gpus` prints. Put quotes "
                   "around a name that has spaces.");
}

double peak_tflops(const GpuSpec& gpu, std::string_view precision) {
  if (precision == "fp64") return std::fmax(gpu.fp64_tflops, gpu.fp64_tensor_tflops);
  if (precision == "fp32" || precision == "fp16-no-tc") return gpu.fp32_tflops;
  if (precision == "tf32") return gpu.tf32_tflops;
  if (precision == "fp8") {
    return gpu.compute_capability >= 8.9 ? 2 * gpu.tensor_tflops : results::kNoFigure;
  }
  if (precision == "bf16") {
    return gpu.compute_capability >= 8 ? gpu.tensor_tflops : results::kNoFigure;
  }
  if (precision != "fp16" && precision != "fp16-true") return results::kNoFigure;
  if (precision == "fp16-true" && gpu.tensor_fp16_sums_tflops > 0)
    return gpu.tensor_fp16_sums_tflops;
  if (!std::isnan(gpu.tensor_tflops)) return gpu.tensor_tflops;
  return precision == "fp16" ? gpu.fp32_tflops : gpu.fp16_tflops;
}

}  // namespace scalebench::analysis
