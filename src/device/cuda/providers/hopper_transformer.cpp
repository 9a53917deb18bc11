// A transformer's kernels that use wgmma and TMA.

#ifdef SCALEBENCH_SM90

#include "device/cuda/enqueue.hpp"
#include "device/cuda/providers/own_kernels.hpp"
#include "kernels/transformer/hopper/attention_gradient.hpp"
#include "kernels/transformer/hopper/linear_gemm.hpp"

namespace scalebench::device::cuda {
namespace {

void run_gelu_gemm(const plan::Action& action, const LaunchContext& context) {
  const auto& a = std::get<plan::Gemm>(action);
  const kernels::GemmFactors factors{context.view(a.a), context.view(a.b),
                                     context.at<float>(a.a_scale), context.at<float>(a.b_scale)};
  const kernels::GeluOutputs outputs{context.view(a.gelu_x ? a.y : a.gelu_y),
                                     arguments_of(a.copy, context), context.view(a.transposed)};
  if (a.gelu_x) {
    return kernels::gemm_gelu_gradient(factors, context.view(a.gelu_x), outputs,
                                       context.at<double>(a.y_sums), context.queue());
  }
  kernels::gemm_gelu(factors, context.view(a.bias), context.view(a.y), outputs, context.queue());
}

void run_classifier_loss(const plan::Action& action, const LaunchContext& context) {
  const auto& a = std::get<plan::ClassifierLoss>(action);
  kernels::classifier_loss(
      {context.view(a.x), context.view(a.table), context.view(a.y), context.at<int>(a.labels),
       context.at<float>(a.loss_scale), context.at<float>(a.factors), context.at<double>(a.loss),
       a.classes, a.tokens},
      context.workspace, context.queue());
}

kernels::AttentionGradient arguments_of(const plan::AttentionGradient& a,
                                        const LaunchContext& context) {
  return {context.view(a.forward.qkv),
          context.view(a.forward.y),
          context.view(a.dy),
          context.view(a.dqkv),
          context.at<float>(a.forward.log_sums),
          context.at<double>(a.dqkv_sums),
          a.forward.heads,
          a.forward.causal};
}

void run_attention_gradient(const plan::Action& action, const LaunchContext& context) {
  kernels::attention_gradient(arguments_of(std::get<plan::AttentionGradient>(action), context),
                              context.workspace, context.queue());
}

bool is_gelu_gemm(const plan::Gemm& a) {
  const int columns = a.gelu_x ? a.gelu_x.c : a.y.c;
  return (a.gelu_x || a.applies_gelu()) && columns % kernels::kGeluGemmColumns == 0 &&
         static_cast<bool>(a.a_scale) == static_cast<bool>(a.transposed);
}

plan::Engine wgmma_engine(const char* name, std::size_t workspace_bytes = 0) {
  return {.name = name, .workspace_bytes = workspace_bytes, .tensor_cores = true};
}

}  // namespace

std::vector<Method> hopper_transformer_methods(const Request& request) {
  using enum plan::Precision;
  const plan::Precision precision = request.workload.precision;
  if (precision != fp16 && precision != bf16 && precision != fp8) return {};
  if (const auto* a = std::get_if<plan::Gemm>(&request.action); a != nullptr && is_gelu_gemm(*a)) {
    return {{wgmma_engine("wgmma ping-pong"), run_gelu_gemm}};
  }
  if (const auto* a = std::get_if<plan::ClassifierLoss>(&request.action)) {
    return {{wgmma_engine("wgmma ping-pong", a->x.pixels() * kernels::kClassifierWorkspacePerToken),
             run_classifier_loss}};
  }
  const auto* gradient = std::get_if<plan::AttentionGradient>(&request.action);
  if (gradient == nullptr) return {};
  const LaunchContext shapes = shapes_only(request);
  const kernels::AttentionGradient arguments = arguments_of(*gradient, shapes);
  if (!kernels::fits_attention_gradient(arguments)) return {};
  return {{wgmma_engine("wgmma whole heads",
                        kernels::attention_gradient_workspace(arguments, shapes.queue())),
           run_attention_gradient}};
}

}  // namespace scalebench::device::cuda

#endif
