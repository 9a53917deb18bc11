#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "device/sensors.hpp"

namespace scalebench::device {

// On the clock of the kernel's log.
double seconds_since_boot();

// The Xids of one GPU from that time on, in a file like /dev/kmsg. Nothing if it cannot be read.
// NVML cannot tell of past Xids.
std::optional<Xids> logged_xids(const std::filesystem::path& log, const std::string& pci_address,
                                double from_seconds);

}  // namespace scalebench::device
