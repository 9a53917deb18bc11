#include <algorithm>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "plan/ir/operands.hpp"

namespace scalebench::plan {

std::vector<Action> parts_of(const Action& action) {
  const auto* fused = std::get_if<Fused>(&action);
  if (fused == nullptr) return {action};
  std::vector<Action> parts;
  for (const auto& part : fused->parts) {
    std::visit([&](const auto& plain) { parts.emplace_back(plain); }, part);
  }
  return parts;
}

Fused fused_from(std::string_view kind, const std::vector<Action>& actions,
                 std::vector<Tensor> unstored) {
  Fused all{kind, {}, std::move(unstored)};
  const auto append = [&]<class A>(const A& action) {
    if constexpr (std::is_same_v<A, Fused>) {
      all.parts.insert(all.parts.end(), action.parts.begin(), action.parts.end());
      all.unstored.insert(all.unstored.end(), action.unstored.begin(), action.unstored.end());
    } else {
      all.parts.emplace_back(action);
    }
  };
  for (const Action& action : actions) std::visit(append, action);
  return all;
}

Action part_writing(const Action& action, const Tensor& output) {
  if (!std::holds_alternative<Fused>(action)) return action;
  for (const Action& part : parts_of(action)) {
    if (std::ranges::any_of(operands_of(part), [&](const Operand& operand) {
          return operand.access != Access::read && overlap(operand.tensor, output);
        })) {
      return part;
    }
  }
  throw std::logic_error("no part of the fused action writes this tensor");
}

}  // namespace scalebench::plan
