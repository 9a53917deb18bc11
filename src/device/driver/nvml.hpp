#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "device/driver/driver.hpp"
#include "device/driver/nvml_types.hpp"

namespace scalebench::device::nvml {

// NVML, started. Calls go by name, so that one which an older driver lacks merely fails.
class Library {
 public:
  explicit Library(const Driver& driver)
      : find_(driver.nvml), started_(call("nvmlInit_v2") == kSuccess) {}
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library() {
    if (started_) call("nvmlShutdown");
  }

  // The arguments' types must be exactly the function's.
  template <typename... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    void* function = find_(name);
    if (function == nullptr) return kNotSupported;
    return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
  }

  // What the function writes through its last argument.
  template <typename Value = unsigned, typename... Arguments>
  std::optional<Value> get(const char* name, Arguments... arguments) const {
    Value value{};
    if (call(name, arguments..., &value) != kSuccess) return std::nullopt;
    return value;
  }

  // What the function writes into a buffer; empty if it fails.
  template <typename... Arguments>
  std::string text(const char* name, Arguments... arguments) const {
    std::array<char, kLongestText> letters{};
    return call(name, arguments..., letters.data(), kLongestText) == kSuccess ? letters.data() : "";
  }

 private:
  std::function<void*(const char*)> find_;
  bool started_;
};

// The NVLinks of a GPU that are up.
struct ActiveLink {
  unsigned number = 0;
  bool to_switch = false;
  std::string far_end;  // a PCI address
};

// One GPU. If NVML does not know it, every question fails.
class Card {
 public:
  Card(const Library& library, Gpu gpu) : library_(library), gpu_(gpu) {}
  Card(const Library& library, const std::string& uuid)
      : Card(library,
             library.get<Gpu>("nvmlDeviceGetHandleByUUID", uuid.c_str()).value_or(nullptr)) {}

  template <typename Value = unsigned, typename... Arguments>
  std::optional<Value> ask(const char* name, Arguments... arguments) const {
    return gpu_ == nullptr ? std::nullopt : library_.get<Value>(name, gpu_, arguments...);
  }

  template <typename... Arguments>
  bool tell(const char* name, Arguments... arguments) const {
    return gpu_ != nullptr && library_.call(name, gpu_, arguments...) == kSuccess;
  }

  [[nodiscard]] Gpu handle() const { return gpu_; }
  [[nodiscard]] std::string text(const char* name) const;
  [[nodiscard]] std::optional<double> field(Field field, unsigned link = 0) const;
  [[nodiscard]] std::string pci_address() const;
  [[nodiscard]] bool partitioned() const;

  // Whether each NVLink that it has is up, by the link's number.
  [[nodiscard]] std::vector<std::pair<unsigned, bool>> link_states() const;
  [[nodiscard]] std::vector<ActiveLink> active_links() const;

 private:
  const Library& library_;
  Gpu gpu_;
};

}  // namespace scalebench::device::nvml
