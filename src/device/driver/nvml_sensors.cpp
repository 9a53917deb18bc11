#include <sched.h>

#include <algorithm>
#include <array>
#include <climits>
#include <mutex>

#include "device/driver/kernel_log.hpp"
#include "device/driver/network_ports.hpp"
#include "device/driver/nvml.hpp"
#include "device/driver/pci_bus.hpp"

namespace scalebench::device {
namespace {

using Count = unsigned long long;

template <typename T>
std::optional<double> thousandths(std::optional<T> value) {
  if (!value) return std::nullopt;
  return static_cast<double>(*value) / 1000;
}

std::optional<bool> is_on(std::optional<unsigned> state) {
  if (!state) return std::nullopt;
  return *state != 0;
}

std::set<std::string> throttle_reasons(Count bits) {
  std::set<std::string> reasons;
  if ((bits & nvml::kPowerCap) != 0) reasons.insert("power_cap");
  if ((bits & nvml::kHeat) != 0) reasons.insert("thermal");
  if ((bits & nvml::kBrake) != 0) reasons.insert("hardware");
  return reasons;
}

int links_to_switches(const std::vector<nvml::ActiveLink>& links) {
  return static_cast<int>(std::ranges::count(links, true, &nvml::ActiveLink::to_switch));
}

class NvmlSensors final : public Sensors {
 public:
  NvmlSensors(const Driver& driver, const std::string& uuid)
      : driver_(driver), library_(driver), card_(library_, uuid) {}

  Reading read() override {
    Reading reading{
        .sm_clock_mhz = card_.ask("nvmlDeviceGetClockInfo", nvml::kSmClock),
        .max_sm_clock_mhz = card_.ask("nvmlDeviceGetMaxClockInfo", nvml::kSmClock),
        .memory_clock_mhz = card_.ask("nvmlDeviceGetClockInfo", nvml::kMemoryClock),
        .power_w = thousandths(card_.ask("nvmlDeviceGetPowerUsage")),
        .power_limit_w = thousandths(card_.ask("nvmlDeviceGetEnforcedPowerLimit")),
        .default_power_limit_w = thousandths(card_.ask("nvmlDeviceGetPowerManagementDefaultLimit")),
        .energy_j = thousandths(card_.ask<Count>("nvmlDeviceGetTotalEnergyConsumption")),
        .temperature_c = card_.ask("nvmlDeviceGetTemperature", nvml::kGpuTemperature),
        .pcie_generation = card_.ask("nvmlDeviceGetCurrPcieLinkGeneration"),
        .max_pcie_generation = card_.ask("nvmlDeviceGetMaxPcieLinkGeneration"),
        .pcie_width = card_.ask("nvmlDeviceGetCurrPcieLinkWidth"),
        .max_pcie_width = card_.ask("nvmlDeviceGetMaxPcieLinkWidth"),
        .instant_power_w = thousandths(card_.field(nvml::kInstantPower))};
    // Drivers before 535 have only the second name.
    auto bits = card_.ask<Count>("nvmlDeviceGetCurrentClocksEventReasons");
    if (!bits) bits = card_.ask<Count>("nvmlDeviceGetCurrentClocksThrottleReasons");
    if (bits) reading.throttle_reasons = throttle_reasons(*bits);
    return reading;
  }

  Condition condition() override {
    Condition condition{.uncorrected_ecc_errors = ecc_errors(nvml::kVolatile)};
    std::array<nvml::Process, 256> processes{};
    unsigned count = processes.size();
    if (card_.tell("nvmlDeviceGetComputeRunningProcesses_v3", &count, processes.data())) {
      condition.processes = count;
    }
    return condition;
  }

  Health health() override {
    Health health{.pcie_replays = card_.ask("nvmlDeviceGetPcieReplayCounter"),
                  .slowdown_temperature_c =
                      card_.ask("nvmlDeviceGetTemperatureThreshold", nvml::kSlowdownThreshold),
                  .partitioned = card_.partitioned(),
                  .lifetime_ecc_errors = ecc_errors(nvml::kAggregate),
                  .recovery_action = card_.field(nvml::kRecoveryAction),
                  .persistent = is_on(card_.ask("nvmlDeviceGetPersistenceMode"))};
    if (const auto sram = card_.ask<nvml::SramErrors>("nvmlDeviceGetSramEccErrorStatus")) {
      health.sram_threshold_exceeded = sram->threshold_exceeded != 0;
    }
    read_repairs(health);
    read_nvlinks(health);
    return health;
  }

  Board board() override {
    std::call_once(board_read_, [&] { read_board(); });
    return board_;
  }

  std::optional<Xids> xids(double last_seconds) override {
    const std::string address = card_.pci_address();
    if (address.empty()) return std::nullopt;
    return logged_xids(driver_.kernel_log, address, seconds_since_boot() - last_seconds);
  }

  PeerLink link_to(const std::string& uuid) override {
    const nvml::Card peer(library_, uuid);
    if (peer.handle() == nullptr) return {};
    const auto supports = [&](unsigned ability) -> std::optional<bool> {
      const auto status = card_.ask("nvmlDeviceGetP2PStatus", peer.handle(), ability);
      if (!status || *status == nvml::kPeerUnknown) return std::nullopt;
      return *status == nvml::kPeerOk;
    };
    const auto lower = [&](const char* name) { return std::min(card_.ask(name), peer.ask(name)); };
    // The current generation would mislead: an idle card drops to the first.
    PeerLink link{.peer_access = supports(nvml::kPeerRead),
                  .pcie_generation = lower("nvmlDeviceGetMaxPcieLinkGeneration"),
                  .pcie_width = lower("nvmlDeviceGetCurrPcieLinkWidth")};
    link.name = supports(nvml::kPeerNvlink) == true
                    ? nvlink_name()
                    : "pcie" + (link.pcie_generation ? std::to_string(*link.pcie_generation) : "");
    count_nvlinks(peer, link);
    return link;
  }

  std::vector<NetworkPort> network_ports() override { return active_ports(driver_.sysfs); }

  std::vector<int> nearby_cpus() override {
    constexpr int kBits = sizeof(unsigned long) * CHAR_BIT;
    std::array<unsigned long, CPU_SETSIZE / kBits> words{};
    card_.tell("nvmlDeviceGetCpuAffinity", static_cast<unsigned>(words.size()), words.data());
    std::vector<int> cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (((words.at(cpu / kBits) >> (cpu % kBits)) & 1) != 0) cpus.push_back(cpu);
    }
    return cpus;
  }

  std::string driver_version() override { return library_.text("nvmlSystemGetDriverVersion"); }

 private:
  [[nodiscard]] std::optional<int> ecc_errors(unsigned since) const {
    const auto count = card_.ask<Count>("nvmlDeviceGetTotalEccErrors", nvml::kUncorrected, since);
    if (!count) return std::nullopt;
    return std::min<Count>(*count, INT_MAX);
  }

  void read_repairs(Health& health) const {
    unsigned corrected = 0;
    unsigned uncorrected = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    if (card_.tell("nvmlDeviceGetRemappedRows", &corrected, &uncorrected, &pending, &failed)) {
      health.remapped_rows = corrected + uncorrected;
      health.repair_pending = pending != 0;
      health.repair_failed = failed != 0;
    } else {
      health.repair_pending = is_on(card_.ask("nvmlDeviceGetRetiredPagesPendingStatus"));
    }
  }

  void read_nvlinks(Health& health) const {
    const auto add = [](auto& total, auto count) {
      if (count) total = total.value_or(0) + *count;
    };
    for (const auto& [link, up] : card_.link_states()) {
      add(health.nvlinks, std::optional(1));
      add(health.nvlinks_up, std::optional(up ? 1 : 0));
      if (!up) continue;
      add(health.nvlink_replays, link_errors(link, nvml::kReplayCounter, nvml::kLinkReplays));
      const auto recoveries = link_errors(link, nvml::kRecoveryCounter, nvml::kLinkRecoveries);
      // Blackwell has only the last.
      add(health.nvlink_recoveries,
          recoveries ? recoveries : card_.field(nvml::kLinkRecoveryEvents, link));
    }
  }

  // Older cards have the counter, and newer ones the field.
  [[nodiscard]] std::optional<double> link_errors(unsigned link, unsigned counter,
                                                  nvml::Field field) const {
    const auto count = card_.ask<Count>("nvmlDeviceGetNvLinkErrorCounter", link, counter);
    if (count) return *count;
    return card_.field(field, link);
  }

  void read_board() {
    const PciPath path = pci_path_of(driver_.sysfs, card_.pci_address());
    const unsigned mode = card_.ask("nvmlDeviceGetVirtualizationMode").value_or(0);
    board_.virtual_machine = mode == nvml::kPassthrough || mode == nvml::kVirtualGpu;
    if (!board_.virtual_machine) {
      board_.slot_width = path.slot_width;
      board_.bridge_gb_per_sec = path.bridge_gb_per_sec;
    }
    board_.chip_to_chip = card_.ask("nvmlDeviceGetC2cModeInfoV") > 0U;
    board_.nvswitch = links_to_switches(card_.active_links()) > 0;
    board_.acs = path.acs;
    board_.iommu = path.iommu;
    read_neighbours();
  }

  void read_neighbours() {
    const std::string name = card_.text("nvmlDeviceGetName");
    int alike = 0;
    for (unsigned i = 0, all = library_.get("nvmlDeviceGetCount_v2").value_or(0); i < all; ++i) {
      const nvml::Card other(
          library_, library_.get<nvml::Gpu>("nvmlDeviceGetHandleByIndex_v2", i).value_or(nullptr));
      if (other.text("nvmlDeviceGetName") != name) continue;
      if (other.partitioned()) {
        board_.partitioned_neighbour = true;
        continue;
      }
      ++alike;
      const auto up =
          std::ranges::count_if(other.link_states(), [](auto one) { return one.second; });
      board_.most_nvlinks_up = std::max(board_.most_nvlinks_up, static_cast<int>(up));
      board_.most_pcie_width = std::max<int>(
          board_.most_pcie_width, other.ask("nvmlDeviceGetCurrPcieLinkWidth").value_or(0));
    }
    board_.like_gpus = std::max(alike, 1);
  }

  void count_nvlinks(const nvml::Card& peer, PeerLink& link) const {
    const std::vector<nvml::ActiveLink> own = card_.active_links();
    if (own.empty()) return;
    const std::string address = peer.pci_address();
    link.nvlinks = std::min(links_to_switches(own), links_to_switches(peer.active_links()));
    if (!address.empty()) {
      link.nvlinks +=
          static_cast<int>(std::ranges::count(own, address, &nvml::ActiveLink::far_end));
    }
    auto speed = card_.field(nvml::kLinkSpeed, own.front().number);
    if (!(speed > 0)) speed = card_.field(nvml::kCommonLinkSpeed);
    if (speed > 0) link.gb_per_sec_of_an_nvlink = thousandths(speed);
  }

  // By architecture, since NVML's own number for the version is not the generation.
  [[nodiscard]] std::string nvlink_name() const {
    constexpr int kPascal = 6;
    constexpr int kBlackwell = 10;
    int major = 0;
    int minor = 0;
    if (!card_.tell("nvmlDeviceGetCudaComputeCapability", &major, &minor)) return "nvlink";
    return "nvlink" + std::to_string(std::min(major, kBlackwell) - kPascal + 1);
  }

  Driver driver_;
  nvml::Library library_;
  nvml::Card card_;
  std::once_flag board_read_;
  Board board_;
};

}  // namespace

std::unique_ptr<Sensors> open_gpu_sensors(const Driver& driver, const std::string& uuid) {
  return std::make_unique<NvmlSensors>(driver, uuid);
}

}  // namespace scalebench::device
