#include "check/virtual_node/driver.hpp"

#include <fmt/format.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <map>
#include <string_view>
#include <thread>

#include "device/driver/nvml_types.hpp"
#include "text/text.hpp"

// NVML's functions, with its signatures. A handle is the GPU's number plus one.
namespace scalebench::test {
namespace {

using namespace device::nvml;
using Count = unsigned long long;
using Figure = std::optional<double>;

// The functions have no argument for it. Each call follows a look-up on the same thread.
thread_local const DriverState* asked = nullptr;

const NodeDescription& described() { return asked->node; }
int number_of(Gpu gpu) { return static_cast<int>(reinterpret_cast<std::uintptr_t>(gpu)) - 1; }
Figure figure(Gpu gpu, const char* key) { return described().reported(key, number_of(gpu)); }
bool is_set(Gpu gpu, const char* key) { return described().on(key, number_of(gpu)); }
Figure since_opened(Gpu gpu, const char* key) { return asked->opened ? figure(gpu, key) : 0; }

template <typename Value>
Result give(Figure value, Value* into, double factor = 1) {
  if (!value) return kNotSupported;
  *into = static_cast<Value>(*value * factor);
  return kSuccess;
}

Result give_text(const std::string& text, char* into, unsigned size) {
  std::snprintf(into, size, "%s", text.c_str());
  return kSuccess;
}

Result give_handle(int gpu, Gpu* into) {
  if (gpu < 0) return kNotSupported;
  *into = reinterpret_cast<Gpu>(static_cast<std::uintptr_t>(gpu) + 1);
  return described().on("lost", gpu) ? kLost : kSuccess;
}

Result give_address(std::optional<int> gpu, PciInfo* into) {
  if (!gpu) return kNotSupported;
  *into = {.bus = 0x10U + *gpu};
  return kSuccess;
}

bool has_link(Gpu gpu, unsigned link) { return link < figure(gpu, "nvlinks"); }

Figure field_of(Gpu gpu, unsigned field) {
  if (field == kRecoveryAction) return figure(gpu, "recovery_action");
  if (field != kLinkSpeed || !has_link(gpu, 0)) return std::nullopt;
  return 1000 * described().link_gb_per_sec(number_of(gpu));
}

using Functions = std::map<std::string_view, void*>;

template <typename Lambda>
void* function(Lambda lambda) {
  return reinterpret_cast<void*>(+lambda);
}

Functions identity() {
  return {
      {"nvmlInit_v2", function([] {
         std::this_thread::sleep_for(std::chrono::duration<double>(
             described().number("driver_start_seconds") * described().gpus()));
         return kSuccess;
       })},
      {"nvmlShutdown", function([] { return kSuccess; })},
      {"nvmlSystemGetDriverVersion",
       function([](char* text, unsigned size) { return give_text("virtual", text, size); })},
      {"nvmlDeviceGetCount_v2", function([](unsigned* n) { return give(described().gpus(), n); })},
      {"nvmlDeviceGetHandleByIndex_v2",
       function([](unsigned gpu, Gpu* into) { return give_handle(static_cast<int>(gpu), into); })},
      {"nvmlDeviceGetHandleByUUID", function([](const char* uuid, Gpu* into) {
         return give_handle(described().gpu_with(uuid), into);
       })},
      {"nvmlDeviceGetUUID", function([](Gpu gpu, char* text, unsigned size) {
         return give_text(described().uuid(number_of(gpu)), text, size);
       })},
      {"nvmlDeviceGetName", function([](Gpu gpu, char* text, unsigned size) {
         return give_text(described().text("name", number_of(gpu)), text, size);
       })},
      {"nvmlDeviceGetSerial", function([](Gpu gpu, char* text, unsigned size) {
         return give_text(fmt::format("{:013}", 100 * described().place + number_of(gpu)), text,
                          size);
       })},
      {"nvmlDeviceGetVbiosVersion", function([](Gpu, char* text, unsigned size) {
         return give_text("00.00.00.00.01", text, size);
       })},
      {"nvmlDeviceGetPciInfo_v3",
       function([](Gpu gpu, PciInfo* into) { return give_address(number_of(gpu), into); })},
      {"nvmlDeviceGetCudaComputeCapability", function([](Gpu gpu, int* major, int* minor) {
         const int both = static_cast<int>(figure(gpu, "cc").value_or(0));
         *major = both / 10;
         *minor = both % 10;
         return kSuccess;
       })},
      {"nvmlDeviceGetMigMode", function([](Gpu gpu, unsigned* now, unsigned* after_reset) {
         give(figure(gpu, "mig"), after_reset);
         return give(figure(gpu, "mig"), now);
       })},
      {"nvmlDeviceGetPersistenceMode",
       function([](Gpu gpu, unsigned* on) { return give(figure(gpu, "persistence"), on); })},
      {"nvmlDeviceGetVirtualizationMode", function([](Gpu gpu, unsigned* mode) {
         return give(is_set(gpu, "virtual_machine") ? kPassthrough : 0, mode);
       })},
      {"nvmlDeviceGetComputeRunningProcesses_v3",
       function([](Gpu gpu, unsigned* n, Process*) { return give(figure(gpu, "processes"), n); })},
  };
}

Functions clocks_and_power() {
  return {
      {"nvmlDeviceGetClockInfo", function([](Gpu gpu, unsigned clock, unsigned* mhz) {
         return give(clock == kSmClock ? figure(gpu, "clock") : std::nullopt, mhz);
       })},
      {"nvmlDeviceGetMaxClockInfo", function([](Gpu gpu, unsigned, unsigned* mhz) {
         return give(figure(gpu, "max_clock"), mhz);
       })},
      {"nvmlDeviceGetCurrentClocksEventReasons",
       function([](Gpu gpu, Count* bits) { return give(figure(gpu, "reasons"), bits); })},
      {"nvmlDeviceGetPowerUsage",
       function([](Gpu gpu, unsigned* mw) { return give(figure(gpu, "power"), mw, 1000); })},
      {"nvmlDeviceGetEnforcedPowerLimit",
       function([](Gpu gpu, unsigned* mw) { return give(figure(gpu, "power_limit"), mw, 1000); })},
      {"nvmlDeviceGetPowerManagementDefaultLimit", function([](Gpu gpu, unsigned* mw) {
         const Figure own = figure(gpu, "default_power_limit");
         return give(own ? own : figure(gpu, "power_limit"), mw, 1000);
       })},
      {"nvmlDeviceGetTemperature", function([](Gpu gpu, unsigned, unsigned* celsius) {
         return give(figure(gpu, "temperature"), celsius);
       })},
      {"nvmlDeviceGetTemperatureThreshold",
       function([](Gpu, unsigned, unsigned* celsius) { return give(92, celsius); })},
  };
}

Functions faults() {
  return {
      {"nvmlDeviceGetTotalEccErrors", function([](Gpu gpu, unsigned, unsigned since, Count* n) {
         return give(figure(gpu, since == kVolatile ? "ecc_volatile" : "ecc_aggregate"), n);
       })},
      {"nvmlDeviceGetSramEccErrorStatus", function([](Gpu gpu, SramErrors* errors) {
         return give(figure(gpu, "sram_threshold_exceeded"), &errors->threshold_exceeded);
       })},
      {"nvmlDeviceGetRemappedRows", function([](Gpu gpu, unsigned* corrected, unsigned* uncorrected,
                                                unsigned* pending, unsigned* failed) {
         *corrected = 0;
         give(figure(gpu, "remapped"), uncorrected);
         give(figure(gpu, "remap_failed"), failed);
         return give(figure(gpu, "remap_pending"), pending);
       })},
      {"nvmlDeviceGetFieldValues", function([](Gpu gpu, int, FieldValue* one) {
         one->result = give(field_of(gpu, one->field), &one->value.narrow);
         return kSuccess;
       })},
  };
}

Functions links() {
  return {
      {"nvmlDeviceGetCurrPcieLinkGeneration",
       function([](Gpu gpu, unsigned* n) { return give(figure(gpu, "pcie_gen"), n); })},
      {"nvmlDeviceGetMaxPcieLinkGeneration", function([](Gpu gpu, unsigned* n) {
         const Figure own = figure(gpu, "max_pcie_gen");
         return give(own ? own : figure(gpu, "pcie_gen"), n);
       })},
      {"nvmlDeviceGetCurrPcieLinkWidth",
       function([](Gpu gpu, unsigned* n) { return give(figure(gpu, "pcie_width"), n); })},
      {"nvmlDeviceGetMaxPcieLinkWidth",
       function([](Gpu gpu, unsigned* n) { return give(figure(gpu, "max_pcie_width"), n); })},
      {"nvmlDeviceGetPcieReplayCounter",
       function([](Gpu gpu, unsigned* n) { return give(since_opened(gpu, "pcie_replays"), n); })},
      {"nvmlDeviceGetC2cModeInfoV", function([](Gpu gpu, unsigned* on) {
         const std::string name = described().text("name", number_of(gpu));
         return give(text::contains(name, " GH") || text::contains(name, " GB2") ||
                             text::contains(name, " GB3")
                         ? 1
                         : 0,
                     on);
       })},
      {"nvmlDeviceGetNvLinkState", function([](Gpu gpu, unsigned link, unsigned* up) {
         if (!has_link(gpu, link)) return kNotSupported;
         return give(static_cast<int>(link) < described().links_up(number_of(gpu)) ? 1 : 0, up);
       })},
      {"nvmlDeviceGetNvLinkErrorCounter",
       function([](Gpu gpu, unsigned link, unsigned counter, Count* n) {
         const bool counts = link == 0 && counter == kReplayCounter;
         return give(counts ? since_opened(gpu, "nvlink_replays") : 0, n);
       })},
      {"nvmlDeviceGetNvLinkRemoteDeviceType", function([](Gpu gpu, unsigned, unsigned* type) {
         return give(is_set(gpu, "nvswitch") && !is_set(gpu, "bridged") ? kEndsInSwitch : 0, type);
       })},
      {"nvmlDeviceGetNvLinkRemotePciInfo_v2", function([](Gpu gpu, unsigned link, PciInfo* into) {
         return give_address(described().far_end(number_of(gpu), static_cast<int>(link)), into);
       })},
      {"nvmlDeviceGetP2PStatus",
       function([](Gpu gpu, Gpu peer, unsigned ability, unsigned* status) {
         constexpr unsigned kRefused = 5;
         const bool linked = described().links_between(number_of(gpu), number_of(peer)) > 0;
         const bool able = is_set(gpu, "peer_access") && is_set(peer, "peer_access") &&
                           (linked || ability != kPeerNvlink);
         return give(able ? kPeerOk : kRefused, status);
       })},
  };
}

}  // namespace

device::Driver virtual_driver(const std::shared_ptr<const DriverState>& state,
                              const std::filesystem::path& folder) {
  static const Functions all = [] {
    Functions functions = identity();
    for (const auto more : {clocks_and_power, faults, links}) functions.merge(more());
    return functions;
  }();
  const auto find = [state](const char* name) {
    asked = state.get();
    const auto found = all.find(name);
    return found == all.end() ? nullptr : found->second;
  };
  return {find, folder / "sys", folder / "kmsg"};
}

}  // namespace scalebench::test
