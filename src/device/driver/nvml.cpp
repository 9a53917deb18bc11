#include "device/driver/nvml.hpp"

#include <fmt/format.h>

namespace scalebench::device {
namespace nvml {
namespace {

std::string address_in(const std::optional<PciInfo>& pci) {
  return pci ? fmt::format("{:04x}:{:02x}:{:02x}.0", pci->domain, pci->bus, pci->device) : "";
}

}  // namespace

std::string Card::text(const char* name) const {
  return gpu_ == nullptr ? "" : library_.text(name, gpu_);
}

std::optional<double> Card::field(Field field, unsigned link) const {
  FieldValue one{.field = field, .scope = link};
  if (!tell("nvmlDeviceGetFieldValues", 1, &one) || one.result != kSuccess) return std::nullopt;
  const bool narrow = one.type == FieldValue::kUnsigned || one.type == FieldValue::kInt;
  return narrow ? one.value.narrow : one.value.wide;
}

std::string Card::pci_address() const {
  return address_in(ask<PciInfo>("nvmlDeviceGetPciInfo_v3"));
}

bool Card::partitioned() const {
  unsigned now = 0;
  unsigned after_reset = 0;
  return tell("nvmlDeviceGetMigMode", &now, &after_reset) && now != 0;
}

std::vector<std::pair<unsigned, bool>> Card::link_states() const {
  std::vector<std::pair<unsigned, bool>> states;
  for (unsigned link = 0; link < kMostLinks; ++link) {
    if (const auto up = ask("nvmlDeviceGetNvLinkState", link)) states.emplace_back(link, *up != 0);
  }
  return states;
}

std::vector<ActiveLink> Card::active_links() const {
  std::vector<ActiveLink> links;
  for (const auto& [link, up] : link_states()) {
    if (!up) continue;
    links.push_back({link, ask("nvmlDeviceGetNvLinkRemoteDeviceType", link) == kEndsInSwitch,
                     address_in(ask<PciInfo>("nvmlDeviceGetNvLinkRemotePciInfo_v2", link))});
  }
  return links;
}

}  // namespace nvml

std::vector<ListedGpu> list_gpus(const Driver& driver) {
  const nvml::Library library(driver);
  std::vector<ListedGpu> gpus;
  for (unsigned i = 0, count = library.get("nvmlDeviceGetCount_v2").value_or(0); i < count; ++i) {
    nvml::Gpu gpu = nullptr;
    std::array<char, nvml::kLongestText> uuid{};
    nvml::Result result = library.call("nvmlDeviceGetHandleByIndex_v2", i, &gpu);
    if (result == nvml::kNoPermission) continue;  // another job's
    if (result == nvml::kSuccess) {
      result = library.call("nvmlDeviceGetUUID", gpu, uuid.data(), nvml::kLongestText);
    }
    if (result != nvml::kSuccess) {
      gpus.push_back(
          {.error = result == nvml::kLost
                        ? fmt::format("GPU {} has fallen off the bus", i)
                        : fmt::format("GPU {} gives NVML error {}", i, static_cast<int>(result))});
      continue;
    }
    const nvml::Card card(library, gpu);
    gpus.push_back({.name = card.text("nvmlDeviceGetName"),
                    .uuid = uuid.data(),
                    .pci_address = card.pci_address(),
                    .serial = card.text("nvmlDeviceGetSerial"),
                    .vbios = card.text("nvmlDeviceGetVbiosVersion"),
                    .driver = library.text("nvmlSystemGetDriverVersion")});
  }
  return gpus;
}

}  // namespace scalebench::device
