#pragma once

#include <filesystem>
#include <memory>

#include "check/virtual_node/description.hpp"
#include "device/driver/driver.hpp"

namespace scalebench::test {

// What a process has done to the node's driver.
struct DriverState {
  NodeDescription node;
  bool opened = false;  // the error counters of the links rise once CUDA has opened a GPU
};

// A new folder with the node's sysfs and its kernel's log. It is removed with this object.
class NodeFolder {
 public:
  explicit NodeFolder(const NodeDescription& node);
  NodeFolder(const NodeFolder&) = delete;
  NodeFolder& operator=(const NodeFolder&) = delete;
  ~NodeFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// Its NVML answers from the description.
device::Driver virtual_driver(const std::shared_ptr<const DriverState>& state,
                              const std::filesystem::path& folder);

}  // namespace scalebench::test
