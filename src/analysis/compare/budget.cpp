#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "analysis/compare/stages.hpp"
#include "analysis/predict/prediction.hpp"
#include "error/error.hpp"
#include "results/naming.hpp"

// What each card would give for --budget, as docs/compare.md describes it.
namespace scalebench::analysis {
namespace {

using namespace results;

using Points = std::vector<const PointPool*>;
using PointsByGpus = std::map<int, const PointPool*>;

// Each prediction plans a whole step.
constexpr int kMaxPredictions = 1000;

// The fastest point of each GPU count, for each work of one GPU.
std::vector<PointsByGpus> weak_curves(const Points& pools) {
  std::map<Work, PointsByGpus> curves;
  for (const PointPool* pool : pools) {
    const PointPool*& best = curves[pool->work.of_each_gpu()][pool->work.gpus];
    if (best == nullptr || pool->rate.value > best->rate.value) best = pool;
  }
  std::vector<PointsByGpus> listed;
  for (auto& entry : curves) listed.push_back(std::move(entry.second));
  return listed;
}

// `predict`'s curve through these GPU counts, or nothing if it cannot model the work.
std::map<int, Point> modelled_points(const PointPool& start, const std::vector<int>& counts) {
  const Results& file = start.input->results;
  Results known{.system = file.system, .curves = {*start.curve}, .probes = file.probes};
  Point one{.batch_size = start.point->batch_size, .status = Status::ok};
  const double gpus = start.point->gpus;
  one.images_per_sec = {start.rate.value / gpus, start.rate.low / gpus, start.rate.high / gpus};
  known.curves.front().points = {one};
  PredictOptions options;
  options.gpu_counts = counts;
  std::map<int, Point> points;
  for (const Curve& curve : predict(known, options).results.curves) {
    for (const Point& point : curve.points) points[point.gpus] = point;
  }
  return points;
}

// The model is scaled to pass through the nearest known points, so that a machine that scales
// badly is not predicted to scale well.
std::optional<Machine> predicted_machine(const PointsByGpus& curve, int gpus) {
  const auto above = curve.upper_bound(gpus);
  const auto [low_gpus, low] = above == curve.begin() ? *above : *std::prev(above);
  const auto [high_gpus, high] = above == curve.end() ? *std::prev(above) : *above;
  if (high_gpus > kMaxPredictedGpus) return std::nullopt;
  const auto model = modelled_points(*curve.begin()->second, {low_gpus, gpus, high_gpus});
  if (model.empty()) return std::nullopt;

  const auto correction_at = [&](const PointPool* pool) {
    return pool->rate.value / model.at(pool->point->gpus).images_per_sec.value;
  };
  const double place = low == high ? 0 : 1.0 * (gpus - low_gpus) / (high_gpus - low_gpus);
  const double correction = std::lerp(correction_at(low), correction_at(high), place);
  const Point& point = model.at(gpus);
  const Estimate& rate = point.images_per_sec;
  std::string basis = counted(low_gpus, "GPU");
  if (low != high) basis = fmt::format("{} and {} GPUs", low_gpus, high_gpus);
  if (gpus > high_gpus) {
    basis += fmt::format(", assuming {} {}", point.link,
                         point.nodes > 1 ? fmt::format("between {} nodes", *point.nodes)
                                         : std::string("in one node"));
  }
  return Machine{.pool = low,
                 .rate = {rate.value * correction, rate.low * correction, rate.high * correction},
                 .source = Source::predicted,
                 .caveat = fmt::format("Predicted from {}.", basis)};
}

class Buyer {
 public:
  Buyer(double budget, const Comparison& comparison) : budget_(budget) {
    for (const PointPool& pool : comparison.points) {
      const Status status = pool.point->status;
      if (status == Status::out_of_memory || status == Status::invalid) {
        failed_.insert(key_of(pool, pool.point->gpus));
      }
    }
  }

  Machine purchase(const Points& pools) {
    const PointPool& first = *pools.front();
    const ComparedSystem& system = *first.system;
    if (system.identity.source == Source::shared_gpu) {
      return {.pool = &first, .caveat = "Its ranks shared a GPU, so they are not cards to buy."};
    }
    if (std::isnan(system.price)) {
      return {.pool = &first, .caveat = "Its price is not known; give it with --price."};
    }
    // Without the small addition, 0.3 dollars would buy only two cards of 0.1.
    const double count = std::floor(budget_ / system.price + 1e-9);
    if (count > kMaxPredictedGpus) {
      return {.pool = &first,
              .caveat = fmt::format("The budget buys over {} GPUs, which is too many to predict.",
                                    kMaxPredictedGpus)};
    }
    const int gpus = static_cast<int>(count);
    Machine machine{.pool = &first, .caveat = "One GPU costs more than the budget."};
    if (gpus > 0) machine = fastest(pools, gpus);
    machine.gpus = gpus;
    machine.price = gpus * system.price;
    return machine;
  }

 private:
  using Key = std::tuple<const ComparedSystem*, Work, int>;

  static Key key_of(const PointPool& pool, int gpus) {
    return {pool.system, pool.work.of_each_gpu(), gpus};
  }

  Machine fastest(const Points& pools, int gpus) {
    Machine best{.pool = pools.front(),
                 .caveat =
                     "It has no rate with that many GPUs. A prediction needs one of scalebench's "
                     "models, and a stated batch size that did not fail there."};
    const auto offer = [&](Machine machine) {
      if (!(machine.rate.value <= best.rate.value)) best = std::move(machine);
    };
    std::set<std::string> known_precisions;
    for (const PointPool* pool : pools) {
      if (pool->point->gpus != gpus) continue;
      known_precisions.insert(pool->curve->precision);
      offer({.pool = pool, .rate = pool->rate, .source = pool->curve->source});
    }
    for (const PointsByGpus& curve : weak_curves(pools)) {
      const PointPool& start = *curve.begin()->second;
      if (known_precisions.contains(start.curve->precision)) continue;
      if (failed_.contains(key_of(start, gpus))) continue;
      if (++predictions_ > kMaxPredictions) {
        throw InputError(
            fmt::format("--budget would predict over {} curves; compare fewer", kMaxPredictions));
      }
      if (auto machine = predicted_machine(curve, gpus)) offer(std::move(*machine));
    }
    return best;
  }

  double budget_;
  std::set<Key> failed_;
  int predictions_ = 0;
};

}  // namespace

void add_purchases(double budget, Comparison& comparison) {
  Buyer buyer(budget, comparison);
  for (const Points& pools : points_by_model(comparison)) {
    comparison.purchases.push_back(buyer.purchase(pools));
  }
  pair_machines(comparison.purchases);
}

}  // namespace scalebench::analysis
