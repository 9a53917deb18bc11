#include "check/virtual_node/description.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "error/error.hpp"

namespace scalebench::test {
namespace {

using Value = NodeDescription::Value;
using Lines = NodeDescription::Lines;

constexpr int kMostGpus = 16;
constexpr const char* kNone = "none";

// A healthy H100 SXM.
const std::map<std::string, Value>& defaults() {
  static const auto all = [] {
    std::map<std::string, Value> values{
        {"name", "NVIDIA H100 80GB HBM3"}, {"kernel_log", Lines{}}, {"ports", Lines{}},
        {"visible_devices", kNone},        {"transport", "auto"},   {"network_name", "IB"}};
    for (const auto& [key, value] :
         std::map<std::string, double>{{"gpus", 1},        {"cc", 90},
                                       {"memory_gb", 80},  {"bandwidth", 3024},
                                       {"fp32", 65.1},     {"gemm", 648},
                                       {"h2d", 52},        {"d2h", 52},
                                       {"peer", 370},      {"allreduce", 478},
                                       {"network", 380},   {"pcie_gen", 5},
                                       {"pcie_width", 16}, {"max_pcie_width", 16},
                                       {"nvswitch", 1},    {"nvls", 1},
                                       {"peer_access", 1}, {"power_limit", 700},
                                       {"persistence", 1}, {"temperature", 60}}) {
      values[key] = value;
    }
    for (const char* key :
         {"nvlinks", "reasons", "ecc_volatile", "ecc_aggregate", "sram_threshold_exceeded",
          "remapped", "remap_pending", "remap_failed", "recovery_action", "mig", "cuda_error",
          "bridged", "virtual_machine", "iommu", "pcie_replays", "nvlink_replays", "processes",
          "lost", "driver_start_seconds"}) {
      values[key] = 0.0;
    }
    for (const char* key : {"bandwidth_peak", "slot_width", "nvlinks_up", "power", "clock",
                            "max_clock", "max_pcie_gen", "default_power_limit", "uplink_width"}) {
      values[key] = kNone;
    }
    return values;
  }();
  return all;
}

Value value_of(const std::string& key, const toml::node& node) {
  if (const auto number = node.value<double>(); number && std::isfinite(*number) && *number >= 0) {
    return *number;
  }
  if (node.is_boolean()) return node.value_or(false) ? 1.0 : 0.0;
  if (node.is_string()) return *node.value<std::string>();
  const toml::array* array = node.as_array();
  if (array == nullptr || !(array->empty() || array->is_homogeneous<std::string>())) {
    throw InputError(key + " must be a number from 0 up, a text or a list of texts");
  }
  Lines lines;
  for (const toml::node& line : *array) lines.push_back(*line.value<std::string>());
  return lines;
}

}  // namespace

NodeDescription::NodeDescription(const std::filesystem::path& file) {
  toml::table table;
  try {
    table = toml::parse_file(file.string());
  } catch (const toml::parse_error& error) {
    throw InputError(
        fmt::format("{}:{}: {}", file.string(), error.source().begin.line, error.description()));
  }
  if (table.contains("gpus")) set("gpus", value_of("gpus", *table.get("gpus")));
  for (const auto& [name, node] : table) {
    const std::string key(name.str());
    if (!node.is_table()) {
      set(key, value_of(key, node));
      continue;
    }
    for (const auto& [inner, value] : *node.as_table()) {
      const std::string whole = fmt::format("{}.{}", key, inner.str());
      set(whole, value_of(whole, value));
    }
  }
}

void NodeDescription::set(const std::string& key, Value value) {
  const std::string name = key.substr(key.find('.') + 1);
  int owner = gpus() - 1;
  while (owner >= 0 && key != fmt::format("gpu{}.{}", owner, name)) --owner;
  if ((owner < 0 && key != name) || !defaults().contains(name)) {
    throw InputError(
        fmt::format("'{}' is no key of a node with gpus = {}; see "
                    "tests/check/nodes/README.md",
                    key, gpus()));
  }
  const Value& usual = defaults().at(name);
  const bool takes_number =
      usual.index() == 0 || (usual == Value(kNone) && name != "visible_devices");
  if (value != Value(kNone) && value.index() != (takes_number ? 0 : usual.index())) {
    throw InputError(fmt::format("{} must be {}", key,
                                 takes_number         ? "a number"
                                 : usual.index() == 1 ? "a text"
                                                      : "a list"));
  }
  if (name == "gpus" && (value.index() != 0 || std::get<double>(value) > kMostGpus)) {
    throw InputError(fmt::format("gpus must be {} at most", kMostGpus));
  }
  values_[name][owner] = std::move(value);
}

const Value& NodeDescription::find(const std::string& key, int gpu) const {
  if (const auto given = values_.find(key); given != values_.end()) {
    for (const int owner : {gpu, -1}) {
      if (given->second.contains(owner)) return given->second.at(owner);
    }
  }
  return defaults().at(key);
}

std::optional<double> NodeDescription::reported(const std::string& key, int gpu) const {
  const auto* number = std::get_if<double>(&find(key, gpu));
  return number == nullptr ? std::nullopt : std::optional(*number);
}

std::optional<Lines> NodeDescription::lines(const std::string& key) const {
  const auto* lines = std::get_if<Lines>(&find(key, -1));
  return lines == nullptr ? std::nullopt : std::optional(*lines);
}

double NodeDescription::number(const std::string& key, int gpu) const {
  return reported(key, gpu).value_or(0);
}

std::string NodeDescription::text(const std::string& key, int gpu) const {
  return std::get<std::string>(find(key, gpu));
}

std::string NodeDescription::uuid(int gpu) const { return fmt::format("GPU-{}-{}", place, gpu); }

int NodeDescription::gpu_with(const std::string& uuid) const {
  int gpu = gpus() - 1;
  while (gpu >= 0 && this->uuid(gpu) != uuid) --gpu;
  return gpu;
}

std::string NodeDescription::pci_address(int gpu) { return fmt::format("0000:1{:x}:00.0", gpu); }

int NodeDescription::links_up(int gpu) const {
  const double links = number("nvlinks", gpu);
  return static_cast<int>(std::min(links, reported("nvlinks_up", gpu).value_or(links)));
}

// With no switch, the links go to the peers in turn. Eight GPUs form a cube, with four peers each.
std::optional<int> NodeDescription::far_end(int gpu, int link) const {
  constexpr int kMostPeers = 4;
  if (link >= links_up(gpu) || gpus() == 1) return std::nullopt;
  if (on("bridged")) return gpu ^ 1;
  if (on("nvswitch", gpu)) return std::nullopt;
  if (!std::has_single_bit(static_cast<unsigned>(gpus()))) {
    return (gpu + 1 + link % (gpus() - 1)) % gpus();
  }
  return gpu ^ (1 + link % std::min(gpus() - 1, kMostPeers));
}

int NodeDescription::links_between(int gpu, int peer) const {
  if (on("nvswitch", gpu) && !on("bridged")) return std::min(links_up(gpu), links_up(peer));
  int links = 0;
  for (int link = 0; link < links_up(gpu); ++link) links += far_end(gpu, link) == peer ? 1 : 0;
  return links;
}

// As nvidia-smi nvlink --status gives it, by compute capability.
double NodeDescription::link_gb_per_sec(int gpu) const {
  static const std::map<double, double> from{{0, 20},      {70, 25.781}, {80, 25},
                                             {86, 14.062}, {90, 26.562}, {100, 53.125}};
  return std::prev(from.upper_bound(number("cc", gpu)))->second;
}

}  // namespace scalebench::test
