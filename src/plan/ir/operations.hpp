#pragma once

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "cluster/collective_kind.hpp"
#include "kernels/common/sampling.hpp"
#include "model/graph.hpp"
#include "plan/ir/activation_operations.hpp"
#include "plan/ir/parallelism.hpp"
#include "plan/ir/softmax_loss.hpp"
#include "plan/ir/tensor.hpp"
#include "plan/ir/transformer_operations.hpp"

// What a device must be able to do. These comments are the contract that the CPU oracle and the
// GPU kernels both implement.
//
// - A `?` after a name means "if it is given". An absent operand, or a flag that is false, drops
//   out of the formula: relu?(a + b?) may be relu(a + b), a + b, relu(a) or a.
// - Outputs are overwritten, unless the formula says "+=".
// - `sums` are f64 vectors of 2C entries, for C channels.
// - `moments` hold C means, and then C values of 1 / sqrt(variance + epsilon).
// - A mask has one bit for each element.
namespace scalebench::plan {

using model::Window;

// ---- Convolutions (cross-correlation; operands are dense). A dense layer is a convolution whose
// window covers its input. Weights with fewer channels than x divide the channels and the filters
// into x.c / weights.c groups, and a filter reads only its own group.

// y = activation(x * weights + bias?); or, with neither, y and its ChannelSums into `sums`?, before
// or after rounding.
struct ConvForward {
  Window window;
  Tensor x, weights, y;
  Tensor bias;
  Activation activation = Activation::none;
  Tensor sums;
};

// dx = the gradient of ConvForward's x + addend?, and 0 where relu_mask? is 0. `gradient_sums`? are
// taken over dx, before or after rounding. Outside a Fused action, those two come only with a mask.
struct ConvDgrad {
  Window window;
  Tensor dy, weights, dx;
  Tensor addend, relu_mask;
  GradientSums gradient_sums;
};

// dw may be wider than the storage type. If it `adds`, dw += the gradient.
struct ConvWgrad {
  Window window;
  Tensor x, dy, dw;
  bool adds = false;
};

// ---- Batch norm, bias, ReLU and residual add

// sums += (sum of x, sum of x^2), per channel
struct ChannelSums {
  Tensor x, sums;
};

// y = activation(first + second?) * gate?, and y's ChannelSums go into `sums`?. mask? = y > 0, and
// for a ReLU6 also y < 6. Both are before rounding. y may be first.x itself. The gate has a value
// for each image and channel. A second norm or sums come only where is_basic holds.
struct Normalize {
  Norm first, second;
  Activation activation = Activation::none;
  Tensor y, mask;
  Tensor sums;
  Tensor gate;

  // Whether it is no more than batch norms, biases, an add and a ReLU.
  [[nodiscard]] bool is_basic() const {
    return activation <= Activation::relu && !gate && !first.is_repeated();
  }
};

inline constexpr int kMaxAddends = 4;

// g? = the sum of the addends where relu_mask? > 0, and 0 elsewhere. `relu_mask` is a ReLU's mask,
// or else its output. The sums `first`? and `second`? are taken over g, even if g is not stored.
struct ReluGradient {
  std::vector<Tensor> addends;
  Tensor relu_mask, g;
  GradientSums first, second;
};

// With s0, s1 from GradientSums, r = 1 / sqrt(variance + epsilon) and m = the pixels of x:
// dshift = s0; dscale = r * s1; dx = scale * r * (g - s0 / m - (x - mean) * r^2 * s1 / m).
struct NormGradient {
  Tensor x, moments, scale, sums;
  Tensor dx, dscale, dshift;

  explicit operator bool() const { return static_cast<bool>(x); }
};

// Both norms take g where relu_mask? > 0, and 0 elsewhere.
struct NormalizeGradient {
  Tensor g, relu_mask;
  NormGradient first, second;
};

// ---- 1x1 convolutions fused with their neighbours. Operands are dense NHWC, so an activation is a
// matrix of pixels x channels, and weights are one of filters x channels.

// The composition, per pixel, of
//   v = weights . x + extra_factor * (extra_weights . extra_x)?
//   v = multiplier? * v + offset? + addend?      (multiplier and offset are per channel)
//   y = activation(v), and mask? = y > 0 as in Normalize
//   y = 0 wherever relu_mask? is 0
// and then of ChannelSums into `sums`? or of `gradient_sums`?, both over y before rounding.
struct FusedConv1x1 {
  Tensor x, weights;
  Tensor extra_x, extra_weights;
  double extra_factor = 1;
  Tensor multiplier, offset, addend;
  int addend_stride = 1;  // it has values for every n-th row and column, and is 0 between them
  Activation activation = Activation::none;
  Tensor relu_mask;
  Tensor y, mask;
  Tensor sums;
  GradientSums gradient_sums;
};

// y[c][k] = x[k][c]
struct Transpose {
  Tensor x, y;
};

// The next two fold a batch norm into the 1x1 convolution W (K x C) before it; see
// docs/step.md. `input_sums` are the ChannelSums of the convolution's input over its
// `pixels`, and a = input_sums[0..C) / pixels is that input's mean.

// With covariance[i][j] = gram[i][j] / pixels - a[i] * a[j], writes spread = W . covariance. Both
// stay in the master type: a filter's variance may be a small difference of large covariances.
// With mean[k] = W[k] . a and variance[k] = max(W[k] . spread[k], 0),
// writes `moments` and moves `running` as a Norm does; multiplier = scale * r and
// offset = shift - mean * multiplier + other_offset?, where r = 1 / sqrt(variance + epsilon);
// scaled?[k] = multiplier[k] * W[k].
struct FoldNorm {
  Tensor weights, gram, input_sums, scale, shift;
  Tensor spread, running, moments, multiplier, offset;
  double pixels = 0;
  double epsilon = 0;
  Tensor scaled, other_offset;
};

// `wgrad` is the weight gradient that g would give with no norm, and s0 = sums[0..K) is the sum of
// g. With centred[k] = wgrad[k] - s0[k] * a, s1[k] = W[k] . centred[k], p = scale * r and
// q = -scale * r^3 * s1:
//   dshift = s0; dscale = r * s1; dw[k] = p[k] * centred[k] + q[k] * spread[k]
//   direct[c][k] = p[k] * W[k][c]; feedback[c][k] = q[k] * W[k][c]
//   offset[c] += -(sum over k of W[k][c] * (p[k] * s0[k] + q[k] * mean[k])) / pixels
// The input's gradient is then direct . g + (feedback . W) . input / pixels + offset.
struct FoldNormGradient {
  Tensor weights, spread, input_sums, scale, moments, wgrad, sums;
  Tensor dw, dscale, dshift, direct, feedback, offset;
  double pixels = 0;
};

// ---- Pooling

// `choice` (u8) is the winner's row * window.width + column; the first of equals wins.
// With a norm, whose x is this x, y = relu(norm(winner)). The winner is then the largest x, or the
// smallest in channels of negative scale, and its raw value goes to `winner`?. mask? = y > 0 as in
// Normalize, for NHWC only.
struct MaxPool {
  Window window;
  Tensor x, y, choice;
  Norm norm;
  Tensor winner, mask;
};

// Sends each dy to its winner. With a norm, whose dx is this dx, that is the norm's g.
struct MaxPoolGradient {
  Window window;
  Tensor dy, choice, dx;
  NormGradient norm;
};

struct AveragePool {
  Window window;
  bool count_padding = true;
  Tensor x, y;
};

struct AveragePoolGradient {
  Window window;
  bool count_padding = true;
  Tensor dy, dx;
};

// ---- Random numbers: kernels/common/random.hpp, counted in n, c, h, w order whatever the layout

// y = deviation * random_normal(seed, count) over the first `channels` channels, and 0 in the rest.
// For a part of a larger tensor, the count starts at `first`, and skips `row_gap` after each n.
struct Randomize {
  Tensor y;
  int channels = 0;
  double deviation = 1;
  std::uint64_t seed = 0;
  std::uint64_t first = 0;
  int row_gap = 0;
};

// labels (i32) = random_bits(step_seed(seed, step), image) % classes; with no `step`, step is 0.
struct DrawLabels {
  Tensor step, labels;
  int classes = 0;
  std::uint64_t seed = 0;
};

// y = x / (1 - rate) where random_uniform(step_seed(seed, step), count) >= float(rate), else 0;
// with no `step`, step is 0. It is its own gradient.
struct Dropout {
  Tensor step, x, y;
  double rate = 0;
  std::uint64_t seed = 0;
};

// ---- Real images

// Fills `images` (without their padding channels) and `labels` (i32) with this step's batch of a
// dataset. `pixels` (u8) are its images in n, c, h, w order, and `all_labels` (u8) their labels.
// kernels/common/sampling.hpp says which pixel goes where.
struct DrawBatch {
  Tensor step, pixels, all_labels;
  Tensor images, labels;
  kernels::Sampling sampling;
};

// learning_rate = kernels::rate_at(schedule, step)
struct ScheduleRate {
  Tensor step, learning_rate;
  kernels::RateSchedule schedule;
};

// ---- Loss and update

struct Fill {
  Tensor y;
  double value = 0;
};

// y = factor * (x + addend?), element by element in storage order. y may be x or the addend itself.
// The addend is f32, or f64 for the oracle.
struct Convert {
  Tensor x, y;
  double factor = 1;
  Tensor addend{};
};

enum class Payload : std::uint8_t { gradients, weights, activations, norms };

// Communication within each group of ranks, on dense tensors of one type. An allreduce works in
// place. An allgather's output is the ranks' inputs, one after another. A reduce-scatter gives each
// rank its part of the sum of their inputs. A device may let it run beside later actions, until one
// of them names its tensors.
struct Collective {
  cluster::CollectiveKind kind = cluster::CollectiveKind::allreduce;
  RankGroup group;
  Tensor input, output;
  cluster::Reduction reduction = cluster::Reduction::sum;  // only an allreduce has a choice
  Payload carries = Payload::gradients;

  // The larger of its two tensors.
  [[nodiscard]] const Tensor& whole() const {
    return kind == cluster::CollectiveKind::allgather ? output : input;
  }
};

inline cluster::CollectiveCall call_of(const Collective& collective, int rank) {
  return {collective.kind,         collective.group.index_of(rank),
          collective.group.size,   collective.whole().elements(),
          collective.group.stride, collective.reduction};
}

// Sets overflow (i32) to 1 if a value is not finite, and otherwise leaves it.
struct FindOverflow {
  Tensor values, overflow;
};

inline constexpr double kMomentum = 0.9;
inline constexpr double kWeightDecay = 1e-4;

// Does nothing if overflow is set. Otherwise
// velocity = kMomentum * velocity + gradients / loss_scale + kWeightDecay * weights;
// weights -= learning_rate * velocity; working? = weights.
struct Sgd {
  Tensor gradients, loss_scale, overflow;
  Tensor weights, velocity, working;
  Tensor learning_rate;
};

inline constexpr int kStepsBeforeScaleGrows = 2000;

// loss_log[step % its length] = loss / passes; ++step. If the scale is dynamic: on overflow,
// ++skipped, loss_scale halves and clean_steps = 0; otherwise ++clean_steps, and on reaching
// kStepsBeforeScaleGrows it returns to 0 and loss_scale doubles. The counters are i32.
struct FinishStep {
  Tensor loss, overflow;
  Tensor step, skipped, clean_steps, loss_scale, loss_log;
  bool dynamic_scale = false;
  int passes = 1;
};

template <class... More>
using PlainOr =
    std::variant<ConvForward, ConvDgrad, ConvWgrad, ChannelSums, Normalize, ReluGradient,
                 NormalizeGradient, ActivationGradient, ImageSums, Excite, ExciteGradient,
                 ExciteWgrad, ScaleRows, ScaleRowsGradient, FusedConv1x1, Transpose, FoldNorm,
                 FoldNormGradient, MaxPool, MaxPoolGradient, AveragePool, AveragePoolGradient,
                 Randomize, DrawLabels, Dropout, DrawBatch, ScheduleRate, SoftmaxLoss, Fill,
                 Convert, Collective, FindOverflow, Sgd, FinishStep, Gemm, Gelu, GeluGradient,
                 LayerNorm, LayerNormGradient, Attention, AttentionGradient, EmbedTokens,
                 EmbedPatches, ScatterTokens, BatchSum, CopyTokens, SummarizeLogits, SplitTokenLoss,
                 GradientNorm, AdamW, Quantize, TransposeFp8, UpdateScales, ClassifierLoss,
                 ScaleTokens, SwiGlu, SwiGluGradient, Rotate, RotateGradient, More...>;

// Several actions as one kernel. It gives what its parts give when they run in order, so it has no
// formula of its own. What passes from one part to the next is rounded, even if it is not stored.
struct Fused {
  std::string_view kind;  // as results store it
  std::vector<PlainOr<>> parts;
  std::vector<Tensor> unstored;  // outputs that only later parts read, and that have no memory
};

using Action = PlainOr<Fused>;

}  // namespace scalebench::plan
