// A race may not show in any one step, so this looks for it in the Plan itself.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <string>
#include <vector>

#include "plan/ir/operands.hpp"
#include "plan/schedule/clock.hpp"
#include "verify/verification.hpp"

namespace scalebench::measure {
namespace {

using plan::Operand;

// Bytes [first, end) of the arena.
struct Range {
  std::size_t first, end;

  [[nodiscard]] bool meets(const Range& other) const {
    return first < other.end && other.first < end;
  }
};

Range range_of(const plan::Buffer& buffer) { return {buffer.offset, buffer.offset + buffer.bytes}; }

Range range_of(const plan::Plan& plan, const plan::Tensor& tensor) {
  const std::size_t first = plan.buffers[tensor.buffer].offset + tensor.offset;
  return {first, first + tensor.stored_bytes()};
}

bool conflict(const plan::Plan& plan, const Operand& a, const Operand& b) {
  if (a.access == plan::Access::read && b.access == plan::Access::read) return false;
  if (a.tensor.buffer == b.tensor.buffer) return overlap(a.tensor, b.tensor);
  return range_of(plan, a.tensor).meets(range_of(plan, b.tensor));
}

std::string name_of(const plan::Plan& plan, int index) {
  const plan::Operation& operation = plan.operations[index];
  return fmt::format("operation {} of {} ({}, on stream {})", index, operation.layer,
                     kind_of(operation.action), operation.stream);
}

void find_races(const plan::Plan& plan, const std::vector<std::vector<Operand>>& operands,
                Findings& findings) {
  std::array<plan::Clock, plan::kStreams> streams;
  std::vector<plan::Clock> finished;
  for (int later = 0; later < std::ssize(plan.operations); ++later) {
    const plan::Operation& operation = plan.operations[later];
    plan::Clock& clock = streams.at(operation.stream);
    for (const int other : operation.waits_for) clock.advance_to(finished.at(other));
    for (int earlier = 0; earlier < later; ++earlier) {
      if (earlier <= clock.latest.at(plan.operations[earlier].stream)) continue;
      for (const Operand& a : operands[earlier]) {
        for (const Operand& b : operands[later]) {
          if (!conflict(plan, a, b)) continue;
          findings.failures.push_back(
              fmt::format("{} does not wait for {}, but its {} shares "
                          "memory with that operation's {}",
                          name_of(plan, later), name_of(plan, earlier), b.role, a.role));
        }
      }
    }
    clock.latest.at(operation.stream) = later;
    finished.push_back(clock);
  }
}

// Whether the lender leaves these bytes alone up to operation `last`, and then overwrites them all
// before it reads any.
bool lends_rightly(const plan::Plan& plan, const std::vector<std::vector<Operand>>& operands,
                   plan::BufferId lender, const Range& bytes, int last) {
  if (!plan.buffers[lender].lends) return false;
  std::vector<Range> written;
  for (int i = 0; i < std::ssize(operands); ++i) {
    for (const Operand& operand : operands[i]) {
      if (operand.tensor.buffer != lender) continue;
      const Range own = range_of(plan, operand.tensor);
      if (!own.meets(bytes)) continue;
      if (i <= last) return false;
      if (operand.access == plan::Access::write) {
        written.push_back(own);
        continue;
      }
      std::ranges::sort(written, {}, &Range::first);
      std::size_t clean = std::max(own.first, bytes.first);
      for (const Range& range : written) {
        if (range.first <= clean) clean = std::max(clean, range.end);
      }
      if (clean < std::min(own.end, bytes.end)) return false;
    }
  }
  return true;
}

void find_early_reuse(const plan::Plan& plan, const std::vector<std::vector<Operand>>& operands,
                      Findings& findings) {
  struct Life {
    int first = -1;
    int last = -1;
  };
  const auto count = static_cast<int>(plan.operations.size());
  std::vector<Life> lives(plan.buffers.size());
  for (int i = 0; i < count; ++i) {
    for (const Operand& operand : operands[i]) {
      Life& life = lives[operand.tensor.buffer];
      life = {life.first < 0 ? i : life.first, i};
      if (plan.buffers[operand.tensor.buffer].persistent) life = {0, count};
    }
  }
  const auto borrows = [&](plan::BufferId scratch, plan::BufferId lender) {
    return lends_rightly(plan, operands, lender, range_of(plan.buffers[scratch]),
                         lives[scratch].last);
  };
  for (plan::BufferId a = 0; a < std::ssize(lives); ++a) {
    for (plan::BufferId b = 0; b < a && lives[a].first >= 0; ++b) {
      if (lives[a].last < lives[b].first || lives[b].last < lives[a].first) continue;
      if (!range_of(plan.buffers[a]).meets(range_of(plan.buffers[b]))) continue;
      if (borrows(a, b) || borrows(b, a)) continue;
      findings.failures.push_back(
          fmt::format("tensors of {} and of {} share memory while both are in use",
                      plan.buffers[b].name, plan.buffers[a].name));
    }
  }
}

}  // namespace

Findings check_streams(const plan::Plan& plan) {
  std::vector<std::vector<Operand>> operands;
  for (const plan::Operation& operation : plan.operations) {
    operands.push_back(operands_with_workspace(operation));
  }
  Findings findings{.compared = static_cast<int>(operands.size())};
  find_races(plan, operands, findings);
  find_early_reuse(plan, operands, findings);
  if (!findings.failures.empty()) findings.exceeded_by(INFINITY);
  return findings;
}

}  // namespace scalebench::measure
