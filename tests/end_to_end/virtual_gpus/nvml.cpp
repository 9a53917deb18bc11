// The NVML of the virtual GPUs. Each has its own identity, no peer access, and the real card's
// sensors. The program asks for functions by name, so one that is absent here reports nothing.
// The real card's processes are among those, since the neighbours would look like strangers.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "cards.hpp"

namespace {

using virtual_gpus::Card;
using virtual_gpus::cards;
using Handle = const void*;

// As nvml.h numbers and lays them out.
constexpr int kSuccess = 0;
constexpr int kInvalidArgument = 2;
constexpr int kNotFound = 6;
constexpr int kFunctionNotFound = 13;
constexpr int kPeerAccessNotSupported = 5;

struct PciPlace {
  std::array<char, 16> text;
  unsigned domain, bus, device;
};

template <typename... Arguments>
int call_real(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr) return kFunctionNotFound;
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

// The real NVML is never shut down, so this stays valid.
Handle real_gpu() {
  static Handle gpu = [] {
    Handle found = nullptr;
    call_real("nvmlDeviceGetHandleByUUID", virtual_gpus::setting("REAL_GPU").c_str(), &found);
    return found;
  }();
  return gpu;
}

const Card& card_of(Handle gpu) { return *static_cast<const Card*>(gpu); }

int give(const std::string& text, char* buffer, unsigned size) {
  std::snprintf(buffer, size, "%s", text.c_str());
  return text.size() < size ? kSuccess : kInvalidArgument;
}

}  // namespace

// Each argument of these is an integer or a pointer, which a register passes on unchanged.
using Word = std::uintptr_t;
#define OF_THE_REAL_CARD(name)                               \
  int name(Handle /*gpu*/, Word a, Word b, Word c, Word d) { \
    return call_real(#name, real_gpu(), a, b, c, d);         \
  }

#pragma GCC visibility push(default)
extern "C" {

int nvmlInit_v2() { return call_real("nvmlInit_v2"); }
int nvmlShutdown() { return kSuccess; }

int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  return call_real("nvmlSystemGetDriverVersion", text, size);
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = cards().size();
  return kSuccess;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* gpu) {
  if (index >= cards().size()) return kInvalidArgument;
  *gpu = &cards()[index];
  return kSuccess;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, Handle* gpu) {
  const auto found = std::ranges::find(cards(), std::string(uuid), &Card::uuid);
  if (found == cards().end()) return kNotFound;
  return nvmlDeviceGetHandleByIndex_v2(found->number - 1, gpu);
}

int nvmlDeviceGetName(Handle gpu, char* text, unsigned size) {
  return give(card_of(gpu).name, text, size);
}

int nvmlDeviceGetUUID(Handle gpu, char* text, unsigned size) {
  return give(card_of(gpu).uuid, text, size);
}

int nvmlDeviceGetSerial(Handle gpu, char* text, unsigned size) {
  return give("virtual-" + std::to_string(card_of(gpu).number), text, size);
}

int nvmlDeviceGetPciInfo_v3(Handle gpu, void* place) {
  *static_cast<PciPlace*>(place) = {
      {}, virtual_gpus::kPciDomain, static_cast<unsigned>(card_of(gpu).number), 0};
  return kSuccess;
}

int nvmlDeviceGetP2PStatus(Handle /*gpu*/, Handle /*peer*/, int /*ability*/, int* status) {
  *status = kPeerAccessNotSupported;
  return kSuccess;
}

OF_THE_REAL_CARD(nvmlDeviceGetClockInfo)
OF_THE_REAL_CARD(nvmlDeviceGetCpuAffinity)
OF_THE_REAL_CARD(nvmlDeviceGetCudaComputeCapability)
OF_THE_REAL_CARD(nvmlDeviceGetCurrPcieLinkGeneration)
OF_THE_REAL_CARD(nvmlDeviceGetCurrPcieLinkWidth)
OF_THE_REAL_CARD(nvmlDeviceGetCurrentClocksEventReasons)
OF_THE_REAL_CARD(nvmlDeviceGetCurrentClocksThrottleReasons)
OF_THE_REAL_CARD(nvmlDeviceGetEnforcedPowerLimit)
OF_THE_REAL_CARD(nvmlDeviceGetMaxClockInfo)
OF_THE_REAL_CARD(nvmlDeviceGetMaxPcieLinkGeneration)
OF_THE_REAL_CARD(nvmlDeviceGetMaxPcieLinkWidth)
OF_THE_REAL_CARD(nvmlDeviceGetPcieReplayCounter)
OF_THE_REAL_CARD(nvmlDeviceGetPersistenceMode)
OF_THE_REAL_CARD(nvmlDeviceGetPowerManagementDefaultLimit)
OF_THE_REAL_CARD(nvmlDeviceGetPowerUsage)
OF_THE_REAL_CARD(nvmlDeviceGetRemappedRows)
OF_THE_REAL_CARD(nvmlDeviceGetTemperature)
OF_THE_REAL_CARD(nvmlDeviceGetTemperatureThreshold)
OF_THE_REAL_CARD(nvmlDeviceGetTotalEccErrors)
OF_THE_REAL_CARD(nvmlDeviceGetVbiosVersion)
OF_THE_REAL_CARD(nvmlDeviceGetVirtualizationMode)
}
#pragma GCC visibility pop
