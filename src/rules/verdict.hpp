#pragma once

#include <string>
#include <string_view>

#include "results/records.hpp"

// A rule is a pure function from evidence to a Verdict. `fail` needs evidence of a fault, and what
// cannot be judged is `skip`.
namespace scalebench::rules {

using Status = results::CheckStatus;

struct Verdict {
  Status status = Status::skip;
  std::string message{};  // whole sentences, in which "it" is the GPU or the node
  double measured = results::kNoFigure;
  double expected = results::kNoFigure;
  std::string source{};  // of `expected`
  std::string unit{};    // empty for the check's usual one
  std::string advice{};  // what to do about a failure
};

inline void add_sentence(std::string& message, std::string_view sentence) {
  if (!sentence.empty()) message.append(message.empty() ? "" : " ").append(sentence);
}

inline Verdict failure(std::string message, std::string_view advice,
                       double measured = results::kNoFigure, double expected = results::kNoFigure,
                       std::string source = "") {
  return {Status::fail, std::move(message), measured, expected, std::move(source),
          "",           std::string(advice)};
}

inline constexpr std::string_view kReset =
    "Reset the GPU with nvidia-smi --gpu-reset, and replace it if the fault returns.";
inline constexpr std::string_view kReplace = "Take the GPU out of service, and have it replaced.";
inline constexpr std::string_view kClocks =
    "Check its clocks, power limit and cooling with nvidia-smi -q.";
inline constexpr std::string_view kCooling = "Check its cooling and its power supply.";
inline constexpr std::string_view kSlot =
    "Reseat the card, and check its slot, its riser and the BIOS.";
inline constexpr std::string_view kNvlink =
    "See nvidia-smi nvlink --status. Reset the GPUs, and then check the bridge or the board.";
inline constexpr std::string_view kPaths =
    "Check the paths between the GPUs with nvidia-smi topo -m.";
inline constexpr std::string_view kNetwork =
    "Check the node's network adapters, cables and switch ports.";

}  // namespace scalebench::rules
