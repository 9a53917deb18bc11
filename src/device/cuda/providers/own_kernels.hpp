#pragma once

#include <functional>
#include <optional>
#include <string>
#include <tuple>

#include "device/cuda/providers/provider.hpp"
#include "kernels/conv/convolution.hpp"

// What the providers of our own kernels share: the kernels' arguments, made from actions.
namespace scalebench::device::cuda {

// Gives views that have the operands' shapes, and addresses that must not be used.
LaunchContext shapes_only(const Request& request);

// Whether this card multiplies in this precision with fp32 FMAs.
bool runs_on_fma_units(plan::Precision precision);

// The parts of a Fused action, if they are exactly these.
template <class... Parts>
std::optional<std::tuple<const Parts&...>> parts_as(const plan::Action& action) {
  const auto* fused = std::get_if<plan::Fused>(&action);
  if (fused == nullptr || fused->parts.size() != sizeof...(Parts)) return std::nullopt;
  auto part = fused->parts.begin();
  const std::tuple found{std::get_if<Parts>(&*part++)...};
  return std::apply(
      [](const Parts*... own) {
        return (own && ...) ? std::optional(std::tie(*own...)) : std::nullopt;
      },
      found);
}

// Each of these gives nothing for an action of another form.

// A FusedConv1x1, alone or with a second GEMM.
std::optional<kernels::FusedConv1x1> conv1x1_of(const plan::Action& action,
                                                const LaunchContext& context);

std::optional<kernels::Conv1x1Backward> conv1x1_backward_of(const plan::Action& action,
                                                            const LaunchContext& context);

// A FusedConv1x1 that forms its x from a norm's gradient, and stores it.
struct GradientConv1x1 {
  kernels::NormalizeGradient prologue;
  kernels::FusedConv1x1 dgrad;
};
std::optional<GradientConv1x1> gradient_conv1x1_of(const plan::Action& action,
                                                   const LaunchContext& context);

// A stem's wgrad from its max pool's gradient. y is the input of the pool's batch norm.
struct PooledWgrad {
  kernels::ConvOperands stem;
  kernels::MaxPoolGradient pool;
};
std::optional<PooledWgrad> pooled_wgrad_of(const plan::Action& action,
                                           const LaunchContext& context);

// A ConvForward, ConvDgrad or ConvWgrad, with the prologue and the epilogue that it has.
struct OwnConvolution {
  Convolution plain;
  kernels::ConvOperands operands;
  kernels::Epilogue epilogue;
  kernels::Prologue prologue;  // in a wgrad, a norm gives both x and dy
};
std::optional<OwnConvolution> convolution_of(const plan::Action& action,
                                             const LaunchContext& context);

// A ConvForward whose epilogue adds a bias as its offset, applies a ReLU and writes the mask.
std::optional<OwnConvolution> activated_convolution_of(const plan::Action& action,
                                                       const LaunchContext& context);

// A Gemm with at most a bias and a residual add, as a 1x1 convolution over the tokens.
struct LinearGemm {
  Convolution::Result result;
  kernels::ConvOperands operands;
  kernels::Epilogue epilogue{};
};
std::optional<LinearGemm> linear_gemm_of(const plan::Action& action, const LaunchContext& context);

// A method that reads the action with `of`, and gives the result to run(arguments, context).
template <class Of, class Run>
Method method_with(Of of, plan::Engine engine, const Run& run) {
  return {std::move(engine), [of, run](const plan::Action& action, const LaunchContext& context) {
            run(of(action, context).value(), context);
          }};
}

// Our wgrad kernels add to f32 sums with atomics. This zeroes the sums, calls `add`, and rounds
// them into dw. The sums lie at the start of the workspace, unless dw is f32 itself.
void sum_into(const kernels::View& dw, const LaunchContext& context,
              const std::function<void(const kernels::View& sums)>& add);

// The same, for a kernel that takes the sums as its operands' weights.
void sum_wgrad(const kernels::ConvOperands& operands, const LaunchContext& context,
               const std::function<void(const kernels::ConvOperands&)>& add);

// The kernel adds to the wgrad of a second GEMM.
void zero_second_wgrad(const kernels::FusedConv1x1& arguments, const LaunchContext& context);

// Both of those, for the two wgrads of one kernel.
void sum_wgrads(const kernels::Conv1x1Backward& arguments, const LaunchContext& context,
                const std::function<void(const kernels::Conv1x1Backward&)>& add);

// With the workspace and the extra bytes of sum_into, if the action needs it.
plan::Engine tensor_core_engine(std::string name, const kernels::View& summed_dw = {});

}  // namespace scalebench::device::cuda
