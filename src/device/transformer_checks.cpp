// The checks of linear layers and attention, and of what is fused into them.

#include "device/check_builder.hpp"

namespace scalebench::device {

using plan::DataType;
using plan::Tensor;

constexpr double kFp8Scale = 1.0 / 16;  // for values whose deviation is 1

void CheckBuilder::add(plan::Gemm& a) {
  draw_factor(a.a, a.a_scale, 1);
  draw_factor(a.b, a.b_scale, 1 / root_of(a.a.c));
  draw(a.bias);
  draw(a.addend);
  draw(a.gelu_x);
  const Tensor y = expect("y", a.y);
  const Tensor v = a.gelu_x ? like(a.gelu_x) : y;
  run(plan::Gemm{a.form, a.a, a.b, v, a.bias, a.addend, {}, a.a_scale, a.b_scale});
  const plan::Fp8Copy copy = expect_copy(a.copy);
  if (a.gelu_x) {
    run(plan::GeluGradient{a.gelu_x, v, y, expect_sums(a.y_sums, v.c), copy});
  } else if (a.applies_gelu()) {
    run(plan::Gelu{v, expect("gelu_y", a.gelu_y), copy});
  }
  if (a.transposed) run(plan::TransposeFp8{copy.y, expect("transposed", a.transposed)});
}

void CheckBuilder::add(plan::SwiGlu& a) {
  draw(a.x);
  run(plan::SwiGlu{a.x, expect("swiglu", a.y), expect_copy(a.copy)});
}

void CheckBuilder::add(plan::SwiGluGradient& a) {
  draw(a.x);
  draw(a.dy);
  run(plan::SwiGluGradient{a.x, a.dy, expect("dx", a.dx), expect_copy(a.copy)});
}

void CheckBuilder::add(plan::Rotate& a) {
  for (Tensor* input : {&a.x, &a.q_scale, &a.k_scale}) draw(*input);
  plan::Rotate plain = a;
  plain.y = expect("turned", a.y);
  run(plain);
}

void CheckBuilder::add(plan::RotateGradient& a) {
  plan::Rotate& forward = a.forward;
  if (forward.q_scale) draw(forward.x);
  for (Tensor* input : {&a.dy, &forward.q_scale, &forward.k_scale}) draw(*input);
  const auto expect_vector = [&](Tensor& sums) { return sums ? expect_sums(sums, sums.c) : sums; };
  run(plan::RotateGradient{.forward = forward,
                           .dy = a.dy,
                           .dx = expect("dx", a.dx),
                           .dq_scale = expect_vector(a.dq_scale),
                           .dk_scale = expect_vector(a.dk_scale),
                           .dx_sums = expect_vector(a.dx_sums),
                           .copy = expect_copy(a.copy)});
}

void CheckBuilder::add(plan::TransposeFp8& a) {
  draw(a.x);
  run(plan::TransposeFp8{a.x, expect("transposed", a.y)});
}

void CheckBuilder::add(plan::Attention& a) {
  draw(a.qkv);
  plan::Attention plain = a;
  plain.y = expect("y", a.y);
  plain.log_sums = expect("log_sums", a.log_sums);
  run(plain);
}

void CheckBuilder::add(plan::AttentionGradient& a) {
  plan::Attention& forward = a.forward;
  draw(forward.qkv);
  draw(a.dy);
  forward.y = like(forward.y);
  forward.log_sums = like(forward.log_sums);
  run(forward);
  const Tensor dqkv = expect("dqkv", a.dqkv);
  run(plan::AttentionGradient{forward, a.dy, dqkv});
  if (!a.dqkv_sums) return;
  const Tensor sums = zeros(vector(DataType::f64, 2 * dqkv.c));
  run(plan::ChannelSums{dqkv, sums});
  a.dqkv_sums = like(a.dqkv_sums);
  check_.outputs.push_back({"sums", a.dqkv_sums, half_of(sums, dqkv.c, 0)});
}

void CheckBuilder::add(plan::ClassifierLoss& a) {
  draw(a.x);
  draw(a.table, 2 / root_of(a.x.c));
  a.labels = like(a.labels);
  run(plan::DrawLabels{{}, a.labels, a.classes});
  a.loss_scale = filled(a.loss_scale, a.tokens);
  a.factors = like(a.factors);
  Tensor logits = a.y;
  logits.type = DataType::f32;  // rounded logits would err more than the tested action does
  logits = like(logits);
  const Tensor dlogits = expect("y", a.y);
  run(plan::Gemm{plan::Gemm::Form::forward, a.x, a.table, logits});
  run(plan::SoftmaxLoss{logits, a.labels, a.loss_scale, logits, expect_sums(a.loss, 1), a.classes,
                        a.tokens});
  run(plan::Convert{logits, dlogits});
  check_.afterwards.emplace_back(plan::ScaleTokens{a.y, a.factors, a.y});
}

void CheckBuilder::draw_factor(Tensor& factor, Tensor& scale, double deviation) {
  if (!scale) return draw(factor, deviation);
  Tensor values = factor;
  values.type = DataType::bf16;
  draw(values, deviation);
  factor = like(factor);
  scale = filled(scale, deviation * kFp8Scale);
  run(plan::Quantize{values, {factor, scale, zeros(scale)}});
}

plan::Fp8Copy CheckBuilder::expect_copy(plan::Fp8Copy& copy) {
  if (!copy) return {};
  copy.scale = filled(copy.scale, kFp8Scale);
  const plan::Fp8Copy expected{expect("fp8", copy.y), copy.scale, expect("largest", copy.largest)};
  run(plan::Fill{expected.largest, 0});
  return expected;
}

}  // namespace scalebench::device
