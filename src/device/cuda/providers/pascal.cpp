// Our kernels that use no tensor cores. Every generation has them, for the precisions that run on
// the FMA units.

#include "device/cuda/providers/own_kernels.hpp"
#include "kernels/conv/pascal/variants.hpp"

namespace scalebench::device::cuda {
namespace {

using kernels::pascal::Direction;
using Result = Convolution::Result;

template <class Variant>
plan::Engine engine_of(const Variant& variant, plan::Algorithm algorithm) {
  return {.name = variant.name,
          .workspace_bytes = variant.workspace_bytes,
          .reversible = variant.reversible,
          .algorithm = algorithm,
          .extra_bytes = variant.extra_bytes};
}

Direction direction_of(Result result) {
  if (result == Result::weights) return Direction::wgrad;
  return result == Result::y ? Direction::forward : Direction::dgrad;
}

template <class Of, class Operands>
Method direct_method(Of of, const kernels::pascal::Variant<Operands>& variant) {
  return method_with(of, engine_of(variant, plan::Algorithm::direct),
                     [variant](const auto& a, const auto& context) {
                       variant.run(a, context.workspace, context.queue());
                     });
}

std::vector<Method> conv1x1_methods(const kernels::FusedConv1x1& shapes, int multiprocessors) {
  std::vector<Method> methods;
  for (const auto& variant : kernels::pascal::conv1x1_variants(shapes, multiprocessors)) {
    methods.push_back(direct_method(conv1x1_of, variant));
  }
  return methods;
}

template <class Of>
Method convolution_method(Of of, const kernels::pascal::ConvVariant& variant,
                          plan::Algorithm algorithm) {
  return method_with(of, engine_of(variant, algorithm),
                     [variant](const auto& c, const auto& context) {
                       variant.run(c.operands, c.epilogue, context.workspace, context.queue());
                     });
}

std::vector<Method> linear_methods(const LinearGemm& shapes, int multiprocessors) {
  std::vector<Method> methods;
  for (const auto& variant : kernels::pascal::linear_variants(
           direction_of(shapes.result), shapes.operands, shapes.epilogue, multiprocessors)) {
    methods.push_back(convolution_method(linear_gemm_of, variant, plan::Algorithm::direct));
    methods.back().engine.repeatable = true;  // so `check` still replays the layer
  }
  return methods;
}

std::optional<kernels::pascal::GeluLinear> gelu_linear_of(const plan::Action& action,
                                                          const LaunchContext& context) {
  const auto* a = std::get_if<plan::Gemm>(&action);
  if (a == nullptr || !(a->gelu_y || a->gelu_x) || a->addend) return {};
  const auto view = [&](const plan::Tensor& tensor) { return context.view(tensor); };
  if (a->gelu_y) {
    return {
        {Direction::forward, view(a->a), view(a->b), view(a->bias), view(a->y), view(a->gelu_y)}};
  }
  return {{Direction::dgrad,
           view(a->a),
           view(a->b),
           {},
           view(a->gelu_x),
           view(a->y),
           context.at<double>(a->y_sums)}};
}

std::vector<Method> gelu_linear_methods(const kernels::pascal::GeluLinear& shapes,
                                        int multiprocessors) {
  std::vector<Method> methods;
  for (const auto& variant : kernels::pascal::gelu_linear_variants(shapes, multiprocessors)) {
    methods.push_back(direct_method(gelu_linear_of, variant));
    methods.back().engine.repeatable = shapes.direction == Direction::forward;
  }
  return methods;
}

// None of these prologues applies a ReLU mask to g.
std::vector<Method> prologue_methods(const GradientConv1x1& shapes, int multiprocessors) {
  if (shapes.prologue.relu_mask) return {};
  std::vector<Method> methods;
  for (const auto& variant :
       kernels::pascal::conv1x1_prologue_variants(shapes.dgrad, multiprocessors)) {
    methods.push_back(method_with(gradient_conv1x1_of, engine_of(variant, plan::Algorithm::direct),
                                  [variant](const auto& a, const auto& context) {
                                    variant.run(a.prologue, a.dgrad, context.workspace,
                                                context.queue());
                                  }));
  }
  return methods;
}

std::vector<Method> prologue_methods(const OwnConvolution& shapes, int multiprocessors) {
  if (shapes.prologue.gradient.relu_mask) return {};
  std::vector<Method> methods;
  for (const auto& variant : kernels::pascal::winograd_prologue_variants(
           direction_of(shapes.plain.result), shapes.operands, multiprocessors)) {
    methods.push_back(method_with(convolution_of, engine_of(variant, plan::Algorithm::winograd),
                                  [variant](const auto& c, const auto& context) {
                                    variant.run(c.prologue, c.operands, c.epilogue,
                                                context.workspace, context.queue());
                                  }));
  }
  return methods;
}

}  // namespace

bool runs_on_fma_units(plan::Precision precision) {
  // Our kernels add up in fp32, which fp16-true is not.
  if (precision == plan::Precision::fp16_true) return false;
  return !plan::allows_tensor_cores(precision) ||
         plan::generation_of_card(compute_capability()) == plan::Generation::pascal;
}

std::vector<Method> pascal_methods(const Request& request) {
  if (!runs_on_fma_units(request.workload.precision)) return {};
  const LaunchContext shapes = shapes_only(request);
  const int multiprocessors = request.stream_context.multiprocessors();
  if (const auto a = conv1x1_of(request.action, shapes))
    return conv1x1_methods(*a, multiprocessors);
  if (const auto a = gradient_conv1x1_of(request.action, shapes)) {
    return prologue_methods(*a, multiprocessors);
  }
  if (const auto a = linear_gemm_of(request.action, shapes))
    return linear_methods(*a, multiprocessors);
  if (const auto a = gelu_linear_of(request.action, shapes))
    return gelu_linear_methods(*a, multiprocessors);
  const auto c = convolution_of(request.action, shapes);
  // A dense layer uses each weight once for each image, so copying the weights would not pay.
  if (!c || c->plain.is_dense_layer()) return {};
  if (c->prologue) return prologue_methods(*c, multiprocessors);
  const Direction direction = direction_of(c->plain.result);
  const kernels::ConvOperands& operands = c->operands;
  std::vector<Method> methods;
  for (const auto& variant :
       kernels::pascal::winograd_variants(direction, operands, multiprocessors)) {
    methods.push_back(convolution_method(convolution_of, variant, plan::Algorithm::winograd));
  }
  for (const auto& variant :
       kernels::pascal::implicit_gemm_variants(direction, operands, multiprocessors)) {
    methods.push_back(convolution_method(convolution_of, variant, plan::Algorithm::direct));
  }
  return methods;
}

}  // namespace scalebench::device::cuda
