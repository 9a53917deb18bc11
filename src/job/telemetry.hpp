#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "device/sensors.hpp"
#include "results/records.hpp"
#include "rules/load.hpp"

namespace scalebench::measure {

struct TimedReading {
  double seconds = 0;
  device::Reading reading;
};

// Reads the sensors a few times a second, from a thread of its own, until it is stopped.
class Telemetry {
 public:
  explicit Telemetry(device::Sensors& sensors);
  Telemetry(const Telemetry&) = delete;
  Telemetry& operator=(const Telemetry&) = delete;
  ~Telemetry() { stop(); }

  // There is always one reading at least.
  const std::vector<TimedReading>& stop();

 private:
  void sample(device::Sensors& sensors);

  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::vector<TimedReading> readings_;
  std::thread thread_;
};

// Fills in the record's readings. Its energy is that of `timed_seconds`.
void summarize(const std::vector<TimedReading>& readings, double timed_seconds,
               results::GpuRecord& record);

rules::Load load_of(const std::vector<TimedReading>& readings);

// The Xids are those of the last `seconds` and the hour before.
rules::Sensed sense(device::Sensors& sensors, double seconds = 0);

}  // namespace scalebench::measure
