// For LD_PRELOAD: the calls of the CUDA runtime that name a GPU or count its memory. NCCL, cuDNN
// and cuBLAS have the runtime built in, so they see the real card.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "cards.hpp"

// In two steps, because CUDA 12 renames some functions with macros.
#define QUOTED(name) #name
#define REAL(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, QUOTED(name)))

namespace {

using virtual_gpus::Card;
using virtual_gpus::cards;

// What a real card loses to its context and the libraries' kernels.
constexpr std::size_t kContextBytes = std::size_t{512} << 20;

// As with CUDA, the list ends at the first entry that is no GPU's index or UUID.
std::vector<const Card*> visible_cards() {
  std::vector<const Card*> visible;
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) {
    for (const Card& card : cards()) visible.push_back(&card);
    return visible;
  }
  for (const std::string& entry : virtual_gpus::list_in(list)) {
    const auto found = std::ranges::find_if(cards(), [&](const Card& card) {
      return entry == card.uuid || entry == std::to_string(card.number - 1);
    });
    if (found == cards().end()) break;
    visible.push_back(&*found);
  }
  return visible;
}

// A card's memory is counted in each process alone.
struct Process {
  Process() { setenv("CUDA_VISIBLE_DEVICES", virtual_gpus::setting("REAL_GPU").c_str(), 1); }

  [[nodiscard]] const Card* card(int gpu) const {
    return gpu >= 0 && gpu < std::ssize(visible) ? visible[gpu] : nullptr;
  }

  std::size_t free_bytes() { return card(current)->bytes - kContextBytes - used[current]; }

  const std::vector<const Card*> visible = visible_cards();
  std::atomic<int> current = 0;
  std::mutex mutex;  // guards the rest
  std::map<int, std::size_t> used;
  std::map<void*, std::pair<int, std::size_t>> allocations;  // the GPU and the bytes of each
};

// It must be made before the real CUDA starts.
Process& process() {
  static auto* const own = new Process;
  return *own;
}

// The program gets the virtual NVML, which lies beside this library. NCCL keeps the real one.
[[gnu::noinline]] const char* library_for(const char* name, const void* caller) noexcept {
  if (name == nullptr || std::strstr(name, "libnvidia-ml.so") == nullptr) return name;
  Dl_info found{};
  link_map* object = nullptr;
  dladdr1(caller, &found, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  if (object == nullptr || object->l_prev != nullptr) return name;
  static const std::string path = [] {
    Dl_info own{};
    dladdr(&kContextBytes, &own);
    const std::string file = own.dli_fname;
    return file.substr(0, file.rfind('/') + 1) + "libvirtual_nvml.so";
  }();
  return path.c_str();
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

// Optimised, this ends in a jump. So the real one still searches the folders of its caller.
void* dlopen(const char* name, int flags) noexcept {
  using Open = void* (*)(const char*, int) noexcept;
  const auto real = reinterpret_cast<Open>(dlsym(RTLD_NEXT, "dlopen"));
  return real(library_for(name, __builtin_return_address(0)), flags);
}

cudaError_t cudaGetDeviceCount(int* count) {
  const auto visible = static_cast<int>(process().visible.size());
  const cudaError_t status = REAL(cudaGetDeviceCount)(count);
  if (status != cudaSuccess) return status;
  *count = visible;
  return visible > 0 ? cudaSuccess : cudaErrorNoDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int gpu) {
  const Card* card = process().card(gpu);
  if (card == nullptr) return cudaErrorInvalidDevice;
  const cudaError_t status = REAL(cudaGetDeviceProperties)(properties, 0);
  std::snprintf(properties->name, sizeof properties->name, "%s", card->name.c_str());
  properties->totalGlobalMem = card->bytes;
  properties->uuid = {};
  properties->uuid.bytes[3] = static_cast<char>(card->number);
  properties->pciDomainID = virtual_gpus::kPciDomain;
  properties->pciBusID = card->number;
  properties->pciDeviceID = 0;
  return status;
}

cudaError_t cudaSetDevice(int gpu) {
  const Card* card = process().card(gpu);
  if (card == nullptr) return cudaErrorInvalidDevice;
  process().current = gpu;
  // NCCL refuses two ranks on one card, unless it takes them to be on different hosts.
  setenv("NCCL_HOSTID", card->uuid.c_str(), 0);
  setenv("NCCL_IB_DISABLE", "1", 0);
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  return REAL(cudaSetDevice)(0);
}

cudaError_t cudaGetDevice(int* gpu) {
  *gpu = process().current;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int gpu) {
  if (process().card(gpu) == nullptr) return cudaErrorInvalidDevice;
  return REAL(cudaDeviceGetAttribute)(value, attribute, 0);
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int /*gpu*/, int /*peer*/) {
  *can = 0;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(std::size_t* free, std::size_t* total) {
  Process& own = process();
  const cudaError_t status = REAL(cudaMemGetInfo)(free, total);
  const std::scoped_lock lock(own.mutex);
  *free = std::min(*free, own.free_bytes());
  *total = own.card(own.current)->bytes;
  return status;
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  Process& own = process();
  const std::scoped_lock lock(own.mutex);
  if (bytes > own.free_bytes()) return cudaErrorMemoryAllocation;
  const cudaError_t status = REAL(cudaMalloc)(memory, bytes);
  if (status != cudaSuccess) return status;
  own.allocations[*memory] = {own.current, bytes};
  own.used[own.current] += bytes;
  return status;
}

cudaError_t cudaFree(void* memory) {
  Process& own = process();
  {
    const std::scoped_lock lock(own.mutex);
    if (const auto entry = own.allocations.extract(memory)) {
      own.used[entry.mapped().first] -= entry.mapped().second;
    }
  }
  return REAL(cudaFree)(memory);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility pop
