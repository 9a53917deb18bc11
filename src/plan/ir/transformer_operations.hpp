#pragma once

#include <cstdint>

#include "plan/ir/softmax_loss.hpp"
#include "plan/ir/tensor.hpp"

// The part of plan/ir/operations.hpp that only transformers use; its conventions hold here too.
// Operands are dense and NHWC. A tensor is therefore a matrix, with a row for each token or, in
// weights, for each output. n counts the sequences.
namespace scalebench::plan {

// Of the values v that an action writes, before rounding: y = v / scale in fp8, where what is too
// large becomes the largest finite number; largest = max(largest, |v|). An action with such a copy
// need not store v itself.
struct Fp8Copy {
  Tensor y, scale, largest;

  explicit operator bool() const { return static_cast<bool>(y); }
};

// Writes only the copy of x. sums? (f64) += the sum of x over the tokens.
struct Quantize {
  Tensor x;
  Fp8Copy copy;
  Tensor sums;
};

// y[c][t] = x[t][c] in fp8, and 0 where y has more channels than x has tokens.
struct TransposeFp8 {
  Tensor x, y;
};

// A slot holds an Fp8Copy's scale and largest, then the value that the largest should be stored
// as, and one of padding.
inline constexpr int kScaleSlot = 4;

// In each slot, scale = the least power of two above largest / target, unless that ratio is outside
// (2^-100, 2^100). Then largest = 0. So a step is scaled by the values of the step before it.
struct UpdateScales {
  Tensor slots;
};

// The three GEMMs of a linear layer:
//   forward: v = a . transpose(b)     a = x, b = the weights
//   dgrad:   v = a . b                a = dy, b = the weights
//   wgrad:   v = transpose(a) . b     a = dy, b = x
// Tensor cores cannot transpose fp8. So with scales, all three are
// v = a_scale * b_scale * a . transpose(b), on fp8 factors that are stored to suit.
// y = v + bias? + addend?, and gelu_y? = gelu(y), before or after rounding. y may be the addend
// itself, and may be wider than the storage type.
// With gelu_x, the action is instead a GeluGradient whose dy is v, before or after rounding.
// y may then be gelu_x itself. The copy is of gelu(y) or of that gradient, and `transposed` is its
// TransposeFp8.
struct Gemm {
  enum class Form : std::uint8_t { forward, dgrad, wgrad };

  Form form = Form::forward;
  Tensor a, b, y;
  Tensor bias, addend, gelu_y;
  Tensor a_scale, b_scale;
  Tensor gelu_x, y_sums;
  Fp8Copy copy;
  Tensor transposed;

  [[nodiscard]] bool applies_gelu() const { return gelu_y || (copy && !gelu_x); }
  [[nodiscard]] bool transposes_a() const { return form == Form::wgrad && !a_scale; }
  [[nodiscard]] bool transposes_b() const { return form == Form::forward || b_scale; }
};

// y = gelu(x) = x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
struct Gelu {
  Tensor x, y;
  Fp8Copy copy;
};

// dx = dy * gelu'(x). dx_sums? (f64) += the sum of dx over the tokens, before rounding.
struct GeluGradient {
  Tensor x, dy, dx;
  Tensor dx_sums;
  Fp8Copy copy;  // of dx
};

// A token of x holds a gate g, and then u of as many channels. y = silu(g) * u, where
// silu(g) = g / (1 + exp(-g)).
struct SwiGlu {
  Tensor x, y;
  Fp8Copy copy;
};

// dx holds dy * u * silu'(g), and then dy * silu(g). dx may be x itself.
struct SwiGluGradient {
  Tensor x, dy, dx;
  Fp8Copy copy;  // of dx
};

// With an addend, sum = x + addend, and the rounded sum then stands for x. For each token,
// y = scale * (x - mean) * r + shift and moments = (mean, r), where r = 1 / sqrt(variance +
// epsilon) over its channels. y may be x itself. With no shift it is an RMSNorm: 0 then stands for
// the mean, also in the variance.
struct LayerNorm {
  Tensor x, scale, shift;
  Tensor y, moments;
  double epsilon = 0;
  Tensor addend, sum;
  Fp8Copy copy;  // of y
};

// With u = (x - mean) * r, g = scale * dy, and means over a token's channels:
// dx = r * (g - mean(g) - u * mean(g * u)) + addend?. Three f64 sums are over the tokens:
// dscale += dy * u; dshift += dy; dx_sums? += dx, before rounding. dx may be dy itself.
// With no dshift it is an RMSNorm's, and the term mean(g) drops out.
struct LayerNormGradient {
  Tensor x, moments, scale, dy;
  Tensor dx, dscale, dshift;
  Tensor addend, dx_sums;
  Fp8Copy copy;  // of dx
};

// A token of qkv holds all heads' queries q, then their keys k, then their values v. For each
// sequence and head, s = q . transpose(k) / sqrt(the head's size). If it is causal, s[i][j] is
// minus infinity where j > i. log_sums[i] = log(the sum of exp(s[i])), in the order sequence, head,
// token. p = exp(s - log_sums), and y = p . v. There are `kv_heads` keys and as many values: query
// head h uses those of number h / (heads / kv_heads), and their gradients sum over these heads.
struct Attention {
  int heads = 1;
  bool causal = false;
  Tensor qkv, y, log_sums;
  int kv_heads = heads;
};

// It reads all of `forward`. ds[i][j] = p[i][j] * (dy[i] . v[j] - dy[i] . y[i]) / sqrt(the head's
// size); dq = ds . k; dk = transpose(ds) . q; dv = transpose(p) . dy. dqkv_sums? (f64) += the sum
// of dqkv over the tokens, before rounding.
struct AttentionGradient {
  Attention forward;
  Tensor dy, dqkv;
  Tensor dqkv_sums;
};

// Rotary positions. x is an Attention's qkv, with heads of d channels, and y is x with its queries
// and keys turned. In each of their heads, with v = x:
//   y[i] = v[i] * cos - v[i + d / 2] * sin, and y[i + d / 2] = v[i + d / 2] * cos + v[i] * sin
// for i < d / 2. The angle is that of kernels/common/rotary.hpp, at the token's place in its
// sequence. With scales, v is instead the RMSNorm of the head's x. y may be x itself.
struct Rotate {
  int heads = 1;
  int kv_heads = 1;
  double theta = 0;
  Tensor x, y;
  Tensor q_scale, k_scale;  // d values of the master type
  double epsilon = 0;

  [[nodiscard]] int head_size() const { return x.c / (heads + 2 * kv_heads); }
};

// Of `forward` it reads only the scales and, if they are given, x. The f64 sums are over the
// tokens: dq_scale? and dk_scale? += the scales' gradients, and dx_sums? += dx, before rounding.
// dx may be dy itself.
struct RotateGradient {
  Rotate forward;
  Tensor dy, dx;
  Tensor dq_scale, dk_scale, dx_sums;
  Fp8Copy copy;  // of dx
};

// y[n][t] = table[tokens[n][t] - first] + positions?[t], or 0 if the table has no such row. The
// tokens are i32, and the tables have the master type.
struct EmbedTokens {
  Tensor tokens, table, positions, y;
  int first = 0;
};

// y[n][0] = class_token + positions[0], and y[n][1 + t] = patches[n][t] + positions[1 + t]. The
// two parameters have the master type.
struct EmbedPatches {
  Tensor patches, class_token, positions, y;
};

// dtable[tokens[n][t] - first] += dy[n][t], in any order, if it has such a row. dtable has the
// master type.
struct ScatterTokens {
  Tensor tokens, dy, dtable;
  int first = 0;
};

// y[t] = the sum of x[n][t] over n, for as many rows as y has.
struct BatchSum {
  Tensor x, y;
};

// y[n][t] = x[n][t + first], or 0 where x has no such token.
struct CopyTokens {
  Tensor x, y;
  int first = 0;
};

// The next two are a SoftmaxLoss whose classes are split over several ranks. Here the first
// `classes` channels of the logits are the classes from `first` on.

// summary[t] = (log(the sum of exp(logits[t])), the label's logit or 0 if another rank has it), in
// the master type.
struct SummarizeLogits {
  Tensor logits, labels, summary;
  int first = 0;
  int classes = 0;
};

// `summaries` holds each rank's summary, one after another. Every rank adds the whole loss.
struct SplitTokenLoss {
  SoftmaxLoss share;
  Tensor summaries;
  int first = 0;
};

// The SoftmaxLoss of v = x . transpose(table), whose dlogits are y[t] * factors[t]. So no pass over
// y is needed to divide it by its sums. With e = exp(v[t] - v[t][label]) and total = the sum of e:
// y[t] = e, less total at the label, and factors[t] = loss_scale / tokens / total. These hold
// a token's loss of up to 70, in a type with the range of fp32.
struct ClassifierLoss {
  Tensor x, table, labels, loss_scale;
  Tensor y, factors, loss;
  int classes = 0;
  int tokens = 0;
};

// y[t] = x[t] * factors[t]. y may be x itself.
struct ScaleTokens {
  Tensor x, factors, y;
};

inline constexpr int kValuesPerSquare = 1 << 16;

// squares[i] = the sum of g^2 over the i-th run of kValuesPerSquare gradients, where
// g = gradients / loss_scale; norm = sqrt(the sum of squares). The order of both sums is fixed, so
// that all ranks get the same bits.
struct GradientNorm {
  Tensor gradients, loss_scale;
  Tensor squares, norm;
};

inline constexpr double kAdamBeta1 = 0.9;
inline constexpr double kAdamBeta2 = 0.95;
inline constexpr double kAdamEpsilon = 1e-8;
inline constexpr double kAdamWeightDecay = 0.1;
inline constexpr double kLargestGradientNorm = 1;

// Does nothing if overflow is set. Otherwise, with t = step - skipped + 1 and
// g = gradients / loss_scale * kLargestGradientNorm / max(norm, kLargestGradientNorm):
//   velocity = beta1 * velocity + (1 - beta1) * g
//   variance = beta2 * variance + (1 - beta2) * g^2
//   weights -= learning_rate * (decay * weights + velocity / (1 - beta1^t) /
//                               (sqrt(variance / (1 - beta2^t)) + epsilon))
//   working? = weights
struct AdamW {
  Tensor gradients, loss_scale, overflow, norm, step, skipped;
  Tensor weights, velocity, variance, working;
  Tensor learning_rate;
};

}  // namespace scalebench::plan
