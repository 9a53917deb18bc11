#include "analysis/predict/outline.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "error/error.hpp"
#include "model/catalogue.hpp"
#include "plan/plan.hpp"
#include "results/naming.hpp"
#include "results/parallelism.hpp"

namespace scalebench::analysis {
namespace {

using cluster::CollectiveKind;

// The depths that stand for a deeper model, and the greatest depth that is planned whole.
constexpr int kShallow = 4;
constexpr int kLessShallow = 8;
constexpr int kDeepest = 128;

plan::Workload workload_of(const Training& training, int ranks) {
  const results::Curve& curve = training.curve;
  plan::Workload workload{.precision = *plan::parse_precision(curve.precision),
                          .batch_size = training.batch_size,
                          .ranks = ranks,
                          .overlap = curve.overlap.value_or(true)};
  workload.accumulate = std::min(curve.accumulate, 3);  // all but the first and the last are alike
  workload.parallelism = results::as_planned(curve.parallelism);
  if (const auto wire = plan::parse_precision(curve.allreduce_precision)) {
    workload.allreduce_type = plan::storage_type(*wire);
  }
  if (curve.bucket_mb > 0) workload.bucket_mb = curve.bucket_mb;
  return workload;
}

// Then every rank has the whole model, and the Plan of two ranks serves any number.
bool is_replicated(const results::Parallelism& layout) {
  return layout.shard == results::Shard::none && layout.tensor_parallel == 1;
}

Arithmetic arithmetic_of(const plan::Operation& operation) {
  if (operation.phase == plan::Phase::update) return Arithmetic::update;
  if (operation.flops == 0) return Arithmetic::usual;
  if (plan::attention_of(operation.action) != nullptr) return Arithmetic::attention;
  const auto transforms = [](const auto& action) {
    if constexpr (requires { action.window; }) {
      return action.window.height == 3 && action.window.width == 3 && action.window.stride == 1;
    } else {
      return false;
    }
  };
  if (std::visit(transforms, operation.action)) return Arithmetic::winograd;
  const bool fp8 = std::ranges::any_of(operands_of(operation.action), [](const auto& operand) {
    return operand.tensor.type == plan::DataType::e4m3 ||
           operand.tensor.type == plan::DataType::e5m2;
  });
  return fp8 ? Arithmetic::fp8 : Arithmetic::usual;
}

// `batches` of the Plan's make one of the training's.
Outline::Operation outlined(const plan::Operation& operation, bool replicated, double batches) {
  const double times = operation.phase == plan::Phase::update ? 1 : batches;
  Outline::Operation kept{
      .cost = {times * operation.flops, times * operation.bytes, arithmetic_of(operation)},
      .beside = operation.stream == plan::kCommunicationStream};
  if (const plan::Attention* attention = plan::attention_of(operation.action)) {
    const plan::Tensor& y = attention->y;
    kept.cost.effort = attention_effort(y.c / attention->heads, y.h * y.w);
  }
  if (const auto* collective = std::get_if<plan::Collective>(&operation.action)) {
    const auto bytes = static_cast<double>(
        std::max(collective->input.stored_bytes(), collective->output.stored_bytes()));
    kept.transfer = {collective->kind,
                     collective->carries == plan::Payload::activations ? batches * bytes : bytes,
                     replicated ? std::nullopt : std::optional(collective->group.size),
                     collective->group.stride};
  }
  return kept;
}

// Adds `weight` times the Plan.
void add_plan(const plan::Plan& plan, const Training& training, double weight, Outline& outline) {
  const double batches = 1.0 * training.batch_size / plan.workload.batch_size;
  int first = 0;
  for (int i = 0; i < std::ssize(plan.operations); ++i) {
    const plan::Operation& operation = plan.operations[i];
    if (i == 0 || operation.pass != plan.operations[first].pass) {
      first = i;
      const bool middle = operation.pass > 0 && operation.pass + 1 < plan.workload.accumulate;
      outline.passes.push_back({weight * (middle ? training.curve.accumulate - 2 : 1), {}});
    }
    Outline::Operation& kept = outline.passes.back().operations.emplace_back(
        outlined(operation, is_replicated(training.curve.parallelism), batches));
    for (const int earlier : operation.waits_for) {
      if (earlier >= first) kept.waits_for.push_back(earlier - first);
    }
  }
  double persistent = 0;
  for (const plan::Buffer& buffer : plan.buffers) {
    persistent += buffer.persistent ? static_cast<double>(buffer.bytes) : 0;
  }
  const auto all = static_cast<double>(plan::memory_bytes(plan));
  outline.memory_bytes += weight * (persistent + batches * (all - persistent));
}

// Another program may have run what our Plans cannot hold: a larger batch, or a precision that we
// do not offer for the model. Its step then has the shape of the nearest that they can.
plan::Plan nearest_plan(const model::Graph& graph, plan::Workload workload, bool ours) {
  if (ours) return plan::make_plan(graph, workload, {}, {});
  const bool transformer = model::is_transformer(graph);
  if (workload.precision == plan::Precision::fp16_true) workload.precision = plan::Precision::fp16;
  if (workload.precision == plan::Precision::fp8 && !transformer) {
    workload.precision = plan::Precision::bf16;
  }
  while (true) {
    try {
      return plan::make_plan(graph, workload, {}, {});
    } catch (const Unsupported&) {
      if (workload.batch_size == 1) throw;
      workload.batch_size = std::max(workload.batch_size / 4, 1);
    }
  }
}

// The vocabulary shrinks with the depth, so that the blocks and the rest keep their proportions.
model::Graph with_first_blocks(model::Graph graph, int blocks) {
  const int first = graph.blocks[blocks].first;
  const int removed = graph.blocks.back().end - first;
  if (graph.vocabulary > 0) {
    graph.vocabulary =
        std::max(graph.vocabulary * blocks / static_cast<int>(graph.blocks.size()), 2);
  }
  graph.blocks.resize(blocks);
  graph.layers.erase(graph.layers.begin() + first, graph.layers.begin() + first + removed);
  for (model::Layer& layer : std::span(graph.layers).subspan(first)) {
    for (model::LayerId& input : layer.inputs) input -= input >= first ? removed : 0;
  }
  return graph;
}

Outline outline_of_model(const Training& training, int ranks, Depth depth) {
  const results::Curve& curve = training.curve;
  const model::Graph graph =
      model::make_model(curve.model, curve.image_size, curve.sequence_length);
  const plan::Workload workload = workload_of(training, ranks);
  const bool ours = curve.framework == results::kOwnFramework;
  const auto blocks = static_cast<double>(graph.blocks.size());
  Outline outline;
  if (!model::is_transformer(graph) ||
      blocks <= (depth == Depth::whole ? kDeepest : kShallow + kLessShallow)) {
    add_plan(nearest_plan(graph, workload, ours), training, 1, outline);
    return outline;
  }
  // The line through the two.
  const double beyond = (blocks - kLessShallow) / (kLessShallow - kShallow);
  for (const auto& [kept, weight] : {std::pair(kShallow, -beyond), {kLessShallow, 1 + beyond}}) {
    plan::Workload shallow = workload;
    shallow.most_logits = static_cast<int>(kept / blocks * workload.most_logits);
    add_plan(nearest_plan(with_first_blocks(graph, kept), shallow, ours), training, weight,
             outline);
  }
  return outline;
}

// The forward pass takes a third of the step, and the gradients come at an even pace. Only the
// proportions of the costs count.
Outline::Pass pass_of_own_network(const Training& training, bool last) {
  constexpr double kMostGroups = 200;
  const plan::Workload workload = workload_of(training, 2);
  const results::Parallelism& layout = training.curve.parallelism;
  const bool full = layout.shard == results::Shard::full;
  const auto bytes_in = [&](plan::DataType type) {
    return training.curve.parameters * static_cast<double>(bytes_of(type, 1));
  };
  const plan::DataType stored = storage_type(workload.precision);
  const double sent = bytes_in(workload.allreduce_type.value_or(stored));
  const double buckets = std::ceil(sent / (workload.bucket_mb * 1e6));
  const double groups = workload.overlap ? std::fmin(buckets, kMostGroups) : 1;

  Outline::Pass pass{last ? 1.0 : training.curve.accumulate - 1, {}};
  const auto add = [&](Outline::Operation operation, bool after_the_last) {
    if (after_the_last) operation.waits_for = {static_cast<int>(pass.operations.size()) - 1};
    pass.operations.push_back(std::move(operation));
  };
  const auto compute = [&](double thirds) {
    const Outline::Transfer gather{CollectiveKind::allgather, bytes_in(stored) / groups};
    if (full) add({.transfer = gather, .beside = true}, false);
    add({.cost = {.bytes = 1e13 * thirds * training.batch_size / groups}}, full);
  };
  for (int group = 0; group < groups; ++group) compute(1);
  for (int group = 0; group < groups; ++group) {
    compute(layout.recompute ? 3 : 2);
    const Outline::Transfer sum{
        .kind = full ? CollectiveKind::reduce_scatter : CollectiveKind::allreduce,
        .bytes = sent / groups,
        .calls = full ? 1 : buckets / groups};
    if (last || full) add({.transfer = sum, .beside = true}, true);
  }
  return pass;
}

Outline outline_of_own_network(const Training& training, int ranks) {
  const results::Curve& curve = training.curve;
  if (!(curve.parameters >= 1)) {
    throw InputError(
        fmt::format("unknown model '{}'; give the size of your network with --parameters, or in a "
                    "column `parameters`",
                    curve.model));
  }
  if (curve.parallelism.tensor_parallel > 1 || curve.parallelism.shard_group) {
    throw Unsupported("--tensor-parallel and --shard-group need the layers of one of our models");
  }
  Outline outline;
  if (curve.accumulate > 1) outline.passes.push_back(pass_of_own_network(training, false));
  outline.passes.push_back(pass_of_own_network(training, true));
  // The least that any trainer needs: 16-bit weights and gradients, and 4 bytes for the optimizer.
  const results::Shard shard = curve.parallelism.shard;
  outline.memory_bytes = curve.parameters * (4.0 / (shard == results::Shard::full ? ranks : 1) +
                                             4.0 / (shard == results::Shard::none ? 1 : ranks));
  return outline;
}

}  // namespace

std::string Training::key() const {
  return fmt::format("{} {} {} {} {} {} {} {} {} {} {} {}", curve.model, curve.precision,
                     curve.image_size.value_or(0), curve.sequence_length.value_or(0), batch_size,
                     curve.accumulate, layout_options(curve.parallelism), curve.allreduce_precision,
                     curve.bucket_mb, curve.overlap.value_or(true), curve.parameters,
                     curve.framework == results::kOwnFramework);
}

const Outline& Outlines::of(const Training& training, int gpus, Depth depth) {
  const int ranks = is_replicated(training.curve.parallelism) ? 2 : gpus;
  const std::string key = fmt::format("{} {} {}", training.key(), ranks, depth == Depth::whole);
  if (const auto known = outlines_.find(key); known != outlines_.end()) return known->second;
  return outlines_[key] = model::is_model(training.curve.model)
                              ? outline_of_model(training, ranks, depth)
                              : outline_of_own_network(training, ranks);
}

}  // namespace scalebench::analysis
