#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kernels/common/activation.hpp"

namespace scalebench::model {

// Of one image. In a transformer, each pixel is a token.
struct Shape {
  int channels = 0;
  int height = 1;
  int width = 1;

  bool operator==(const Shape&) const = default;

  [[nodiscard]] int pixels() const { return height * width; }
};

struct Window {
  int height = 1;
  int width = 1;
  int stride = 1;
  int pad_height = 0;
  int pad_width = 0;

  bool operator==(const Window&) const = default;
};

struct Input {};

// Parameters: <name>.weight [filters, channels / groups, height, width] and <name>.bias.
struct Convolution {
  Window window;
  bool bias = false;
  bool patches = false;  // it cuts the image into squares that do not overlap
  int groups = 1;
};

// Flattens its input in channel, height, width order. Unlike a Linear it is a convolution whose
// window covers the image, so it takes any layout and a ReLU, and is never split or cast to fp8.
// Parameters: <name>.weight and <name>.bias.
struct Dense {
  std::optional<double> initial_deviation;  // He-normal when absent
};

// Parameters: <name>.weight and <name>.bias.
struct BatchNorm {
  double initial_scale = 1.0;
  double epsilon = 1e-5;
};

using kernels::Activation;

struct Activate {
  Activation kind = Activation::relu;
};

// Multiplies each channel by a gate, which two small dense layers make from the image's means (Hu
// and others, 2018). Parameters: the weight and bias of <name>.fc1 and of <name>.fc2.
struct SqueezeExcitation {
  int squeezed_channels = 0;
};

struct Concat {};

// Two inputs: the residual branch, then the shortcut.
struct Add {
  bool projected = false;  // each input is a convolution and its norm, and the shortcut is later
};

// The layer's shape decides whether a last, partial window counts.
struct MaxPool {
  Window window;
};

struct AveragePool {
  Window window;
  bool count_padding = true;
};

struct Dropout {
  double rate = 0.5;
};

// Looks each token up, and adds its position's vector. Parameters: <name>.wte.weight [vocabulary,
// channels] and <name>.wpe.weight [positions, channels]. With no positions, the only parameter is
// <name>.embed_tokens.weight.
struct Embedding {
  int positions = 0;
  bool tied = true;  // otherwise the classifier has a table of its own: lm_head.weight
};

// Puts one more token before an image's patches, and adds each position's vector. Parameters:
// class_token and <name>.pos_embedding.
struct ClassToken {};

struct FirstToken {};

// Over each token's channels. Parameters: <name>.weight and <name>.bias.
struct LayerNorm {
  double epsilon = 1e-5;
  bool rms = false;  // an RMSNorm subtracts no mean, and has no bias
};

// The deviation at which GPT-2 starts its weights.
inline constexpr double kTransformerDeviation = 0.02;

// Which side of a linear layer tensor parallelism cuts. The layers between a cut of the outputs and
// the next cut of the inputs have only a share of their channels.
enum class Split : std::uint8_t { outputs, inputs };

// A dense layer for each token. Parameters: <name>.weight [outputs, channels] and <name>.bias.
struct Linear {
  double initial_deviation = kTransformerDeviation;
  Split split = Split::outputs;
  // Runs of outputs that are each cut alone, such as the queries, keys and values. If it is empty,
  // all outputs are one run.
  std::vector<int> parts;
  bool bias = true;
  // The part whose bias cannot change the loss. Its gradient is set to zero: AdamW would scale the
  // rounding errors up to a full step.
  std::optional<int> cancelled_bias{};
};

// A linear layer, and then a learned scale on each output. Parameters: <name>.weight, <name>.bias
// and <scale_name> [outputs, 1, 1].
struct ScaledLinear {
  std::string scale_name;
  double initial_scale = 1;
};

// In its tanh form.
struct Gelu {};

// The first half of its input is the gate, and the second half is what the gate lets through.
struct SwiGlu {};

// Its input holds the queries, the keys and the values, one after another.
struct Attention {
  int heads = 1;
  bool causal = false;
  int kv_heads = heads;  // of the keys and of the values; it divides `heads`
};

// Rotary positions: it turns the queries and the keys of an Attention's input. With an epsilon,
// each of their heads first passes an RMSNorm. Its parameters are then <name>.q_norm.weight and
// <name>.k_norm.weight [head size], which all heads share.
struct Rotary {
  int heads = 1;
  int kv_heads = 1;
  double theta = 10'000;
  std::optional<double> norm_epsilon;
};

using LayerKind =
    std::variant<Input, Convolution, Dense, BatchNorm, Activate, SqueezeExcitation, ScaledLinear,
                 Add, Concat, MaxPool, AveragePool, Dropout, Embedding, ClassToken, FirstToken,
                 LayerNorm, Linear, Gelu, Attention, SwiGlu, Rotary>;
using LayerId = int;

struct Layer {
  std::string name;  // torchvision's, for layers with parameters
  LayerKind kind;
  std::vector<LayerId> inputs;
  Shape shape;  // of the output
};

// Layers [first, end), which read only each other and the layer before `first`. Later layers read
// only the last of them. It is the unit of sharding and of recomputation.
struct Block {
  std::string name;
  LayerId first = 0;
  LayerId end = 0;
};

enum class Optimizer : std::uint8_t { sgd, adamw };

// Layers are in execution order: the Input is first, and the last gives the logits. A language
// model's Input is a row of tokens, and its logits are the last layer's output times the
// classifier's table.
struct Graph {
  std::string name;
  std::vector<Layer> layers;
  double learning_rate = 0.001;
  int vocabulary = 0;  // of a language model
  Optimizer optimizer = Optimizer::sgd;
  std::vector<Block> blocks;  // in order; a layer need not be in one
};

// A network with attention. It keeps its channels last.
bool is_transformer(const Graph& graph);

// Whether some layer is written for channels last only: one that works on each pixel's channels as
// a whole, or on groups of them.
bool needs_channels_last(const Graph& graph);

// A language model has the second, and any other network the first.
std::optional<int> image_size(const Graph& graph);
std::optional<int> sequence_length(const Graph& graph);

std::int64_t parameter_count(const Graph& graph);

// Of the convolutions and matrix products, for the forward pass of one image or sequence.
std::int64_t forward_multiply_adds(const Graph& graph);

// The same, for one layer with this output. The pairs that a causal mask hides do not count.
std::int64_t multiply_adds(const Attention& attention, Shape output);

}  // namespace scalebench::model
