#include "device/cuda/providers/own_kernels.hpp"

#include "device/cuda/enqueue.hpp"
#include "kernels/layers/update.hpp"

namespace scalebench::device::cuda {
namespace {

using plan::ConvForward;
using plan::ConvWgrad;
using plan::FusedConv1x1;
using plan::NormalizeGradient;

kernels::FusedConv1x1 arguments_of(const FusedConv1x1& action, const LaunchContext& context) {
  const auto view = [&](const plan::Tensor& tensor) { return context.view(tensor); };
  return {view(action.x),
          view(action.weights),
          view(action.extra_x),
          view(action.extra_weights),
          static_cast<float>(action.extra_factor),
          context.at<float>(action.multiplier),
          context.at<float>(action.offset),
          view(action.addend),
          action.addend_stride,
          action.activation == plan::Activation::relu,
          view(action.relu_mask),
          view(action.y),
          view(action.mask),
          context.at<double>(action.sums),
          arguments_of(action.gradient_sums, context)};
}

std::optional<kernels::FusedConv1x1> with_wgrad(const FusedConv1x1& first, const ConvWgrad& second,
                                                const LaunchContext& context) {
  if (second.window != plan::Window{} || second.dw.type != plan::DataType::f32) return {};
  kernels::FusedConv1x1 both = arguments_of(first, context);
  both.wgrad_x = context.view(second.x);
  both.wgrad = context.at<float>(second.dw);
  return both;
}

// The second has no epilogue but its sums.
std::optional<kernels::FusedConv1x1> with_next(const FusedConv1x1& first, const FusedConv1x1& next,
                                               const LaunchContext& context) {
  const FusedConv1x1 bare{.x = next.x, .weights = next.weights, .y = next.y, .sums = next.sums};
  if (operands_of(next).size() != operands_of(bare).size() ||
      next.activation != plan::Activation::none)
    return {};
  kernels::FusedConv1x1 both = arguments_of(first, context);
  both.next_weights = context.view(next.weights);
  both.next_y = context.view(next.y);
  both.sums = context.at<double>(next.sums);
  return both;
}

OwnConvolution own_convolution(const plan::Action& plain, const LaunchContext& context) {
  const Convolution c(plain);
  OwnConvolution own{
      c, {window_of(c.window), context.view(c.x), context.view(c.weights), context.view(c.y)}};
  if (const auto* forward = std::get_if<ConvForward>(&plain)) {
    own.epilogue =
        kernels::forward_epilogue(context.view(forward->bias), context.at<double>(forward->sums));
  } else if (const auto* dgrad = std::get_if<plan::ConvDgrad>(&plain)) {
    own.epilogue = kernels::epilogue_of(
        kernels::DgradEpilogue{context.view(dgrad->addend), context.view(dgrad->relu_mask),
                               arguments_of(dgrad->gradient_sums, context)});
  }
  return own;
}

}  // namespace

LaunchContext shapes_only(const Request& request) { return {request.stream_context}; }

std::optional<kernels::FusedConv1x1> conv1x1_of(const plan::Action& action,
                                                const LaunchContext& context) {
  if (const auto* alone = std::get_if<FusedConv1x1>(&action)) return arguments_of(*alone, context);
  if (const auto parts = parts_as<FusedConv1x1, FusedConv1x1>(action)) {
    return with_next(std::get<0>(*parts), std::get<1>(*parts), context);
  }
  if (const auto parts = parts_as<FusedConv1x1, ConvWgrad>(action)) {
    return with_wgrad(std::get<0>(*parts), std::get<1>(*parts), context);
  }
  return {};
}

std::optional<kernels::Conv1x1Backward> conv1x1_backward_of(const plan::Action& action,
                                                            const LaunchContext& context) {
  using Backward = std::optional<kernels::Conv1x1Backward>;
  const auto made_of = [&](NormalizeGradient norm, const ConvWgrad& wgrad, FusedConv1x1 dgrad,
                           const auto&... second) -> Backward {
    // dy has no memory. g has its shape.
    norm.first.dx = {};
    dgrad.x = norm.g;
    std::optional<kernels::FusedConv1x1> gemms = arguments_of(dgrad, context);
    ((gemms = with_wgrad(dgrad, second, context)), ...);
    if (!gemms) return {};
    return {{arguments_of(norm, context), context.view(wgrad.x), context.view(wgrad.dw), *gemms}};
  };
  if (const auto parts = parts_as<NormalizeGradient, ConvWgrad, FusedConv1x1>(action)) {
    return std::apply(made_of, *parts);
  }
  if (const auto parts = parts_as<NormalizeGradient, ConvWgrad, FusedConv1x1, ConvWgrad>(action)) {
    return std::apply(made_of, *parts);
  }
  return {};
}

std::optional<GradientConv1x1> gradient_conv1x1_of(const plan::Action& action,
                                                   const LaunchContext& context) {
  const auto parts = parts_as<NormalizeGradient, FusedConv1x1>(action);
  if (!parts) return {};
  return {{arguments_of(std::get<0>(*parts), context), arguments_of(std::get<1>(*parts), context)}};
}

std::optional<PooledWgrad> pooled_wgrad_of(const plan::Action& action,
                                           const LaunchContext& context) {
  const auto parts = parts_as<plan::MaxPoolGradient, ConvWgrad>(action);
  if (!parts) return {};
  const auto& wgrad = std::get<ConvWgrad const&>(*parts);
  plan::MaxPoolGradient pool = std::get<0>(*parts);
  pool.dx = pool.norm.dx = {};  // it has no memory
  return {{{window_of(wgrad.window), context.view(wgrad.x), context.view(wgrad.dw),
            context.view(pool.norm.x)},
           arguments_of(pool, context)}};
}

std::optional<OwnConvolution> convolution_of(const plan::Action& action,
                                             const LaunchContext& context) {
  if (Convolution::is(action)) return own_convolution(action, context);
  const std::vector<plan::Action> parts = parts_of(action);
  if (parts.size() != 2 || !Convolution::is(parts.back())) return {};
  const plan::Action& prologue = parts.front();
  OwnConvolution own = own_convolution(parts.back(), context);
  if (const auto* sums = std::get_if<plan::ChannelSums>(&prologue)) {
    own.prologue.norm =
        arguments_of(plan::Normalize{.first = {sums->x}, .sums = sums->sums}, context);
  } else if (const auto* forward = std::get_if<plan::Normalize>(&prologue)) {
    // Only a Gram matrix's kernel takes the sums of y.
    if (forward->sums && std::holds_alternative<ConvForward>(parts.back())) return {};
    own.prologue.norm = arguments_of(*forward, context);
  } else if (const auto* gradient = std::get_if<NormalizeGradient>(&prologue)) {
    own.prologue.gradient = arguments_of(*gradient, context);
  } else {
    return {};
  }
  return own;
}

std::optional<OwnConvolution> activated_convolution_of(const plan::Action& action,
                                                       const LaunchContext& context) {
  const auto parts = parts_as<ConvForward, plan::Normalize>(action);
  if (!parts) return {};
  const auto& [conv, relu] = *parts;
  OwnConvolution own =
      own_convolution(ConvForward{conv.window, conv.x, conv.weights, relu.y}, context);
  own.epilogue.offset = context.at<float>(relu.first.shift);
  own.epilogue.relu = true;
  own.epilogue.mask = context.view(relu.mask);
  return own;
}

std::optional<LinearGemm> linear_gemm_of(const plan::Action& action, const LaunchContext& context) {
  using Result = Convolution::Result;
  const auto* gemm = std::get_if<plan::Gemm>(&action);
  if (gemm == nullptr || !gemm->b.dense() || !gemm->y.dense()) return {};
  plan::Gemm bare{gemm->form, gemm->a, gemm->b, gemm->y, gemm->bias};
  if (gemm->form == plan::Gemm::Form::forward) bare.addend = gemm->addend;
  if (operands_of(action).size() != operands_of(bare).size()) return {};
  const kernels::View a = context.view(gemm->a);
  const kernels::View b = context.view(gemm->b);
  const kernels::View y = context.view(gemm->y);
  const kernels::Window window = window_of(plan::Window{});
  if (gemm->form == plan::Gemm::Form::wgrad) return {{Result::weights, {window, b, y, a}}};
  if (y.type != a.type) return {};
  if (gemm->form == plan::Gemm::Form::dgrad) return {{Result::x, {window, y, b, a}}};
  return {{Result::y,
           {window, a, b, y},
           {.bias = context.view(gemm->bias), .addend = context.view(gemm->addend)}}};
}

void sum_into(const kernels::View& dw, const LaunchContext& context,
              const std::function<void(const kernels::View&)>& add) {
  kernels::View sums = dw;
  sums.type = kernels::Type::f32;
  if (dw.type != sums.type) sums.data = context.workspace;
  kernels::fill(sums, 0, context.queue());
  add(sums);
  if (dw.type != sums.type) kernels::convert(sums, dw, 1, context.queue());
}

void sum_wgrad(const kernels::ConvOperands& operands, const LaunchContext& context,
               const std::function<void(const kernels::ConvOperands&)>& add) {
  sum_into(operands.weights, context, [&](const kernels::View& sums) {
    add({operands.window, operands.x, sums, operands.y});
  });
}

void zero_second_wgrad(const kernels::FusedConv1x1& arguments, const LaunchContext& context) {
  if (arguments.wgrad == nullptr) return;
  const int channels = arguments.wgrad_x.c;
  kernels::fill(
      {arguments.wgrad, kernels::Type::f32, true, arguments.y.c, channels, 1, 1, channels}, 0,
      context.queue());
}

void sum_wgrads(const kernels::Conv1x1Backward& arguments, const LaunchContext& context,
                const std::function<void(const kernels::Conv1x1Backward&)>& add) {
  zero_second_wgrad(arguments.dgrad, context);
  sum_into(arguments.dw, context, [&](const kernels::View& sums) {
    add({arguments.norm, arguments.x, sums, arguments.dgrad});
  });
}

plan::Engine tensor_core_engine(std::string name, const kernels::View& summed_dw) {
  plan::Engine engine{.name = std::move(name), .tensor_cores = true, .reversible = true};
  if (summed_dw && summed_dw.type != kernels::Type::f32) {
    engine.workspace_bytes = summed_dw.elements() * sizeof(float);
    engine.extra_bytes = 2.0 * static_cast<double>(engine.workspace_bytes);
  }
  return engine;
}

}  // namespace scalebench::device::cuda
