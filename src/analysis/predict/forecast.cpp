#include "analysis/predict/forecast.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "analysis/compare/verdict.hpp"
#include "analysis/predict/side_by_side.hpp"
#include "error/error.hpp"
#include "kernels/common/rounding.hpp"
#include "results/naming.hpp"

namespace scalebench::analysis {
namespace {

using namespace results;

constexpr double kGibibyte = 1 << 30;
constexpr double kDriverBytes = 0.75 * kGibibyte;  // the CUDA context and the libraries
constexpr std::array kAssumptions{kExpected, kPessimistic, kOptimistic};

// The range is the rate times e^±w. Each doubt below has its w, and they add up as squares.
constexpr double kSameChipMargin = 0.04;
constexpr double kOtherChipMargin = 0.12;
constexpr double kMarginOfSpeedup = 0.05;  // for each factor of e between the cards
constexpr double kOtherKernelsMargin = 0.10;
constexpr double kOtherSettingMargin = 0.05;  // a batch, a length or a layout
constexpr double kMarginOfBatch = 0.05;       // for each factor of e between the batches
constexpr double kOtherPrecisionMargin = 0.12;
constexpr double kOtherArithmeticMargin = 0.25;  // tensor cores on one side only
constexpr double kOtherTransformerMargin = 0.12;
constexpr double kOtherNetworkMargin = 0.35;

// What else a larger job may lose, for each factor of e in its GPUs.
constexpr double kMarginOfScale = 0.015;

constexpr double kMostOfPeak = 0.95;

// Another program may keep fewer activations than our Plan does.
constexpr double kOtherProgramsMemory = 0.75;

// Gives attention and the update the shares of the step that they have in the profile.
Pace with_shares_of(const Point& profiled, const StepModel& step, Pace pace) {
  const auto part_of = [](bool attention, bool update) { return attention ? 1 : update ? 2 : 0; };
  std::array<double, 3> measured{};
  for (const LayerRecord& layer : profiled.layers) {
    measured.at(part_of(layer.operation.starts_with("attention"), layer.phase == "update")) +=
        std::fmax(layer.milliseconds, 0);
  }
  std::array<double, 3> modelled{};
  for (const Outline::Pass& pass : step.outline->passes) {
    for (const Outline::Operation& operation : pass.operations) {
      const Arithmetic kind = operation.cost.arithmetic;
      modelled.at(part_of(kind == Arithmetic::attention, kind == Arithmetic::update)) +=
          operation.beside ? 0 : pass.count * step.card.ms(operation.cost, pace);
    }
  }
  const auto correction = [&](int part) {
    const double ratio = measured.at(part) / measured[0] * modelled[0] / modelled.at(part);
    return std::isnormal(ratio) ? ratio : 1;
  };
  pace.attention = std::clamp(pace.attention * correction(1), 0.8, 4.0);
  pace.update = std::clamp(pace.update * correction(2), 0.25, 4.0);
  return pace;
}

double room_of(const GpuSpec& gpu) { return gpu.memory_gb * kGibibyte - kDriverBytes; }

bool has_other_settings(const Training& a, const Training& b) {
  return a.batch_size != b.batch_size || a.curve.sequence_length != b.curve.sequence_length ||
         a.curve.parallelism != b.curve.parallelism ||
         (a.curve.image_size && a.curve.image_size != b.curve.image_size);
}

}  // namespace

Pace pace_of(const Start& start, const Outline& outline, links::Fabric fabric,
             const Assumptions& assumptions, const CardConstants& constants) {
  const Point& point = *start.point;
  if (point.nodes > 0) fabric.gpus_per_node = kernels::divide_up(point.gpus, *point.nodes);
  const StepModel step{&outline, CardModel(start.card, start.training.curve.precision, constants),
                       point.gpus, fabric, assumptions};
  // How far the rate is from the model says something of the program only if both are known.
  const double exponent = start.rated && start.traits.known ? constants.traffic_exponent : 0;
  const double step_ms = 1000 * start.training.samples(point.gpus) / start.rate.value;
  auto pace = step.pace_for(step_ms, {}, exponent);
  // The shares move the traffic, and the traffic moves the shares.
  for (int round = 0; round < 6 && pace && !point.layers.empty(); ++round) {
    pace = step.pace_for(step_ms, with_shares_of(point, step, *pace), exponent);
  }
  if (pace) return *pace;
  const bool spans_nodes = point.gpus > fabric.gpus_per_node;
  throw InputError(fmt::format("its rate on {} GPUs is more than {} allows; give its {}",
                               point.gpus, (spans_nodes ? fabric.network : fabric.link).name,
                               spans_nodes ? "--network and --link" : "--link"));
}

Forecast::Forecast(const Start& start, Machines machines, Outlines& outlines, Depth depth)
    : start_(&start),
      machines_(std::move(machines)),
      outlines_(&outlines),
      start_outline_(&outlines.of(start.training, start.point->gpus, depth)) {
  paces_.fill(pace_of(start, *start_outline_, machines_.of_start, kExpected));
  for (std::size_t i = 1; i < paces_.size() && start.point->gpus > 1; ++i) {
    try {
      paces_.at(i) = pace_of(start, *start_outline_, machines_.of_start, kAssumptions.at(i));
    } catch (const InputError&) {
      continue;  // the start disproves these assumptions, and the range keeps them all the same
    }
  }
  const Curve& curve = start.training.curve;
  if (is_own_card() || !(peak_tflops(machines_.card, curve.precision) > 0)) return;
  const auto speedup = [&](const CardConstants& constants, bool by_profile) {
    const StepModel own{start_outline_, CardModel(start.card, curve.precision, constants)};
    const StepModel other{start_outline_, CardModel(machines_.card, curve.precision, constants)};
    if (by_profile) return own.card.speedup_on(other.card, start.point->layers);
    const Pace pace = pace_of(start, *start_outline_, machines_.of_start, kExpected, constants);
    return own.compute_ms(pace) / other.compute_ms(pace);
  };
  const bool profiled = has_profile(*start.point);
  double best_guess = speedup({}, profiled);
  // Our kernels come close to the memory's own limit, so slower memory slows them in full.
  if (curve.framework == kOwnFramework) {
    best_guess = std::min(best_guess, speedup({.bytes_per_clock = INFINITY}, profiled));
  }
  own_work_factor_ = best_guess / speedup({}, false);
}

double Forecast::room_bytes() const { return room_of(machines_.card); }

bool Forecast::has_like_arithmetic(const Training& training) const {
  return runs_on_tensor_cores(start_->card, start_->training.curve.precision) ==
         runs_on_tensor_cores(machines_.card, training.curve.precision);
}

// What the model of the card does not know: the profile, and the kernels that the card would run.
double Forecast::rate_factor(const Training& training) const {
  const Curve& own = start_->training.curve;
  const Curve& wanted = training.curve;
  double factor = own.model == wanted.model && has_like_arithmetic(training) ? own_work_factor_ : 1;
  const auto generation = plan::parse_generation(wanted.kernel_generation);
  if (generation && !start_->traits.transformer &&
      runs_on_tensor_cores(start_->card, own.precision) &&
      runs_on_tensor_cores(machines_.card, wanted.precision)) {
    factor *= share_of_generation(*generation, own.model) /
              share_of_generation(generation_of(*start_), own.model);
  }
  return factor;
}

double Forecast::margin(const Training& training, double card_speedup) const {
  const Curve& own = start_->training.curve;
  const Curve& wanted = training.curve;
  double squares = 0;
  const auto add = [&](bool doubt, double margin) { squares += doubt ? margin * margin : 0; };
  add(!is_own_card(),
      (is_same_chip(start_->card, machines_.card) ? kSameChipMargin : kOtherChipMargin) +
          kMarginOfSpeedup * std::abs(std::log(card_speedup)));
  add(own.framework == kOwnFramework && runs_on_tensor_cores(machines_.card, wanted.precision) &&
          generation_of(start_->card) != generation_of(machines_.card),
      kOtherKernelsMargin);
  add(has_other_settings(start_->training, training), kOtherSettingMargin);
  add(own.model == wanted.model,
      kMarginOfBatch * std::log(1.0 * training.batch_size / start_->training.batch_size));
  add(own.precision != wanted.precision &&
          !(own.precision.ends_with("16") && wanted.precision.ends_with("16")),
      kOtherPrecisionMargin);
  add(!has_like_arithmetic(training), kOtherArithmeticMargin);
  if (own.model != wanted.model) {
    const bool alike = start_->traits.transformer && NetworkTraits(wanted).transformer;
    add(true, alike ? kOtherTransformerMargin : kOtherNetworkMargin);
  }
  return std::sqrt(squares);
}

// The Plan has no fusion, and another program has its own ways to save memory.
double Forecast::memory_factor(const Training& training) const {
  if (!start_->traits.known || training.curve.model != start_->training.curve.model) return 1;
  const double planned = start_outline_->memory_bytes;
  if (start_->point->memory_bytes > 0) return start_->point->memory_bytes / planned;
  return std::fmin(0.999 * room_of(start_->card) / planned, 1);  // since it ran
}

void Forecast::set_rate(const Training& training, const Outline& outline, Point& point) const {
  const std::string& precision = training.curve.precision;
  StepModel step{&outline, CardModel(machines_.card, precision), point.gpus, machines_.fabric};
  double card_speedup = machines_.card.bandwidth_gb_per_sec / start_->card.bandwidth_gb_per_sec;
  if (!is_own_card() && peak_tflops(start_->card, precision) > 0) {
    card_speedup = StepModel{&outline, CardModel(start_->card, precision)}.compute_ms(paces_[0]) /
                   step.compute_ms(paces_[0]);
  }
  const double doubt = margin(training, card_speedup);
  // The start's own rate stands, whatever the ratings say.
  const double least_ms = start_->rated && doubt > 0 ? step.least_ms() : 0;
  // A start's GEMMs may borrow the power that its other operations leave. A step of little else
  // cannot. Only a profile on this chip shows how fast those GEMMs were.
  const bool is_shown = training.curve.model == start_->training.curve.model ||
                        (has_profile(*start_->point) && is_same_chip(start_->card, machines_.card));
  const double floor_ms = std::max(least_ms / kMostOfPeak, is_shown ? 0 : step.sustained_ms());
  const double samples = 1000 * training.samples(point.gpus);

  std::array<double, 3> rates{};
  for (std::size_t i = 0; i < rates.size(); ++i) {
    Pace pace = paces_.at(i);
    // A start's arithmetic that was faster than the model says nothing of another kind.
    if (!has_like_arithmetic(training)) pace.scale = std::max(pace.scale, 1.0);
    pace.scale /= rate_factor(training);
    pace.scale *= std::max(floor_ms / step.compute_ms(pace), 1.0);
    step.assumptions = kAssumptions.at(i);
    const LostTime time = step.time(pace);
    if (i == 0) point.lost = time;
    rates.at(i) = samples / total_ms(time);
  }
  const double rate = rates[0];
  if (!is_rate(rate)) throw InputError("its rate is out of all range");

  const Estimate measured = ratio_of(start_->rate, {start_->rate.value});
  const double growth = kMarginOfScale * std::log(1.0 * point.gpus / start_->point->gpus);
  const auto width = [&](double of_start, double of_links, double of_scale) {
    return std::hypot(std::hypot(doubt, std::max(std::log(of_start), kAssumedDeviation)),
                      std::log(of_links) + std::max(of_scale, 0.0));
  };
  const double below = width(1 / measured.low, rate / std::ranges::min(rates), growth);
  const double above = width(measured.high, std::ranges::max(rates) / rate, -growth);
  point.images_per_sec = {rate, rate * std::exp(-below),
                          std::min(rate * std::exp(above), samples / least_ms)};
}

Point Forecast::unbounded_point(const Training& training, int gpus, Depth depth) const {
  const links::Fabric& fabric = machines_.fabric;
  const Curve& curve = training.curve;
  Point point{.gpus = gpus,
              .nodes = kernels::divide_up(gpus, fabric.gpus_per_node),
              .batch_size = training.batch_size,
              .status = Status::unsupported};
  if (gpus > 1) point.link = (point.nodes > 1 ? fabric.network : fabric.link).name;
  if (!(peak_tflops(machines_.card, curve.precision) > 0)) {
    point.reason = fmt::format("the catalogue has no {} rate for the {}", curve.precision,
                               machines_.card.name);
    return point;
  }
  if (curve.framework == kOwnFramework && machines_.card.compute_capability < 6) {
    point.reason = fmt::format("scalebench needs a newer card than the {}", machines_.card.name);
    return point;
  }
  try {
    const Outline& outline = outlines_->of(training, gpus, depth);
    point.memory_bytes = outline.memory_bytes * memory_factor(training);
    set_rate(training, outline, point);
    point.status = Status::ok;
  } catch (const Unsupported& error) {
    point.reason = error.what();
  }
  return point;
}

Point Forecast::point(const Training& training, int gpus, Depth depth) const {
  Point point = unbounded_point(training, gpus, depth);
  const bool ran = is_own_card() && start_->point->memory_bytes >= 0.999 * point.memory_bytes;
  if (ran || !(point.memory_bytes > room_bytes())) return point;
  if (training.curve.framework != kOwnFramework && start_->traits.known &&
      kOtherProgramsMemory * point.memory_bytes < room_bytes()) {
    point.memory_bytes = kNoFigure;
    return point;
  }
  point.status = Status::out_of_memory;
  point.reason = fmt::format("it needs {} {:.1f} GiB a GPU, and the {} has {:.3g}",
                             start_->traits.known ? "about" : "at least",
                             (point.memory_bytes + kDriverBytes) / kGibibyte, machines_.card.name,
                             machines_.card.memory_gb);
  point.images_per_sec = {};
  point.lost = {};
  return point;
}

}  // namespace scalebench::analysis
