#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "plan/lower/draft.hpp"

// Tensor parallelism (Shoeybi and others, "Megatron-LM", 2019), with the residual stream split by
// token (Korthikanti and others, "Reducing Activation Recomputation in Large Transformer Models",
// 2022). With one rank in the group, each function here leaves things as they are.
//
// A parameter is either split, and then its gradient is complete, or whole on every rank. The
// gradient of a whole parameter is the sum of the gradients that the ranks have.
namespace scalebench::plan {

// ---- Layers

// The graph as one of `ranks` ranks runs it: the same layers, with a share of the heads and of the
// MLP's channels. The graph's shapes still count all tokens.
model::Graph share_of_graph(model::Graph graph, int ranks);

// Whether each layer's output is in the residual stream, of which a rank has a share of the tokens.
std::vector<bool> in_residual_stream(const model::Graph& graph);

// ---- Tokens. `shape` gives the tokens of one sequence. The tokens of the batch are cut into equal
// shares, and tokens of padding fill the last shares. The gradient of the padding is always zero.

Tensor share_of_tokens(Draft& draft, model::Shape shape);

// All tokens, from each rank's `own`.
Tensor gather_tokens(Draft& draft, const Tensor& own, model::Shape shape);

// Emits what writes a tensor of all tokens.
using TokenWriter = std::function<void(const Tensor& all)>;

// own = this rank's share of the sum of what the ranks write. It is the gradient of gather_tokens,
// and gather_tokens is its gradient.
void sum_tokens(Draft& draft, const Tensor& own, model::Shape shape, const TokenWriter& write);

// own = this rank's share of what it writes, which is the same on all ranks.
void keep_tokens(Draft& draft, const Tensor& own, model::Shape shape, const TokenWriter& write);

// All tokens, with zeros for those of other ranks. It is the gradient of keep_tokens.
Tensor spread_tokens(Draft& draft, const Tensor& own, model::Shape shape);

// For a gradient that every rank has in full, so that the ranks' sum counts it once.
void divide_among_ranks(Draft& draft, const Tensor& gradient);

// ---- Parameters

// The newest parameter is of a linear layer in the rank's graph, and has its sizes there. This
// gives it the whole parameter's dimensions, and its Share.
void split_last_parameter(Draft& draft, model::Split split, const std::vector<int>& parts);

// The rows that this rank has of the embedding and of the classifier.
Share::Run share_of_vocabulary(const Draft& draft, int vocabulary);

// Draws a matrix, or this rank's share of a matrix, so that each weight is the same in any layout.
void draw_weights(Draft& draft, const Parameter& parameter, double deviation, std::uint64_t seed);

// ---- Loss

// Emits a loss whose logits are those of this rank's share of the vocabulary.
void add_token_loss(Draft& draft, const SoftmaxLoss& loss, int first_class);

}  // namespace scalebench::plan
