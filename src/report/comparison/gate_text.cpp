#include "report/comparison/gate_text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

namespace scalebench::report {
namespace {

using analysis::Ruling;
using analysis::Standing;

constexpr std::size_t kSubjectsNamed = 3;

}  // namespace

// jobs/nightly.sbatch looks for the words "in doubt".
std::vector<std::string> gate_summary(const analysis::Gate& gate) {
  const std::size_t doubts = gate.count(Standing::in_doubt);
  std::vector sentences{
      fmt::format("{} passed, {} failed, {} not judged.{}", gate.count(Standing::passed) + doubts,
                  gate.count(Standing::failed), gate.count(Standing::not_judged),
                  doubts == 0 ? "" : fmt::format(" {} passed in doubt, under the ratio.", doubts))};
  std::map<std::string, std::vector<std::string>> by_reason;
  for (const Ruling& ruling : gate.rulings) {
    if (ruling.standing == Standing::not_judged) by_reason[ruling.reason].push_back(ruling.subject);
  }
  for (auto& [reason, subjects] : by_reason) {
    // No host may go unnamed.
    const auto others = std::ranges::stable_partition(
        subjects, [](const std::string& subject) { return subject.starts_with("host "); });
    const std::size_t left_out = others.size() - std::min(others.size(), kSubjectsNamed);
    subjects.resize(subjects.size() - left_out);
    sentences.push_back(fmt::format("Not judged, because {}: {}{}.", reason,
                                    fmt::join(subjects, "; "),
                                    left_out == 0 ? "" : fmt::format("; and {} more", left_out)));
  }
  return sentences;
}

std::vector<std::string> gate_complaints(const analysis::Gate& gate) {
  std::vector<std::string> sentences;
  const auto add = [&](Standing standing) {
    for (const Ruling& ruling : gate.rulings) {
      if (ruling.standing == standing) sentences.push_back(ruling.subject + " " + ruling.reason);
    }
  };
  add(Standing::in_doubt);
  if (sentences.size() > kSubjectsNamed + 1) {
    const std::size_t others = sentences.size() - kSubjectsNamed;
    sentences.resize(kSubjectsNamed);
    sentences.push_back(fmt::format("{} more pass for the same reason", others));
  }
  add(Standing::failed);
  return sentences;
}

}  // namespace scalebench::report
