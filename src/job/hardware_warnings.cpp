#include "job/hardware_warnings.hpp"

#include <fmt/format.h>

#include <initializer_list>
#include <utility>

#include "device/driver/network_ports.hpp"
#include "rules/network.hpp"

namespace scalebench::measure {
namespace {

results::Warning warning_about(const results::RankRecord& gpu, const char* kind,
                               const rules::Verdict& verdict) {
  std::string text = fmt::format("{} on {}: {}", gpu.uuid, gpu.host, verdict.message);
  rules::add_sentence(text, verdict.advice);
  return {kind, text, gpu.uuid, verdict.status == rules::Status::fail};
}

std::vector<results::Warning> failures_among(
    const results::RankRecord& gpu,
    std::initializer_list<std::pair<const char*, rules::Verdict>> verdicts) {
  std::vector<results::Warning> warnings;
  for (const auto& [kind, verdict] : verdicts) {
    if (verdict.status == rules::Status::fail)
      warnings.push_back(warning_about(gpu, kind, verdict));
  }
  return warnings;
}

}  // namespace

std::vector<results::Warning> health_warnings(const results::RankRecord& gpu,
                                              const rules::Sensed& sensed,
                                              const device::Board& board) {
  return failures_among(gpu, {{"xid", rules::judge_xids(sensed)},
                              {"ecc_errors", rules::judge_ecc(sensed)},
                              {"ecc_errors", rules::judge_remapped_rows(sensed.health)},
                              {"slow_link", rules::judge_nvlinks(gpu.gpu, sensed.health, board)}});
}

std::vector<results::Warning> load_warnings(const results::RankRecord& gpu, const rules::Load& load,
                                            const device::Board& board) {
  const rules::Verdict clock = rules::judge_throttling(load);
  std::vector<results::Warning> warnings =
      failures_among(gpu, {{"throttling", clock},
                           {"slow_link", rules::judge_pcie_width(load, board)},
                           {"slow_link", rules::judge_pcie_generation(load, board)}});
  // A limit that was lowered a little is no fault, but it shows in the rates.
  if (clock.status == rules::Status::pass && !clock.message.empty()) {
    warnings.push_back(warning_about(gpu, "throttling", clock));
  }
  return warnings;
}

std::optional<results::Warning> transport_warning(std::string_view transports, int nodes,
                                                  const std::vector<device::NetworkPort>& ports) {
  const auto verdict =
      rules::judge_transports(transports, nodes == 1, device::has_infiniband(ports));
  if (!verdict) return std::nullopt;
  return results::Warning{
      .kind = "slow_link", .text = verdict->message + " " + verdict->advice, .hardware = true};
}

}  // namespace scalebench::measure
