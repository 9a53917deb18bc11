#include "analysis/predict/card_model.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "error/error.hpp"
#include "plan/ir/precision.hpp"
#include "results/roofline.hpp"

namespace scalebench::analysis {
namespace {

// To start an operation, fill the GPU and drain it. A faster card gains nothing on that.
constexpr double kOperationMs = 0.005;
constexpr double kLaunchMs = 0.0012;  // the part of it that even an empty kernel takes

// Without tensor cores, Winograd's 3x3 convolutions are about this much faster than direct ones.
constexpr double kWinogradGain = 2;

double sm_gigahertz_of(const GpuSpec& gpu) {
  const double capability = gpu.compute_capability;
  double lanes = 128;  // fp32, of one SM
  if (capability == 6 || (capability >= 7 && capability <= 8)) lanes = 64;
  return 1000 * gpu.fp32_tflops / 2 / lanes;
}

bool is_data_centre_chip(const GpuSpec& gpu) {
  const double capability = gpu.compute_capability;
  return capability == 8 || (capability >= 9 && capability < 11);
}

// Tensor cores at full rate meet the power limit, and the clock then falls.
double sustained_share(const GpuSpec& gpu, const CardConstants& constants) {
  if (std::isnan(gpu.power_w)) return 0.8;  // as a middling card does
  const double fed = gpu.power_w * (is_data_centre_chip(gpu) ? constants.data_centre_tflops_per_watt
                                                             : constants.graphics_tflops_per_watt);
  return 1 / std::hypot(1, gpu.tensor_tflops / fed);
}

}  // namespace

double attention_effort(int head_size, int tokens) {
  const auto effort = [](double size, double length) {
    return (1 + 64 / size) * (1 + 256 / std::max(length, 256.0));
  };
  return effort(head_size, tokens) / effort(128, 2048);
}

void require_figures(const GpuSpec& gpu) {
  for (const auto& [key, figure] : kGpuFigures) {
    const bool needed = figure == &GpuSpec::compute_capability || figure == &GpuSpec::memory_gb ||
                        figure == &GpuSpec::bandwidth_gb_per_sec ||
                        figure == &GpuSpec::fp32_tflops ||
                        (figure == &GpuSpec::tensor_tflops && gpu.compute_capability >= 8);
    if (!needed || !std::isnan(gpu.*figure)) continue;
    throw InputError(
        fmt::format("the {} has no {}, which a prediction needs; add it to the file of --catalogue",
                    gpu.name, key));
  }
}

bool runs_on_tensor_cores(const GpuSpec& gpu, std::string_view precision) {
  const auto parsed = plan::parse_precision(precision);
  return parsed && plan::allows_tensor_cores(*parsed) && gpu.tensor_tflops > 0;
}

bool is_same_chip(const GpuSpec& a, const GpuSpec& b) {
  return a.compute_capability == b.compute_capability && a.fp32_tflops == b.fp32_tflops;
}

CardModel::CardModel(const GpuSpec& gpu, std::string_view precision, const CardConstants& constants)
    : sm_gigahertz_(sm_gigahertz_of(gpu)),
      tensor_cores_(runs_on_tensor_cores(gpu, precision)),
      fp8_(precision == "fp8"),
      peak_tflops_(peak_tflops(gpu, fp8_ ? "bf16" : precision)) {
  tflops_ =
      peak_tflops_ * (tensor_cores_ ? sustained_share(gpu, constants) : constants.plain_share);
  // Each byte crosses the memory's bus, and then an SM's.
  ms_per_byte_ = 1e-6 * std::hypot(1 / (kCopyShare * gpu.bandwidth_gb_per_sec),
                                   1 / (constants.bytes_per_clock * sm_gigahertz_));
}

double CardModel::arithmetic_ms(const OperationCost& cost, const Pace& pace) const {
  const double ms = cost.flops / tflops_ / 1e9;
  switch (cost.arithmetic) {
    case Arithmetic::fp8:
      return ms / 2;
    case Arithmetic::attention:
      return ms * pace.attention * cost.effort;
    case Arithmetic::winograd:
      return tensor_cores_ ? ms : ms / kWinogradGain;
    case Arithmetic::usual:
    case Arithmetic::update:
      break;
  }
  return ms;
}

// The two times overlap, so they add up as a right triangle's sides do: the larger counts most.
double CardModel::ms(const OperationCost& cost, const Pace& pace) const {
  const double memory = pace.traffic * cost.bytes * ms_per_byte_;
  const double arithmetic = arithmetic_ms(cost, pace);
  const double scale = pace.scale * (cost.arithmetic == Arithmetic::update ? pace.update : 1);
  return scale * (kOperationMs + std::sqrt(memory * memory + arithmetic * arithmetic));
}

double CardModel::least_ms(const OperationCost& cost) const {
  double saving = cost.arithmetic == Arithmetic::fp8 ? 2 : 1;
  if (cost.arithmetic == Arithmetic::winograd && !tensor_cores_) saving = results::kWinogradSaving;
  return cost.flops / saving / peak_tflops_ / 1e9;
}

double CardModel::sustained_ms(const OperationCost& cost) const {
  return tensor_cores_ ? least_ms(cost) * peak_tflops_ / tflops_ : 0;
}

double CardModel::speedup_on(const CardModel& other,
                             std::span<const results::LayerRecord> profile) const {
  double own_ms = 0;
  double other_ms = 0;
  for (const results::LayerRecord& layer : profile) {
    if (!(layer.milliseconds > 0 && layer.flops >= 0 && layer.bytes >= 0)) continue;
    const OperationCost cost{
        layer.flops, layer.bytes,
        fp8_ && !results::stays_in_bf16(layer) ? Arithmetic::fp8 : Arithmetic::usual};
    const auto modelled = [&](const CardModel& card) {
      return std::hypot(cost.bytes * card.ms_per_byte_, card.arithmetic_ms(cost, {}));
    };
    const double launch = std::min(kLaunchMs, layer.milliseconds);
    const double work = layer.milliseconds - launch;
    const double explained = std::min(modelled(*this), work);
    // What the bytes and FLOPs leave unexplained is the SMs' other instructions. More SMs do
    // nothing for a kernel that leaves them idle, and a profile cannot tell if it does.
    const double rest = std::sqrt(work * work - explained * explained);
    const double sms = other.sm_gigahertz_ / sm_gigahertz_;
    own_ms += layer.milliseconds;
    other_ms +=
        launch + std::hypot(explained > 0 ? explained * modelled(other) / modelled(*this) : 0,
                            rest / (layer.limit == results::Limit::latency ? std::sqrt(sms) : sms));
  }
  return own_ms / other_ms;
}

}  // namespace scalebench::analysis
