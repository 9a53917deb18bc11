#include "analysis/predict/starts.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "analysis/cards.hpp"
#include "analysis/compare/verdict.hpp"
#include "error/error.hpp"
#include "model/catalogue.hpp"
#include "plan/ir/precision.hpp"
#include "results/naming.hpp"
#include "results/packing.hpp"
#include "results/roofline.hpp"

namespace scalebench::analysis {
namespace {

using namespace results;

Curve without_figures(const Curve& curve) {
  Curve like = curve;
  like.points.clear();
  like.warnings.clear();
  like.reference.clear();
  like.scaling = Scaling::weak;
  like.source = Source::predicted;
  like.baseline_gpus.reset();
  like.baseline_drift = like.baseline_offset = kNoFigure;
  // Other programs keep fp32 gradients under mixed precision.
  if (like.allreduce_precision.empty() && curve.source == Source::imported) {
    like.allreduce_precision = "fp32";
  }
  if (!plan::parse_precision(like.precision)) like.precision = "fp32";
  return like;
}

GpuSpec rated_by_probes(const Results& file, const Curve& curve, const Point& point) {
  const ProbeRates probed(file.probes, curve.label);
  GpuSpec gpu{.name = curve.gpu.empty() ? curve.label : curve.gpu};
  gpu.bandwidth_gb_per_sec = probed.memory_gb_per_sec("copy") / kCopyShare;
  gpu.fp32_tflops = gpu.fp16_tflops = probed_ceilings(probed, "fp32", false).tflops;
  if (point.tensor_core_share > 0) {
    // At the step's own clock, which is near the rated one.
    const double in_16_bits = curve.precision == "tf32" ? 2 : curve.precision == "fp8" ? 0.5 : 1;
    gpu.tensor_tflops = in_16_bits * point.ceilings.tflops;
    gpu.tf32_tflops = gpu.tensor_tflops / 2;
  }
  if (!point.telemetry.empty()) gpu.power_w = point.telemetry.front().power_limit_w;
  if (file.system.ranks.empty()) return gpu;
  const RankRecord& rank = file.system.ranks.front();
  if (rank.compute_capability) gpu.compute_capability = *rank.compute_capability / 10.0;
  gpu.memory_gb = rank.memory_bytes / (1 << 30);
  return gpu;
}

void rate_card(const Results& file, Start& start) {
  const Curve& curve = *start.repeats.front();
  const std::string& precision = start.training.curve.precision;
  const auto is_rated = [&](const GpuSpec& gpu) {
    return !ran_on_cpu(curve) && gpu.compute_capability > 0 && gpu.bandwidth_gb_per_sec > 0 &&
           gpu.fp32_tflops > 0 && peak_tflops(gpu, precision) > 0;
  };
  start.card = spec_of(curve);
  if (!is_rated(start.card)) start.card = rated_by_probes(file, curve, *start.point);
  start.rated = is_rated(start.card);
  if (start.rated) return;
  // It only shares the step among the operations.
  start.card = {.name = start.card.name,
                .compute_capability = 9,
                .memory_gb = spec_of(curve).memory_gb,
                .bandwidth_gb_per_sec = 1000,
                .fp32_tflops = 20,
                .fp16_tflops = 20,
                .tf32_tflops = 75,
                .tensor_tflops = 150,
                .link = spec_of(curve).link};
}

// The smallest point that ran, if a prediction can start from it.
const Point* starting_point(const Curve& curve, std::set<std::string>& remarks) {
  const std::string name = curve.label + ", " + work_name(curve);
  const auto point = std::ranges::find(curve.points, Status::ok, &Point::status);
  if (point == curve.points.end() || (point->gpus > 1 && curve.source == Source::shared_gpu)) {
    remarks.insert(name + " is left out: it has no rate from GPUs of its own");
    return nullptr;
  }
  if (!point->batch_size) {
    remarks.insert(name + " is left out: without a batch size, the step's time is unknown");
    return nullptr;
  }
  if (curve.scaling == Scaling::strong) {
    remarks.insert(name +
                   " is predicted as weak scaling: one figure says nothing of smaller batches");
  }
  if (!plan::parse_precision(curve.precision)) {
    remarks.insert(name + " has no precision that is known, and is modelled as fp32");
  }
  return &*point;
}

double log_distance(double a, double b) { return std::abs(std::log(a / b)); }

// The weights only rank: the network counts most, then the precision, the batch and the card.
double work_distance(const Start& start, const Training& training, const NetworkTraits& traits,
                     const GpuSpec& card) {
  const Curve& own = start.training.curve;
  const Curve& wanted = training.curve;
  double distance = 0;
  if (own.model != wanted.model) {
    distance += start.traits.known && start.traits.transformer == traits.transformer ? 100 : 1000;
    distance += 30 * log_distance(start.traits.intensity, traits.intensity);
  }
  if (runs_on_tensor_cores(start.card, own.precision) !=
      runs_on_tensor_cores(card, wanted.precision)) {
    distance += 60;
  }
  if (own.precision != wanted.precision) {
    const auto is_half = [](const Curve& one) { return one.precision.ends_with("16"); };
    distance += is_half(own) && is_half(wanted) ? 4 : 20;
  }
  const auto size_of = [](const Training& one) {  // a language model's batch counts in tokens
    return 1.0 * one.batch_size * one.curve.sequence_length.value_or(1);
  };
  distance += 8 * log_distance(size_of(start.training), size_of(training));
  distance += 8 * log_distance(own.sequence_length.value_or(1), wanted.sequence_length.value_or(1));
  distance += own.image_size == wanted.image_size ? 0 : 0.1;
  distance += own.parallelism == wanted.parallelism ? 0 : 8;
  return distance + (start.training.key() == training.key() ? 0 : 0.1);
}

double card_distance(const Start& start, const Training& training, const GpuSpec& card) {
  double distance = has_profile(*start.point) ? 0 : 0.2;
  if (training.curve.kernels != start.training.curve.kernels) distance += 0.1;
  if (generation_of(start) != plan::parse_generation(training.curve.kernel_generation))
    distance += 3;
  if (start.card.name == card.name) return distance;
  return distance + (start.card.compute_capability == card.compute_capability ? 0.5 : 1.5) +
         log_distance(start.card.bandwidth_gb_per_sec, card.bandwidth_gb_per_sec) +
         log_distance(start.card.fp32_tflops, card.fp32_tflops) / 2;
}

}  // namespace

NetworkTraits::NetworkTraits(const Curve& curve) {
  if (!model::is_model(curve.model)) return;
  try {
    const model::Graph graph =
        model::make_model(curve.model, curve.image_size, curve.sequence_length);
    double activations = 0;
    for (const model::Layer& layer : graph.layers) {
      activations += 1.0 * layer.shape.channels * layer.shape.pixels();
    }
    known = true;
    transformer = model::is_transformer(graph);
    intensity = static_cast<double>(model::forward_multiply_adds(graph)) / activations;
  } catch (const InputError&) {
    known = false;  // planning it will say why
  }
}

bool has_profile(const Point& point) { return of_roofline(point.layers) > 0; }

plan::Generation generation_of(const GpuSpec& gpu) {
  return plan::generation_of_card(static_cast<int>(std::lround(10 * gpu.compute_capability)));
}

plan::Generation generation_of(const Start& start) {
  const Curve& curve = start.training.curve;
  if (curve.framework != kOwnFramework) return plan::Generation::none;
  const plan::Kernels asked = plan::parse_kernels(curve.kernels).value_or(plan::Kernels::fastest);
  return plan::parse_generation(curve.kernel_generation)
      .value_or(plan::generation_for(asked, generation_of(start.card)));
}

std::vector<Start> starts_in(const Results& known, std::set<std::string>& remarks) {
  std::vector<Start> starts;
  std::vector<std::vector<Estimate>> launches;
  std::map<std::tuple<std::string, int, int>, std::size_t> places;
  for (const Curve& curve : known.curves) {
    const Point* point = starting_point(curve, remarks);
    if (point == nullptr) continue;
    const Curve like = without_figures(curve);
    const auto [entry, is_new] =
        places.try_emplace({pack(like), *point->batch_size, point->gpus}, starts.size());
    if (is_new) {
      starts.push_back({.training = {like, *point->batch_size}, .traits = NetworkTraits(like)});
      launches.emplace_back();
    }
    Start& start = starts[entry->second];
    start.repeats.push_back(&curve);
    launches[entry->second].push_back(point->images_per_sec);
    if (start.point == nullptr || has_profile(*point)) start.point = point;
  }
  for (std::size_t i = 0; i < starts.size(); ++i) {
    starts[i].rate = pooled_rate(launches[i]);
    rate_card(known, starts[i]);
  }
  return starts;
}

const Start& nearest_start(const std::vector<const Start*>& candidates, const Training& training,
                           const GpuSpec& card) {
  if (candidates.size() == 1) return *candidates.front();
  const NetworkTraits traits(training.curve);
  return *std::ranges::min(candidates, {}, [&](const Start* start) {
    return work_distance(*start, training, traits, card) + card_distance(*start, training, card);
  });
}

}  // namespace scalebench::analysis
