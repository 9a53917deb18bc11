#include <dlfcn.h>
#include <fmt/format.h>
#include <nvml.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <climits>

#include "device/sensors.hpp"

namespace scalebench::device {
namespace {

// The driver's NVML. Calls go by name, so that one which an older driver lacks merely fails.
class Nvml {
 public:
  Nvml() : started_(call("nvmlInit_v2") == NVML_SUCCESS) {}
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml() {
    if (started_) call("nvmlShutdown");
  }

  // The arguments' types must be exactly the function's.
  template <typename... Arguments>
  nvmlReturn_t call(const char* name, Arguments... arguments) const {
    void* function = library_ == nullptr ? nullptr : dlsym(library_, name);
    if (function == nullptr) return NVML_ERROR_FUNCTION_NOT_FOUND;
    return reinterpret_cast<nvmlReturn_t (*)(Arguments...)>(function)(arguments...);
  }

  // What the function writes through its last argument.
  template <typename Result = unsigned, typename... Arguments>
  std::optional<Result> get(const char* name, Arguments... arguments) const {
    Result result{};
    if (call(name, arguments..., &result) != NVML_SUCCESS) return std::nullopt;
    return result;
  }

  // What the function writes into a buffer; empty if it fails.
  template <typename... Arguments>
  std::string text(const char* name, Arguments... arguments) const {
    std::array<char, NVML_DEVICE_NAME_V2_BUFFER_SIZE> letters{};
    const auto size = static_cast<unsigned>(letters.size());
    return call(name, arguments..., letters.data(), size) == NVML_SUCCESS ? letters.data() : "";
  }

  [[nodiscard]] std::optional<nvmlDevice_t> find(const std::string& uuid) const {
    return get<nvmlDevice_t>("nvmlDeviceGetHandleByUUID", uuid.c_str());
  }

 private:
  void* library_ = dlopen("libnvidia-ml.so.1", RTLD_NOW);  // never closed: NCCL uses it too
  bool started_;
};

template <typename T>
std::optional<double> thousandths(std::optional<T> value) {
  if (!value) return std::nullopt;
  return static_cast<double>(*value) / 1000;
}

std::set<std::string> throttle_reasons(unsigned long long bits) {
  constexpr auto kThermal =
      nvmlClocksThrottleReasonSwThermalSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown;
  constexpr auto kHardware =
      nvmlClocksThrottleReasonHwSlowdown | nvmlClocksThrottleReasonHwPowerBrakeSlowdown;
  std::set<std::string> reasons;
  if ((bits & nvmlClocksThrottleReasonSwPowerCap) != 0) reasons.insert("power_cap");
  if ((bits & kThermal) != 0) reasons.insert("thermal");
  if ((bits & kHardware) != 0) reasons.insert("hardware");
  return reasons;
}

class NvmlSensors final : public Sensors {
 public:
  explicit NvmlSensors(const std::string& uuid) : gpu_(nvml_.find(uuid).value_or(nullptr)) {}

  Reading read() override {
    Reading reading{
        .sm_clock_mhz = ask("nvmlDeviceGetClockInfo", NVML_CLOCK_SM),
        .max_sm_clock_mhz = ask("nvmlDeviceGetMaxClockInfo", NVML_CLOCK_SM),
        .memory_clock_mhz = ask("nvmlDeviceGetClockInfo", NVML_CLOCK_MEM),
        .power_w = thousandths(ask("nvmlDeviceGetPowerUsage")),
        .power_limit_w = thousandths(ask("nvmlDeviceGetEnforcedPowerLimit")),
        .default_power_limit_w = thousandths(ask("nvmlDeviceGetPowerManagementDefaultLimit")),
        .energy_j = thousandths(ask<unsigned long long>("nvmlDeviceGetTotalEnergyConsumption")),
        .temperature_c = ask("nvmlDeviceGetTemperature", NVML_TEMPERATURE_GPU),
        .pcie_generation = ask("nvmlDeviceGetCurrPcieLinkGeneration"),
        .max_pcie_generation = ask("nvmlDeviceGetMaxPcieLinkGeneration"),
        .pcie_width = ask("nvmlDeviceGetCurrPcieLinkWidth"),
        .max_pcie_width = ask("nvmlDeviceGetMaxPcieLinkWidth")};
    // Drivers before 535 have only the second name.
    auto bits = ask<unsigned long long>("nvmlDeviceGetCurrentClocksEventReasons");
    if (!bits) bits = ask<unsigned long long>("nvmlDeviceGetCurrentClocksThrottleReasons");
    if (bits) reading.throttle_reasons = throttle_reasons(*bits);
    return reading;
  }

  Condition condition() override {
    Condition condition{
        .uncorrected_ecc_errors = ask<unsigned long long>(
            "nvmlDeviceGetTotalEccErrors", NVML_MEMORY_ERROR_TYPE_UNCORRECTED, NVML_VOLATILE_ECC)};
    std::array<nvmlProcessInfo_t, 256> processes{};
    unsigned count = processes.size();
    if (tell("nvmlDeviceGetComputeRunningProcesses_v3", &count, processes.data())) {
      condition.processes = count;
    }
    return condition;
  }

  Health health() override {
    Health health{.pcie_replays = ask("nvmlDeviceGetPcieReplayCounter"),
                  .slowdown_temperature_c = ask("nvmlDeviceGetTemperatureThreshold",
                                                NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)};
    unsigned now = 0;
    unsigned after_reset = 0;
    health.partitioned =
        tell("nvmlDeviceGetMigMode", &now, &after_reset) && now == NVML_DEVICE_MIG_ENABLE;
    read_repairs(health);
    read_nvlinks(health);
    return health;
  }

  PeerLink link_to(const std::string& uuid) override {
    const std::optional<nvmlDevice_t> peer = nvml_.find(uuid);
    if (!peer) return {};
    const auto supports = [&](nvmlGpuP2PCapsIndex_t ability) -> std::optional<bool> {
      const auto status = ask<nvmlGpuP2PStatus_t>("nvmlDeviceGetP2PStatus", *peer, ability);
      if (!status || *status == NVML_P2P_STATUS_UNKNOWN) return std::nullopt;
      return *status == NVML_P2P_STATUS_OK;
    };
    const bool nvlink = supports(NVML_P2P_CAPS_INDEX_NVLINK).value_or(false);
    return {nvlink ? nvlink_name() : pcie_name(*peer), supports(NVML_P2P_CAPS_INDEX_READ)};
  }

  std::vector<int> nearby_cpus() override {
    constexpr int kBits = sizeof(unsigned long) * CHAR_BIT;
    std::array<unsigned long, CPU_SETSIZE / kBits> words{};
    tell("nvmlDeviceGetCpuAffinity", static_cast<unsigned>(words.size()), words.data());
    std::vector<int> cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (((words.at(cpu / kBits) >> (cpu % kBits)) & 1) != 0) cpus.push_back(cpu);
    }
    return cpus;
  }

  std::string driver_version() override {
    std::array<char, NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE> text{};
    nvml_.call("nvmlSystemGetDriverVersion", text.data(), static_cast<unsigned>(text.size()));
    return text.data();
  }

 private:
  template <typename Result = unsigned, typename... Arguments>
  std::optional<Result> ask(const char* name, Arguments... arguments) const {
    return gpu_ == nullptr ? std::nullopt : nvml_.get<Result>(name, gpu_, arguments...);
  }

  template <typename... Arguments>
  bool tell(const char* name, Arguments... arguments) const {
    return gpu_ != nullptr && nvml_.call(name, gpu_, arguments...) == NVML_SUCCESS;
  }

  void read_repairs(Health& health) const {
    unsigned corrected = 0;
    unsigned uncorrected = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    if (tell("nvmlDeviceGetRemappedRows", &corrected, &uncorrected, &pending, &failed)) {
      health.remapped_rows = corrected + uncorrected;
      health.repair_pending = pending != 0;
      health.repair_failed = failed != 0;
    } else if (const auto pages =
                   ask<nvmlEnableState_t>("nvmlDeviceGetRetiredPagesPendingStatus")) {
      health.repair_pending = *pages == NVML_FEATURE_ENABLED;
    }
  }

  void read_nvlinks(Health& health) const {
    const auto add = [](auto& total, auto count) {
      if (count) total = total.value_or(0) + *count;
    };
    for (unsigned link = 0; link < NVML_NVLINK_MAX_LINKS; ++link) {
      const auto state = ask<nvmlEnableState_t>("nvmlDeviceGetNvLinkState", link);
      if (!state) continue;
      const bool up = *state == NVML_FEATURE_ENABLED;
      add(health.nvlinks, std::optional(1));
      add(health.nvlinks_up, std::optional(up ? 1 : 0));
      if (!up) continue;
      add(health.nvlink_replays,
          link_errors(link, NVML_NVLINK_ERROR_DL_REPLAY, NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY));
      add(health.nvlink_recoveries,
          link_errors(link, NVML_NVLINK_ERROR_DL_RECOVERY, NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY));
    }
  }

  // Older cards have the counter, and newer ones the field.
  [[nodiscard]] std::optional<double> link_errors(unsigned link, nvmlNvLinkErrorCounter_t counter,
                                                  unsigned field) const {
    const auto count = ask<unsigned long long>("nvmlDeviceGetNvLinkErrorCounter", link, counter);
    if (count) return *count;
    nvmlFieldValue_t value{};
    value.fieldId = field;
    value.scopeId = link;
    if (!tell("nvmlDeviceGetFieldValues", 1, &value) || value.nvmlReturn != NVML_SUCCESS) return {};
    return value.valueType == NVML_VALUE_TYPE_UNSIGNED_INT ? value.value.uiVal : value.value.ullVal;
  }

  // By architecture, since NVML's own number for the version is not the generation.
  [[nodiscard]] std::string nvlink_name() const {
    constexpr int kPascal = 6;
    constexpr int kBlackwell = 10;
    int major = 0;
    int minor = 0;
    if (!tell("nvmlDeviceGetCudaComputeCapability", &major, &minor)) return "nvlink";
    return "nvlink" + std::to_string(std::min(major, kBlackwell) - kPascal + 1);
  }

  // The current generation would mislead: an idle card drops to the first.
  [[nodiscard]] std::string pcie_name(nvmlDevice_t peer) const {
    const auto own = ask("nvmlDeviceGetMaxPcieLinkGeneration");
    const auto peers = nvml_.get("nvmlDeviceGetMaxPcieLinkGeneration", peer);
    return own && peers ? "pcie" + std::to_string(std::min(*own, *peers)) : "pcie";
  }

  Nvml nvml_;
  nvmlDevice_t gpu_;  // null if NVML does not know the GPU
};

}  // namespace

std::unique_ptr<Sensors> open_gpu_sensors(const std::string& uuid) {
  return std::make_unique<NvmlSensors>(uuid);
}

std::vector<ListedGpu> list_gpus() {
  const Nvml nvml;
  std::vector<ListedGpu> gpus;
  for (unsigned i = 0, count = nvml.get("nvmlDeviceGetCount_v2").value_or(0); i < count; ++i) {
    nvmlDevice_t gpu = nullptr;
    std::array<char, NVML_DEVICE_NAME_V2_BUFFER_SIZE> name{};
    std::array<char, NVML_DEVICE_UUID_V2_BUFFER_SIZE> uuid{};
    nvmlReturn_t result = nvml.call("nvmlDeviceGetHandleByIndex_v2", i, &gpu);
    if (result == NVML_ERROR_NO_PERMISSION) continue;  // another job's
    if (result == NVML_SUCCESS) {
      result = nvml.call("nvmlDeviceGetUUID", gpu, uuid.data(), static_cast<unsigned>(uuid.size()));
    }
    if (result != NVML_SUCCESS) {
      gpus.push_back(
          {.error = result == NVML_ERROR_GPU_IS_LOST
                        ? fmt::format("GPU {} has fallen off the bus", i)
                        : fmt::format("GPU {} gives NVML error {}", i, static_cast<int>(result))});
      continue;
    }
    nvml.call("nvmlDeviceGetName", gpu, name.data(), static_cast<unsigned>(name.size()));
    const auto pci = nvml.get<nvmlPciInfo_t>("nvmlDeviceGetPciInfo_v3", gpu);
    gpus.push_back(
        {name.data(), uuid.data(),
         pci ? fmt::format("{:04x}:{:02x}:{:02x}.0", pci->domain, pci->bus, pci->device) : "",
         "", nvml.text("nvmlDeviceGetSerial", gpu), nvml.text("nvmlDeviceGetVbiosVersion", gpu),
         nvml.text("nvmlSystemGetDriverVersion")});
  }
  return gpus;
}

}  // namespace scalebench::device
