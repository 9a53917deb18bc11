// The sensors declare NVML's interface themselves. This file compiles only if nvml.h agrees.

#include "device/driver/nvml_types.hpp"

#include <cuda_runtime_api.h>
#include <nvml.h>

#include <cstddef>

#include "device/cuda/cuda_device.hpp"

namespace scalebench::device::nvml {
namespace {

constexpr bool same(unsigned long long ours, unsigned long long theirs) { return ours == theirs; }

static_assert(same(kSuccess, NVML_SUCCESS) && same(kNotSupported, NVML_ERROR_NOT_SUPPORTED) &&
              same(kNoPermission, NVML_ERROR_NO_PERMISSION) && same(kLost, NVML_ERROR_GPU_IS_LOST));
static_assert(same(kSmClock, NVML_CLOCK_SM) && same(kMemoryClock, NVML_CLOCK_MEM));
static_assert(same(kGpuTemperature, NVML_TEMPERATURE_GPU) &&
              same(kSlowdownThreshold, NVML_TEMPERATURE_THRESHOLD_SLOWDOWN));
static_assert(same(kUncorrected, NVML_MEMORY_ERROR_TYPE_UNCORRECTED) &&
              same(kVolatile, NVML_VOLATILE_ECC) && same(kAggregate, NVML_AGGREGATE_ECC));
static_assert(same(kPeerRead, NVML_P2P_CAPS_INDEX_READ) &&
              same(kPeerNvlink, NVML_P2P_CAPS_INDEX_NVLINK) && same(kPeerOk, NVML_P2P_STATUS_OK) &&
              same(kPeerUnknown, NVML_P2P_STATUS_UNKNOWN));
static_assert(same(kPassthrough, NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH) &&
              same(kVirtualGpu, NVML_GPU_VIRTUALIZATION_MODE_VGPU));
static_assert(kMostLinks >= NVML_NVLINK_MAX_LINKS &&
              same(kEndsInSwitch, NVML_NVLINK_DEVICE_TYPE_SWITCH));
static_assert(same(kReplayCounter, NVML_NVLINK_ERROR_DL_REPLAY) &&
              same(kRecoveryCounter, NVML_NVLINK_ERROR_DL_RECOVERY));
static_assert(kLongestText >= NVML_DEVICE_NAME_V2_BUFFER_SIZE);
static_assert(kLongestText >= NVML_DEVICE_UUID_V2_BUFFER_SIZE);
static_assert(same(kPowerCap, nvmlClocksThrottleReasonSwPowerCap) &&
              same(kHeat, nvmlClocksThrottleReasonSwThermalSlowdown |
                              nvmlClocksThrottleReasonHwThermalSlowdown) &&
              same(kBrake, nvmlClocksThrottleReasonHwSlowdown |
                               nvmlClocksThrottleReasonHwPowerBrakeSlowdown));

static_assert(same(kCommonLinkSpeed, NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON) &&
              same(kLinkReplays, NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY) &&
              same(kLinkRecoveries, NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY) &&
              same(kLinkSpeed, NVML_FI_DEV_NVLINK_GET_SPEED));
static_assert(same(FieldValue::kUnsigned, NVML_VALUE_TYPE_UNSIGNED_INT) &&
              sizeof(FieldValue) == sizeof(nvmlFieldValue_t) &&
              offsetof(FieldValue, type) == offsetof(nvmlFieldValue_t, valueType) &&
              offsetof(FieldValue, result) == offsetof(nvmlFieldValue_t, nvmlReturn) &&
              offsetof(FieldValue, value) == offsetof(nvmlFieldValue_t, value));
static_assert(sizeof(PciInfo) == sizeof(nvmlPciInfo_t) &&
              offsetof(PciInfo, domain) == offsetof(nvmlPciInfo_t, domain) &&
              offsetof(PciInfo, device) == offsetof(nvmlPciInfo_t, device));
static_assert(sizeof(Process) == sizeof(nvmlProcessInfo_v2_t));

#ifdef NVML_FI_DEV_GET_GPU_RECOVERY_ACTION  // older headers lack these
static_assert(same(kInstantPower, NVML_FI_DEV_POWER_INSTANT) &&
              same(kLinkRecoveryEvents, NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS) &&
              same(kRecoveryAction, NVML_FI_DEV_GET_GPU_RECOVERY_ACTION) &&
              same(FieldValue::kInt, NVML_VALUE_TYPE_SIGNED_INT));
static_assert(SramErrors{}.version == nvmlEccSramErrorStatus_v1 &&
              offsetof(SramErrors, threshold_exceeded) ==
                  offsetof(nvmlEccSramErrorStatus_v1_t, bThresholdExceeded));
static_assert(sizeof(nvmlC2cModeInfo_v1_t) == sizeof(unsigned));
#endif

static_assert(is_fault_of_node(cudaErrorSystemNotReady) &&
              !is_fault_of_node(cudaErrorStubLibrary) &&
              !is_fault_of_node(cudaErrorInsufficientDriver) &&
              !is_fault_of_node(cudaErrorNoDevice) && !is_fault_of_node(cudaErrorInvalidDevice));

}  // namespace
}  // namespace scalebench::device::nvml
