#pragma once

#include <array>

// The part of NVML's binary interface that the sensors use. With it, a build needs no header that
// is as new as the driver. A test of the CUDA build compares each entry with nvml.h.
namespace scalebench::device::nvml {

using Gpu = struct Opaque*;

enum Result : int { kSuccess = 0, kNotSupported = 3, kNoPermission = 4, kLost = 15 };

inline constexpr unsigned kSmClock = 1, kMemoryClock = 2;
inline constexpr unsigned kGpuTemperature = 0, kSlowdownThreshold = 1;
inline constexpr unsigned kUncorrected = 1, kVolatile = 0, kAggregate = 1;
inline constexpr unsigned kPeerRead = 0, kPeerNvlink = 2, kPeerOk = 0, kPeerUnknown = 6;
inline constexpr unsigned kPassthrough = 1, kVirtualGpu = 2;
inline constexpr unsigned kMostLinks = 36, kEndsInSwitch = 2;
inline constexpr unsigned kReplayCounter = 0, kRecoveryCounter = 1;
inline constexpr unsigned kLongestText = 96;

// The reasons for a low clock.
inline constexpr unsigned long long kPowerCap = 0x4;
inline constexpr unsigned long long kHeat = 0x20 | 0x40;
inline constexpr unsigned long long kBrake = 0x8 | 0x80;

enum Field : unsigned {
  kCommonLinkSpeed = 90,
  kLinkReplays = 161,
  kLinkRecoveries = 162,
  kLinkSpeed = 164,
  kInstantPower = 186,
  kLinkRecoveryEvents = 215,
  kRecoveryAction = 230,
};

struct FieldValue {
  enum Type : unsigned { kUnsigned = 1, kInt = 5 };

  unsigned field = 0;
  unsigned scope = 0;
  long long timestamp = 0;
  long long latency = 0;
  Type type = kUnsigned;
  Result result = kNotSupported;
  union {
    unsigned long long wide;
    unsigned narrow;
  } value{};
};

struct PciInfo {
  std::array<char, 16> short_text;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> text;
};

struct Process {
  unsigned id;
  unsigned long long memory_bytes;
  unsigned gpu_instance, compute_instance;
};

struct SramErrors {
  unsigned version = sizeof(SramErrors) | 1U << 24U;
  std::array<unsigned long long, 11> counts{};
  unsigned threshold_exceeded = 0;
};

}  // namespace scalebench::device::nvml
