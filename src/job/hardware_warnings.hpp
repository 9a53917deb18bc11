#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "device/sensors.hpp"
#include "results/records.hpp"
#include "rules/load.hpp"

// The failures of the rules, as the warnings of `run` and `probe`.
namespace scalebench::measure {

// What the driver had recorded before any work.
std::vector<results::Warning> health_warnings(const results::RankRecord& gpu,
                                              const rules::Sensed& sensed,
                                              const device::Board& board);

// Throttling and a slow PCIe link.
std::vector<results::Warning> load_warnings(const results::RankRecord& gpu, const rules::Load& load,
                                            const device::Board& board);

// `transports` is as in a ProbeCase.
std::optional<results::Warning> transport_warning(std::string_view transports, int nodes,
                                                  const std::vector<device::NetworkPort>& ports);

}  // namespace scalebench::measure
