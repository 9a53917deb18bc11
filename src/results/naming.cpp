#include "results/naming.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

namespace scalebench::results {

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string rate_unit(const Curve& curve) {
  return curve.sequence_length ? "tokens/sec" : "images/sec";
}

double in_rate_unit(const Curve& curve, double stored) {
  return stored * curve.sequence_length.value_or(1);
}

Estimate in_rate_unit(const Curve& curve, const Estimate& stored) {
  return {in_rate_unit(curve, stored.value), in_rate_unit(curve, stored.low),
          in_rate_unit(curve, stored.high)};
}

std::string layout_name(const Parallelism& parallelism) {
  const auto& [shard, group, tensor_parallel, recompute] = parallelism;
  std::vector<std::string> parts;
  if (shard != Shard::none) parts.push_back(fmt::format("shard {}", name_of(shard)));
  if (shard != Shard::none && group) parts.back() += fmt::format(" in groups of {}", *group);
  if (tensor_parallel > 1) parts.push_back(fmt::format("tensor parallel {}", tensor_parallel));
  if (recompute) parts.emplace_back("recompute");
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string layout_options(const Parallelism& parallelism) {
  const auto& [shard, group, tensor_parallel, recompute] = parallelism;
  std::vector<std::string> parts;
  if (shard != Shard::none) parts.push_back(fmt::format("--shard {}", name_of(shard)));
  if (shard != Shard::none && group) parts.push_back(fmt::format("--shard-group {}", *group));
  if (tensor_parallel > 1) parts.push_back(fmt::format("--tensor-parallel {}", tensor_parallel));
  if (recompute) parts.emplace_back("--recompute");
  return fmt::to_string(fmt::join(parts, " "));
}

std::string work_name_in_any_layout(const Curve& curve) {
  return curve.model + (curve.precision.empty() ? "" : " " + curve.precision) +
         (curve.sequence_length ? fmt::format(", {} tokens", *curve.sequence_length) : "") +
         (curve.scaling == Scaling::strong ? ", strong scaling" : "") +
         (curve.accumulate > 1 ? fmt::format(", accumulate {}", curve.accumulate) : "");
}

std::string work_name(const Curve& curve) {
  const std::string layout = layout_name(curve.parallelism);
  return work_name_in_any_layout(curve) + (layout.empty() ? "" : ", " + layout);
}

std::string curve_name(const Curve& curve) {
  for (const Point& point : curve.points) {
    if (!point.batch_size) continue;
    return curve.scaling == Scaling::strong
               ? fmt::format("{}, global batch {}", work_name(curve),
                             1LL * *point.batch_size * replicas(curve, point))
               : fmt::format("{}, batch {}", work_name(curve), *point.batch_size);
  }
  return work_name(curve);
}

std::string point_name(const Curve& curve, const Point& point) {
  const std::string noun = ran_on_cpu(curve) ? "rank" : "GPU";
  return fmt::format(
      "{}{}, {}", work_name(curve),
      point.batch_size ? fmt::format(", batch {}", *point.batch_size) : "",
      counted(point.gpus, (curve.source == Source::simulated ? "simulated " : "") + noun));
}

NamesIn::NamesIn(const Results& results)
    : have_labels_(std::ranges::any_of(results.curves, [&](const Curve& curve) {
        return curve.label != results.curves.front().label;
      })) {}

}  // namespace scalebench::results
