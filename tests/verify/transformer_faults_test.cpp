#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <span>

#include "cluster/group.hpp"
#include "device/cpu/cpu_device.hpp"
#include "model/catalogue.hpp"
#include "verify/planted_faults.hpp"

namespace scalebench::measure {
namespace {

std::vector<std::string> transformer_failures(const test::TinyGraph& tiny,
                                              const plan::Workload& workload,
                                              const std::function<void(plan::Plan&)>& plant = {}) {
  return test::failures_of(test::verify_with(*device::open_cpu_device(),
                                             device::open_cpu_oracle()->abilities({}),
                                             *cluster::solitary_group(), tiny, workload, plant));
}

// Changes each action of one kind.
template <class Action>
std::function<void(plan::Plan&)> in_each(void (*change)(Action&)) {
  return [change](plan::Plan& plan) {
    for (plan::Operation& operation : plan.operations) {
      if (auto* action = std::get_if<Action>(&operation.action)) change(*action);
      auto* fused = std::get_if<plan::Fused>(&operation.action);
      for (auto& part : fused != nullptr ? std::span(fused->parts) : std::span<plan::PlainOr<>>()) {
        if (auto* action = std::get_if<Action>(&part)) change(*action);
      }
    }
  };
}

constexpr std::array kStorages{plan::Precision::fp32, plan::Precision::fp16, plan::Precision::bf16};

TEST(WholeStep, PassesHealthyTransformers) {
  for (const test::TinyGraph& tiny : test::tiny_transformers()) {
    for (const plan::Precision precision : kStorages) {
      for (std::uint64_t seed = 1; seed <= 3; ++seed) {
        EXPECT_THAT(transformer_failures(tiny, {.precision = precision, .seed = seed}),
                    testing::IsEmpty())
            << tiny.graph.name << " " << name_of(precision);
      }
    }
  }
}

TEST(WholeStep, PassesHealthyFp8AndCatchesAWrongScale) {
  const auto wrong_scale = in_each<plan::Gemm>([](auto& a) { a.a_scale = a.b_scale; });
  // In the narrower "gpt", fp8's noise takes a norm's slope to the limit in about one seed of ten.
  const test::TinyGraph gpt{model::make_model("gpt2:layers=2:width=256:vocab=128", {}, 32), 2};
  for (const test::TinyGraph& tiny :
       {gpt, test::tiny_graph("gpt_odd"), test::tiny_graph("vit"), test::tiny_graph("llama")}) {
    for (std::uint64_t seed = 1; seed <= 3; ++seed) {
      EXPECT_THAT(transformer_failures(tiny, {.precision = plan::Precision::fp8, .seed = seed}),
                  testing::IsEmpty())
          << tiny.graph.name;
    }
    EXPECT_THAT(transformer_failures(tiny, {plan::Precision::fp8}, wrong_scale),
                testing::Contains(testing::StartsWith("gradient slopes")));
  }
}

TEST(WholeStep, CatchesFaultsInATransformer) {
  using namespace plan;
  const std::vector<test::Fault> faults{
      {"no causal mask", "gradient errors", in_each<Attention>([](auto& a) { a.causal = false; })},
      {"no gradient along the residual stream", "gradient errors",
       in_each<LayerNormGradient>([](auto& a) { a.addend = {}; })},
      {"no bias in the GEMMs", "gradient errors", in_each<Gemm>([](auto& a) { a.bias = {}; })},
      {"only the classifier's last part in the table's gradient", "gradient errors",
       in_each<Gemm>([](auto& a) {
         if (a.form == Gemm::Form::wgrad) a.addend = {};
       })},
      {"a mean over too many tokens", "gradient slopes",
       [](Plan& plan) {
         in_each<SoftmaxLoss>([](auto& a) { a.samples += a.samples / 8; })(plan);
         in_each<ClassifierLoss>([](auto& a) { a.tokens += a.tokens / 8; })(plan);
       }},
      {"no clipping", "whole step", in_each<AdamW>([](auto& a) { a.norm = a.learning_rate; })}};
  for (const Precision precision : kStorages) {
    for (const test::Fault& fault : faults) {
      EXPECT_THAT(transformer_failures(test::tiny_graph("gpt"),
                                       {.precision = precision, .most_logits = 1}, fault.plant),
                  testing::Contains(testing::StartsWith(fault.check)))
          << fault.name << " in " << name_of(precision);
    }
  }
}

TEST(WholeStep, CatchesFaultsInALlama) {
  using namespace plan;
  const std::vector<test::Fault> faults{
      {"other angles in the gradient", "gradient errors",
       in_each<RotateGradient>([](auto& a) { a.forward.theta = 100; })},
      {"the queries' scales for the keys", "gradient errors",
       in_each<Rotate>([](auto& a) { a.k_scale = a.q_scale; })},
      {"no residual add", "gradient errors", in_each<Gemm>([](auto& a) { a.addend = {}; })}};
  for (const test::Fault& fault : faults) {
    EXPECT_THAT(transformer_failures(test::tiny_graph("qwen3"), {Precision::bf16}, fault.plant),
                testing::Contains(testing::StartsWith(fault.check)))
        << fault.name;
  }
}

}  // namespace
}  // namespace scalebench::measure
