#include "sweep/liveness.hpp"

#include <fmt/format.h>

#include <variant>

#include "device/training.hpp"
#include "plan/ir/operands.hpp"

namespace scalebench::measure {
namespace {

// About half of a healthy ReLU's outputs are not zero. A healthy gradient can be sparser: on a
// small image, most of a window lies in the padding.
constexpr double kLeastActivations = 0.01;
constexpr double kLeastGradients = 0.001;

plan::Tensor input_of_product(const plan::Operation& operation) {
  if (operation.flops == 0) return {};
  for (const plan::Action& part : parts_of(operation.action)) {
    if (const auto* a = std::get_if<plan::ConvForward>(&part)) return a->x;
    if (const auto* a = std::get_if<plan::FusedConv1x1>(&part)) return a->x;
    if (const auto* a = std::get_if<plan::Gemm>(&part)) return a->a;
  }
  return {};
}

// Activations share memory, so each is read while the forward pass is there. A prologue writes its
// convolution's input, so that is just after the operation.
std::string dead_activations(device::Executable& step, const device::Progress& progress) {
  const std::vector<plan::Operation>& operations = step.plan().operations;
  for (std::size_t i = 0; !is_loss(operations[i].action); ++i) {
    step.run_operation(i);
    const plan::Tensor x = input_of_product(operations[i]);
    if (x && device::nonzero_share(step, x) < kLeastActivations) {
      return fmt::format("over {:g}% of the activations were zero at {}",
                         100 - 100 * kLeastActivations, operations[i].layer);
    }
    progress();
  }
  return {};
}

std::string dead_gradients(device::Executable& step) {
  for (const plan::Parameter& parameter : step.plan().parameters) {
    // A CNN's dense layers can have sparse gradients, and so can a table of positions.
    const bool dense = parameter.dimensions.size() == 4 || parameter.of_linear_layer;
    if (dense && device::nonzero_share(step, parameter.gradient) < kLeastGradients) {
      return fmt::format("over {:g}% of the gradients were zero in {}", 100 - 100 * kLeastGradients,
                         parameter.name);
    }
  }
  return {};
}

}  // namespace

std::string what_has_died(device::Executable& step, const device::Progress& progress) {
  const std::string gradients = dead_gradients(step);
  const std::string activations = dead_activations(step, progress);
  return activations.empty() ? gradients : activations;
}

}  // namespace scalebench::measure
