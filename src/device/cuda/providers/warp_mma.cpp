// Our Volta and Ampere kernels, which differ only in their instructions.

#include <fmt/format.h>

#include "device/cuda/enqueue.hpp"
#include "device/cuda/providers/own_kernels.hpp"
#include "kernels/conv/warp_mma/kernels.hpp"
#include "kernels/layers/update.hpp"

namespace scalebench::device::cuda {
namespace {

using namespace kernels::warp_mma;
using Result = Convolution::Result;

[[maybe_unused]] void run(const Conv1x1Kernel& kernel, const plan::Action& action,
                          const LaunchContext& context) {
  const auto& a = std::get<plan::FusedConv1x1>(action);
  if (a.wgrad) kernels::fill(context.view(a.wgrad), 0, context.queue());
  kernel.run(arguments_of(a, context), context.queue());
}

[[maybe_unused]] void run(const EpilogueKernel& kernel, const plan::Action& action,
                          const LaunchContext& context) {
  kernel.run(operands_of(Convolution(action), context), epilogue_of(action, context),
             context.queue());
}

[[maybe_unused]] void run(const WgradKernel& kernel, const plan::Action& action,
                          const LaunchContext& context) {
  const Convolution c(action);
  kernels::ConvOperands operands = operands_of(c, context);
  sum_into(c.weights, context, [&](const kernels::View& sums) {
    operands.weights = sums;
    kernel.run(operands, context.queue());
  });
}

[[maybe_unused]] kernels::ConvOperands stem_of(const plan::PooledWgrad& a, const kernels::View& dw,
                                               const LaunchContext& context) {
  return {window_of(a.window), context.view(a.x), dw, context.view(a.pool.norm.x)};
}

[[maybe_unused]] void run(const PooledWgradKernel& kernel, const plan::Action& action,
                          const LaunchContext& context) {
  const auto& a = std::get<plan::PooledWgrad>(action);
  sum_into(a.dw, context, [&](const kernels::View& sums) {
    kernel.run(stem_of(a, sums, context), arguments_of(a.pool, context), context.queue());
  });
}

template <class Generation>
std::vector<Method> methods_of(const Request& request, const char* instruction) {
  using enum plan::Precision;
  const plan::Precision precision = request.workload.precision;
  if (precision != fp16 && precision != bf16 && precision != tf32) return {};
  const LaunchContext shapes = shapes_only(request);
  std::vector<Method> methods;
  const auto add = [&](const auto& kernels, const plan::Tensor& dw = {}) {
    for (const auto& kernel : kernels) {
      const std::string name = fmt::format("{} {} {}x{}", instruction, kernel.family,
                                           kernel.tile_rows, kernel.tile_columns);
      methods.push_back({tensor_core_engine(name, dw),
                         [kernel](const plan::Action& action, const LaunchContext& context) {
                           run(kernel, action, context);
                         }});
    }
  };
  if (const auto* fused = std::get_if<plan::FusedConv1x1>(&request.action)) {
    add(conv1x1_kernels<Generation>(arguments_of(*fused, shapes)));
  }
  if (const auto* pooled = std::get_if<plan::PooledWgrad>(&request.action)) {
    add(pooled_wgrad_kernels<Generation>(stem_of(*pooled, shapes.view(pooled->dw), shapes),
                                         arguments_of(pooled->pool, shapes)),
        pooled->dw);
  }
  if (!Convolution::is(request.action)) return methods;
  const Convolution c(request.action);
  if (c.is_dense_layer()) return {};
  const kernels::ConvOperands operands = operands_of(c, shapes);
  if (c.result == Result::y) add(halo_forward_kernels<Generation>(operands));
  if (c.result == Result::x) add(halo_dgrad_kernels<Generation>(operands));
  if (c.result == Result::weights) {
    add(halo_wgrad_kernels<Generation>(operands), c.weights);
    add(wgrad_gemm_kernels<Generation>(operands), c.weights);
  }
  return methods;
}

}  // namespace

#ifdef SCALEBENCH_SM70
std::vector<Method> volta_methods(const Request& request) {
  return methods_of<Volta>(request, "wmma");
}
#endif

#ifdef SCALEBENCH_SM80
std::vector<Method> ampere_methods(const Request& request) {
  return methods_of<Ampere>(request, "mma");
}

// In 16 bits, Hopper's own kernels always beat these, so timing them would only take time.
std::vector<Method> ampere_tf32_methods(const Request& request) {
  if (request.workload.precision != plan::Precision::tf32) return {};
  return ampere_methods(request);
}
#endif

}  // namespace scalebench::device::cuda
