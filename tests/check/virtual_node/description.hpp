#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace scalebench::test {

// A made-up node, in the format of tests/check/nodes/README.md.
class NodeDescription {
 public:
  using Lines = std::vector<std::string>;
  using Value = std::variant<double, std::string, Lines>;

  NodeDescription() = default;

  // Both throw InputError. A key may be for one GPU, as "gpu2.power" is.
  explicit NodeDescription(const std::filesystem::path& file);
  void set(const std::string& key, Value value);

  [[nodiscard]] int gpus() const { return static_cast<int>(number("gpus")); }

  // With no GPU, these give the node's value. The first two give nothing for "none".
  [[nodiscard]] std::optional<double> reported(const std::string& key, int gpu = -1) const;
  [[nodiscard]] std::optional<Lines> lines(const std::string& key) const;
  [[nodiscard]] double number(const std::string& key, int gpu = -1) const;
  [[nodiscard]] std::string text(const std::string& key, int gpu = -1) const;
  [[nodiscard]] bool on(const std::string& key, int gpu = -1) const {
    return number(key, gpu) != 0;
  }

  [[nodiscard]] std::string uuid(int gpu) const;
  [[nodiscard]] int gpu_with(const std::string& uuid) const;  // -1 if there is none
  static std::string pci_address(int gpu);

  // The GPU at the far end of a link; nothing for a switch, or a link that is down.
  [[nodiscard]] std::optional<int> far_end(int gpu, int link) const;
  [[nodiscard]] int links_up(int gpu) const;
  [[nodiscard]] int links_between(int gpu, int peer) const;
  [[nodiscard]] double link_gb_per_sec(int gpu) const;

  int place = 0;  // among several nodes, whose UUIDs must differ

 private:
  [[nodiscard]] const Value& find(const std::string& key, int gpu) const;

  std::map<std::string, std::map<int, Value>> values_;  // by key and GPU; the node is -1
};

}  // namespace scalebench::test
