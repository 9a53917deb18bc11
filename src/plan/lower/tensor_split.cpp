#include "plan/lower/tensor_split.hpp"

#include <utility>
#include <variant>

namespace scalebench::plan {
namespace {

using cluster::CollectiveKind;

int group_size(const Draft& draft) { return draft.workload().parallelism.tensor_parallel; }

void share_heads(model::LayerKind& kind, int ranks) {
  std::visit(
      [ranks](auto& layer) {
        if constexpr (requires { layer.heads; }) layer.heads /= ranks;
        if constexpr (requires { layer.kv_heads; }) layer.kv_heads /= ranks;
      },
      kind);
}

// One buffer for the shares of all ranks.
struct AllShares {
  AllShares(Draft& draft, const Tensor& own, model::Shape shape)
      : padded(draft.tensor(own.type, group_size(draft) * own.w, {own.c})),
        tokens(padded),
        mine(own) {
    tokens.n = draft.workload().batch_size;
    tokens.h = shape.height;
    tokens.w = shape.width;
    mine.buffer = padded.buffer;
    mine.offset = own.stored_bytes() * draft.workload().tensor_rank();
  }

  void write(Draft& draft, const TokenWriter& write_tokens) const {
    const int padding = padded.n - static_cast<int>(tokens.pixels());
    if (padding > 0) draft.emit(Fill{padded.rows(tokens.pixels(), padding), 0});
    write_tokens(tokens);
  }

  Tensor padded, tokens, mine;
};

void exchange(Draft& draft, CollectiveKind kind, const Tensor& input, const Tensor& output) {
  draft.emit_on(kCommunicationStream, Collective{.kind = kind,
                                                 .group = draft.workload().tensor_group(),
                                                 .input = input,
                                                 .output = output,
                                                 .carries = Payload::activations});
}

}  // namespace

model::Graph share_of_graph(model::Graph graph, int ranks) {
  std::vector<bool> cut(graph.layers.size());
  for (std::size_t id = 1; id < graph.layers.size(); ++id) {
    model::Layer& layer = graph.layers[id];
    auto* linear = std::get_if<model::Linear>(&layer.kind);
    cut[id] =
        linear != nullptr ? linear->split == model::Split::outputs : cut[layer.inputs.front()];
    if (!cut[id]) continue;
    layer.shape.channels /= ranks;
    share_heads(layer.kind, ranks);
    if (linear == nullptr) continue;
    for (int& part : linear->parts) part /= ranks;
  }
  return graph;
}

std::vector<bool> in_residual_stream(const model::Graph& graph) {
  std::vector<bool> inside(graph.layers.size());
  for (std::size_t id = 1; id < graph.layers.size(); ++id) {
    const model::LayerKind& kind = graph.layers[id].kind;
    if (const auto* linear = std::get_if<model::Linear>(&kind)) {
      inside[id] = linear->split == model::Split::inputs;
    } else if (!std::holds_alternative<model::FirstToken>(kind)) {
      inside[id] = std::holds_alternative<model::Embedding>(kind) ||
                   std::holds_alternative<model::ClassToken>(kind) ||
                   inside[graph.layers[id].inputs.front()];
    }
  }
  return inside;
}

Tensor share_of_tokens(Draft& draft, model::Shape shape) {
  const int ranks = group_size(draft);
  const Tensor all = draft.activation(shape);  // it takes no memory unless it is used
  if (ranks == 1) return all;
  return draft.tensor(draft.storage, 1,
                      {shape.channels, 1, static_cast<int>((all.pixels() + ranks - 1) / ranks)});
}

Tensor gather_tokens(Draft& draft, const Tensor& own, model::Shape shape) {
  if (group_size(draft) == 1) return own;
  const AllShares all(draft, own, shape);
  exchange(draft, CollectiveKind::allgather, own, all.padded);
  return all.tokens;
}

void sum_tokens(Draft& draft, const Tensor& own, model::Shape shape, const TokenWriter& write) {
  if (group_size(draft) == 1) return write(own);
  const AllShares all(draft, own, shape);
  all.write(draft, write);
  exchange(draft, CollectiveKind::reduce_scatter, all.padded, own);
}

void keep_tokens(Draft& draft, const Tensor& own, model::Shape shape, const TokenWriter& write) {
  if (group_size(draft) == 1) return write(own);
  const AllShares all(draft, own, shape);
  all.write(draft, write);
  draft.emit(Convert{all.mine, own});
}

Tensor spread_tokens(Draft& draft, const Tensor& own, model::Shape shape) {
  if (group_size(draft) == 1) return own;
  const AllShares all(draft, own, shape);
  draft.emit(Fill{all.padded, 0});
  draft.emit(Convert{own, all.mine});
  return all.tokens;
}

void divide_among_ranks(Draft& draft, const Tensor& gradient) {
  if (group_size(draft) > 1) draft.emit(Convert{gradient, gradient, 1.0 / group_size(draft)});
}

void split_last_parameter(Draft& draft, model::Split split, const std::vector<int>& parts) {
  const int ranks = group_size(draft);
  if (ranks == 1) return;
  Parameter& parameter = draft.plan.parameters.back();
  Share& share = parameter.share;
  share.axis = split == model::Split::outputs ? 0 : 1;
  int& length = parameter.dimensions.at(share.axis);
  int start = 0;
  for (const int part : share.axis == 1 || parts.empty() ? std::vector{length} : parts) {
    share.runs.push_back({start + draft.workload().tensor_rank() * part, part});
    start += ranks * part;
  }
  length = start;
}

Share::Run share_of_vocabulary(const Draft& draft, int vocabulary) {
  const auto start = [&](int rank) {
    return static_cast<int>(std::int64_t{vocabulary} * rank / group_size(draft));
  };
  const int rank = draft.workload().tensor_rank();
  return {start(rank), start(rank + 1) - start(rank)};
}

void draw_weights(Draft& draft, const Parameter& parameter, double deviation, std::uint64_t seed) {
  const Randomize whole{parameter.weights, parameter.weights.c, deviation, seed};
  if (!parameter.share) draft.plan.setup.emplace_back(whole);
  int row = 0;
  for (const auto [first, count] : parameter.share.runs) {
    Randomize part = whole;
    if (parameter.share.axis == 0) {
      part.y = whole.y.rows(std::exchange(row, row + count), count);
      part.first = static_cast<std::uint64_t>(first) * whole.channels;
    } else {
      part.first = first;
      part.row_gap = parameter.dimensions.at(1) - count;
    }
    draft.plan.setup.emplace_back(part);
  }
}

void add_token_loss(Draft& draft, const SoftmaxLoss& loss, int first_class) {
  if (group_size(draft) == 1) return draft.emit(loss);
  const Tensor summary = draft.tensor(draft.master, loss.logits.n, {2});
  const Tensor summaries = draft.tensor(draft.master, group_size(draft) * summary.n, {2});
  draft.emit(SummarizeLogits{loss.logits, loss.labels, summary, first_class, loss.classes});
  exchange(draft, CollectiveKind::allgather, summary, summaries);
  draft.emit(SplitTokenLoss{loss, summaries, first_class});
}

}  // namespace scalebench::plan
