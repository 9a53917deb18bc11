#pragma once

#include "kernels/common/token_rows.hpp"
#include "kernels/common/view.hpp"

// A transformer's kernels. src/plan/ir/transformer_operations.hpp has their formulas. Views are
// dense and channels-last, and their channels are a multiple of kTokenPack.
namespace scalebench::kernels {

inline constexpr int kTokenPack = 8;  // values that a thread moves at once

// Only of bf16 values.
struct Fp8Copy {
  View y;
  const float* scale;
  float* largest;
};

// ---- layer_norm.cu: up to 8,192 channels. An RMSNorm has no shift and no dshift.

struct LayerNorm {
  View x, addend, sum, y;
  const float *scale, *shift;
  float* moments;
  float epsilon;
  Fp8Copy copy;
};

struct LayerNormGradient {
  View x, dy, addend, dx;
  const float *moments, *scale;
  double *dscale, *dshift, *dx_sums;
  Fp8Copy copy;
};

void layer_norm(const LayerNorm& a, const Queue& queue);
void layer_norm_gradient(const LayerNormGradient& a, const Queue& queue);

// ---- elementwise.cu

// Each is optional.
struct ElementwiseOutputs {
  View y;
  Fp8Copy copy;
  double* sums;  // over the tokens
};

void gelu(const View& x, const ElementwiseOutputs& outputs, const Queue& queue);
void gelu_gradient(const View& x, const View& dy, const ElementwiseOutputs& outputs,
                   const Queue& queue);
void quantize(const View& x, const ElementwiseOutputs& outputs, const Queue& queue);

// ---- swiglu.cu

void swiglu(const View& x, const View& y, const Fp8Copy& copy, const Queue& queue);
void swiglu_gradient(const View& x, const View& dy, const View& dx, const Fp8Copy& copy,
                     const Queue& queue);

// ---- rotary.cu

inline constexpr int kLargestTurnedHead = 256;

struct Rotation {
  int heads, kv_heads, head_size;
  double theta;
  const float *q_scale, *k_scale;
  float epsilon;
};

struct RotateGradient {
  View x, dy, dx;
  double *dq_scale, *dk_scale, *dx_sums;
  Fp8Copy copy;
};

void rotate(const Rotation& rotation, const View& x, const View& y, const Queue& queue);
void rotate_gradient(const Rotation& rotation, const RotateGradient& a, const Queue& queue);

// ---- fp8.cu

inline constexpr int kScaleSlot = 4;

// Both have a multiple of 16 channels.
void transpose_fp8(const View& x, const View& y, const Queue& queue);
void update_scales(float* slots, int count, const Queue& queue);

// ---- embedding.cu

void embed_tokens(const TokenRows& tokens, const float* table, const float* positions,
                  const View& y, const Queue& queue);
void embed_patches(const View& patches, const float* class_token, const float* positions,
                   const View& y, const Queue& queue);
void scatter_tokens(const TokenRows& tokens, const View& dy, float* dtable, const Queue& queue);
void batch_sum(const View& x, const View& y, const Queue& queue);
void copy_tokens(const View& x, const View& y, int first, const Queue& queue);
void scale_tokens(const View& x, const float* factors, const View& y, const Queue& queue);

// ---- patches.cu

// Copies channels-last images so that each square of side x side pixels lies in one piece.
void gather_patches(const View& images, int side, void* patches, const Queue& queue);

// ---- attention_softmax.cu

// One head of some sequences. Each query has a row of `stride` values in each square matrix.
struct AttentionScores {
  Type type;  // of all but the floats
  int sequences, tokens, stride;
  int heads, head_size;
  bool causal;
  const float* scores;  // q . transpose(k)
  void* probabilities;
  float* log_sums;  // at this head of the first sequence
};

struct AttentionScoreGradients {
  const float* dprobabilities;  // dy . transpose(v)
  const void *y, *dy;           // at this head of the first sequence
  void* dscores;
};

// The first writes log_sums, and the second reads them. Both write the probabilities.
void attention_softmax(const AttentionScores& a, const Queue& queue);
void attention_softmax_gradient(const AttentionScores& a, const AttentionScoreGradients& gradients,
                                const Queue& queue);

// ---- adamw.cu: flat views

struct AdamW {
  View gradients, working;
  const float *loss_scale, *norm, *learning_rate;
  const int *overflow, *step, *skipped;
  float *weights, *velocity, *variance;
  double beta1, beta2;
  float epsilon, weight_decay, largest_norm;
};

void gradient_norm(const View& gradients, const float* loss_scale, int values_per_square,
                   float* squares, float* norm, const Queue& queue);
void adamw(const AdamW& a, const Queue& queue);

}  // namespace scalebench::kernels
