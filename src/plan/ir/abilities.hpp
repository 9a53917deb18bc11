#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plan/ir/operations.hpp"

namespace scalebench::plan {

// The families of our convolution kernels, oldest first. A card runs its own generation and every
// older one.
enum class Generation : std::uint8_t { none, pascal, volta, ampere, hopper };

// What the user asks for. `fastest` is the card's own generation. `portable` is plain cuDNN
// convolutions, with only those layer kernels of ours that Pascal can run.
enum class Kernels : std::uint8_t { fastest, portable, pascal, volta, ampere, hopper };

std::string_view name_of(Generation generation);
std::optional<Generation> parse_generation(std::string_view name);

std::string_view name_of(Kernels kernels);
std::optional<Kernels> parse_kernels(std::string_view name);
std::vector<std::string> kernels_names();

// A card's own generation. Give 61 for sm_61, and 0 for the CPU, which has none.
Generation generation_of_card(int compute_capability);

// The generation that `kernels` means on such a card. It may be newer than the card can run.
Generation generation_for(Kernels kernels, Generation card);

// What a device can do beyond the plain operations, for one workload.
struct Abilities {
  bool tensor_cores = false;
  Generation generation = Generation::none;

  // Whether the device runs this action as one fused kernel. The planner asks about ConvForward
  // with a bias or sums, ConvDgrad with a ReLU mask, FusedConv1x1, Fused, Gemm with an
  // epilogue, AttentionGradient with sums, ClassifierLoss, and the fold's Transpose, FoldNorm and
  // FoldNormGradient. It asks often, so the answer must be cheap. Only shapes, types,
  // layouts and the presence of operands count: the buffers may be placeholders.
  std::function<bool(const Action&)> can_run = [](const Action& /*action*/) { return false; };
};

}  // namespace scalebench::plan
