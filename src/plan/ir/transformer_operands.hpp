#pragma once

#include <algorithm>
#include <array>

#include "plan/ir/operand_list.hpp"

namespace scalebench::plan {

// The kinds and operands of the actions in plan/ir/transformer_operations.hpp.
class TransformerDescription : public OperandList {
 protected:
  void describe(const Quantize& a) {
    kind = "quantize";
    reads({{"x", a.x}});
    part(a.copy);
    updates({{"sums", a.sums}});
  }
  void describe(const TransposeFp8& a) {
    kind = "transpose_fp8";
    reads({{"x", a.x}});
    writes({{"y", a.y}});
  }
  void describe(const UpdateScales& a) {
    kind = "update_scales";
    updates({{"slots", a.slots}});
  }
  void describe(const Gemm& a) {
    constexpr std::array kKinds{"linear_forward", "linear_dgrad", "linear_wgrad"};
    kind = kKinds.at(static_cast<std::size_t>(a.form));
    reads({{"a", a.a}, {"b", a.b}, {"bias", a.bias}, {"addend", a.addend}});
    reads({{"a_scale", a.a_scale}, {"b_scale", a.b_scale}, {"gelu_x", a.gelu_x}});
    writes({{"y", a.y}, {"gelu_y", a.gelu_y}, {"transposed", a.transposed}});
    updates({{"y_sums", a.y_sums}});
    part(a.copy);
  }
  void describe(const Gelu& a) {
    kind = "gelu";
    reads({{"x", a.x}});
    writes({{"y", a.y}});
    part(a.copy);
  }
  void describe(const GeluGradient& a) {
    kind = "gelu_gradient";
    reads({{"x", a.x}, {"dy", a.dy}});
    writes({{"dx", a.dx}});
    updates({{"dx_sums", a.dx_sums}});
    part(a.copy);
  }
  void describe(const SwiGlu& a) {
    kind = "swiglu";
    reads({{"x", a.x}});
    writes({{"y", a.y}});
    part(a.copy);
  }
  void describe(const SwiGluGradient& a) {
    kind = "swiglu_gradient";
    reads({{"x", a.x}, {"dy", a.dy}});
    writes({{"dx", a.dx}});
    part(a.copy);
  }
  void describe(const Rotate& a) {
    kind = "rotate";
    reads({{"x", a.x}, {"q_scale", a.q_scale}, {"k_scale", a.k_scale}});
    writes({{"y", a.y}});
  }
  void describe(const RotateGradient& a) {
    kind = "rotate_gradient";
    const Rotate& forward = a.forward;
    const double turned = 1.0 * (forward.heads + forward.kv_heads) * forward.head_size() / a.dy.c;
    if (forward.q_scale) add(Access::read, turned, {{"x", forward.x}});
    reads({{"q_scale", forward.q_scale}, {"k_scale", forward.k_scale}, {"dy", a.dy}});
    writes({{"dx", a.dx}});
    updates({{"dq_scale", a.dq_scale}, {"dk_scale", a.dk_scale}, {"dx_sums", a.dx_sums}});
    part(a.copy);
  }
  void describe(const LayerNorm& a) {
    kind = a.shift ? "layer_norm" : "rms_norm";
    reads({{"x", a.x}, {"addend", a.addend}, {"scale", a.scale}, {"shift", a.shift}});
    writes({{"sum", a.sum}, {"y", a.y}, {"moments", a.moments}});
    part(a.copy);
  }
  void describe(const LayerNormGradient& a) {
    kind = a.dshift ? "layer_norm_gradient" : "rms_norm_gradient";
    reads({{"x", a.x}, {"moments", a.moments}, {"scale", a.scale}});
    reads({{"dy", a.dy}, {"addend", a.addend}});
    writes({{"dx", a.dx}});
    updates({{"dscale", a.dscale}, {"dshift", a.dshift}, {"dx_sums", a.dx_sums}});
    part(a.copy);
  }
  void describe(const Attention& a) {
    kind = "attention";
    attention = &a;
    reads({{"qkv", a.qkv}});
    writes({{"y", a.y}, {"log_sums", a.log_sums}});
  }
  void describe(const AttentionGradient& a) {
    kind = "attention_gradient";
    attention = &a.forward;
    reads({{"qkv", a.forward.qkv}, {"y", a.forward.y}, {"log_sums", a.forward.log_sums}});
    reads({{"dy", a.dy}});
    writes({{"dqkv", a.dqkv}});
    updates({{"dqkv_sums", a.dqkv_sums}});
  }
  void describe(const EmbedTokens& a) {
    kind = "embed_tokens";
    reads({{"tokens", a.tokens}, {"positions", a.positions}});
    add(Access::read, share_of_rows(a.table, a.tokens), {{"table", a.table}});
    writes({{"y", a.y}});
  }
  void describe(const EmbedPatches& a) {
    kind = "embed_patches";
    reads({{"patches", a.patches}, {"class_token", a.class_token}, {"positions", a.positions}});
    writes({{"y", a.y}});
  }
  void describe(const ScatterTokens& a) {
    kind = "scatter_tokens";
    reads({{"tokens", a.tokens}, {"dy", a.dy}});
    add(Access::update, 2 * share_of_rows(a.dtable, a.tokens), {{"dtable", a.dtable}});
  }
  void describe(const BatchSum& a) {
    kind = "batch_sum";
    add(Access::read, 1.0 * a.y.n / (a.x.h * a.x.w), {{"x", a.x}});
    writes({{"y", a.y}});
  }
  void describe(const CopyTokens& a) {
    kind = "copy_tokens";
    add(Access::read, std::min(1.0, 1.0 * a.y.h * a.y.w / (a.x.h * a.x.w)), {{"x", a.x}});
    writes({{"y", a.y}});
  }
  void describe(const SoftmaxLoss& a) {
    kind = "softmax_loss";
    reads({{"logits", a.logits}, {"labels", a.labels}, {"loss_scale", a.loss_scale}});
    writes({{"dlogits", a.dlogits}});
    updates({{"loss", a.loss}});
  }
  void describe(const SummarizeLogits& a) {
    kind = "summarize_logits";
    reads({{"logits", a.logits}, {"labels", a.labels}});
    writes({{"summary", a.summary}});
  }
  void describe(const SplitTokenLoss& a) {
    describe(a.share);
    kind = "split_token_loss";
    reads({{"summaries", a.summaries}});
  }
  void describe(const ClassifierLoss& a) {
    kind = "classifier_loss";
    reads({{"x", a.x}, {"table", a.table}, {"labels", a.labels}, {"loss_scale", a.loss_scale}});
    writes({{"y", a.y}, {"factors", a.factors}});
    updates({{"loss", a.loss}});
  }
  void describe(const ScaleTokens& a) {
    kind = "scale_tokens";
    reads({{"x", a.x}, {"factors", a.factors}});
    writes({{"y", a.y}});
  }
  void describe(const GradientNorm& a) {
    kind = "gradient_norm";
    reads({{"gradients", a.gradients}, {"loss_scale", a.loss_scale}});
    writes({{"squares", a.squares}, {"norm", a.norm}});
  }
  void describe(const AdamW& a) {
    kind = "adamw";
    reads({{"gradients", a.gradients}, {"loss_scale", a.loss_scale}, {"overflow", a.overflow}});
    reads({{"norm", a.norm}, {"step", a.step}, {"skipped", a.skipped}});
    reads({{"learning_rate", a.learning_rate}});
    updates({{"weights", a.weights}, {"velocity", a.velocity}, {"variance", a.variance}});
    add(Access::update, 1, {{"working", a.working}});
  }

 private:
  void part(const Fp8Copy& c) {
    reads({{"fp8_scale", c.scale}});
    writes({{"fp8", c.y}});
    updates({{"largest", c.largest}});
  }

  // At most; a token may come more than once.
  static double share_of_rows(const Tensor& table, const Tensor& tokens) {
    return std::min(1.0, static_cast<double>(tokens.elements()) / table.n);
  }
};

}  // namespace scalebench::plan
