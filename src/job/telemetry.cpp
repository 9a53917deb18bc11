#include "job/telemetry.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "device/driver/kernel_log.hpp"
#include "results/statistics.hpp"
#include "rules/limits.hpp"

namespace scalebench::measure {
namespace {

using device::Reading;
using Readings = std::vector<TimedReading>;

constexpr std::chrono::milliseconds kReadingPeriod{200};

// The energy counter moves in jumps of up to 0.1 s, which would swamp a shorter span.
constexpr double kShortestEnergySpan = 4;

template <typename T>
std::vector<T> reported(const Readings& readings, std::optional<T> Reading::* member) {
  std::vector<T> values;
  for (const TimedReading& timed : readings) {
    if (const std::optional<T>& value = timed.reading.*member) values.push_back(*value);
  }
  return values;
}

template <typename T>
std::optional<T> highest(const Readings& readings, std::optional<T> Reading::* member) {
  const std::vector<T> values = reported(readings, member);
  return values.empty() ? std::nullopt : std::optional(std::ranges::max(values));
}

double mean_of(const Readings& readings, std::optional<double> Reading::* member) {
  return results::mean(reported(readings, member));
}

// Of the readings that report throttle reasons.
template <typename Test>
double share_with(const Readings& readings, Test test) {
  std::vector<double> hits;
  for (const auto& reasons : reported(readings, &Reading::throttle_reasons)) {
    hits.push_back(test(reasons) ? 1 : 0);
  }
  return results::mean(hits);
}

double mean_power(const Readings& readings) {
  const auto& [start, first] = readings.front();
  const auto& [end, last] = readings.back();
  if (end - start >= kShortestEnergySpan && first.energy_j && last.energy_j > first.energy_j) {
    return (*last.energy_j - *first.energy_j) / (end - start);
  }
  return mean_of(readings, &Reading::power_w);
}

}  // namespace

Telemetry::Telemetry(device::Sensors& sensors) : thread_([this, &sensors] { sample(sensors); }) {}

const Readings& Telemetry::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
  return readings_;
}

void Telemetry::sample(device::Sensors& sensors) {
  const auto start = std::chrono::steady_clock::now();
  for (bool stopped = false; !stopped;) {
    const std::chrono::duration<double> since = std::chrono::steady_clock::now() - start;
    readings_.push_back({since.count(), sensors.read()});
    std::unique_lock lock(mutex_);
    stopped = wake_.wait_for(lock, kReadingPeriod, [this] { return stopping_; });
  }
}

void summarize(const Readings& readings, double timed_seconds, results::GpuRecord& record) {
  record.sm_clock_mhz = mean_of(readings, &Reading::sm_clock_mhz);
  record.max_sm_clock_mhz = mean_of(readings, &Reading::max_sm_clock_mhz);
  record.memory_clock_mhz = mean_of(readings, &Reading::memory_clock_mhz);
  record.power_w = mean_power(readings);
  record.power_limit_w = mean_of(readings, &Reading::power_limit_w);
  record.energy_j = record.power_w * timed_seconds;
  record.temperature_c = highest(readings, &Reading::temperature_c).value_or(results::kNoFigure);
  record.throttled_share = share_with(readings, [](auto& reasons) { return !reasons.empty(); });
  std::set<std::string> reasons;
  for (auto& some : reported(readings, &Reading::throttle_reasons)) reasons.merge(some);
  record.throttle_reasons = fmt::format("{}", fmt::join(reasons, ","));
  record.pcie_generation = highest(readings, &Reading::pcie_generation);
  record.max_pcie_generation = highest(readings, &Reading::max_pcie_generation);
  record.pcie_width = highest(readings, &Reading::pcie_width);
  record.max_pcie_width = highest(readings, &Reading::max_pcie_width);
}

rules::Load load_of(const Readings& readings) {
  const auto share_of = [&](const char* reason) {
    return share_with(readings, [&](auto& all) { return all.contains(reason); });
  };
  Readings throttled = readings;
  std::erase_if(throttled, [](const TimedReading& timed) {
    return !timed.reading.throttle_reasons || timed.reading.throttle_reasons->empty();
  });
  results::GpuRecord gpu;
  summarize(readings, 0, gpu);
  return {.hot_share = share_of("thermal"),
          .braked_share = share_of("hardware"),
          .capped_share = share_of("power_cap"),
          .temperature_c = gpu.temperature_c,
          .clock_mhz = mean_of(throttled.empty() ? readings : throttled, &Reading::sm_clock_mhz),
          .max_clock_mhz = gpu.max_sm_clock_mhz,
          .power_w = gpu.power_w,
          .highest_power_w = std::max(highest(readings, &Reading::power_w),
                                      highest(readings, &Reading::instant_power_w))
                                 .value_or(results::kNoFigure),
          .power_limit_w = gpu.power_limit_w,
          .default_power_limit_w = mean_of(readings, &Reading::default_power_limit_w),
          .pcie_generation = gpu.pcie_generation,
          .max_pcie_generation = gpu.max_pcie_generation,
          .pcie_width = gpu.pcie_width,
          .max_pcie_width = gpu.max_pcie_width};
}

rules::Sensed sense(device::Sensors& sensors, double seconds) {
  return {sensors.condition(), sensors.health(), sensors.xids(rules::kLimits.xid_seconds + seconds),
          device::seconds_since_boot()};
}

}  // namespace scalebench::measure
