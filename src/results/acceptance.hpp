#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "results/records.hpp"

// What the files of `check -o` say of each node.
namespace scalebench::results {

// Sensors alone do not show that a GPU works. A pass of this check does.
inline constexpr std::string_view kProofOfWork = "training-step";

inline constexpr std::string_view kCutShort = "The check was stopped before its end.";

bool is_check(const Results& results);

// Release 0.1.0 stored a check's failures, as alarms, but not its passes and skips.
bool has_only_failures(const Results& results);
std::vector<CheckRecord> failures_in_alarms(const Results& results);

// Such as "node7, GPU-1f3a...: ecc failed. Its memory has had ...".
std::string failure_text(const CheckRecord& row);

enum class Acceptance : std::uint8_t { failed, unchecked, accepted };

std::string_view name_of(Acceptance acceptance);

// It points into the files.
struct CheckedNode {
  std::string host;
  Acceptance verdict = Acceptance::unchecked;
  std::string why_unchecked;
  const Results* file = nullptr;  // the latest that has this node
  std::vector<const RankRecord*> gpus;
  std::vector<const CheckRecord*> checks;
};

// In the order in which the files first name them. Files of other commands are left out.
// A node is accepted if no check failed, the check ran to its end, and each GPU did real work, but
// for those that --select-gpus left out. Where files repeat a check of one slot, the latest pass or
// failure counts: a skip forgives nothing.
std::vector<CheckedNode> checked_nodes(std::span<const Results* const> files);
std::vector<CheckedNode> checked_nodes(const Results& file);

// Such as "30 of 32 nodes accepted".
std::string acceptance_text(std::span<const CheckedNode> nodes);

}  // namespace scalebench::results
