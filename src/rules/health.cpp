#include "rules/health.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "cards/gpu_catalogue.hpp"
#include "results/naming.hpp"
#include "text/text.hpp"

namespace scalebench::rules {
namespace {

// Those for which NVIDIA's Xid catalogue asks for a reset, a reboot or a repair, or which it calls
// fatal or a halt. 92 is here too, because it comes before worse errors.
constexpr auto kFaultXids = std::to_array<std::pair<std::size_t, std::string_view>>({
    {46, "it stopped processing"},
    {48, "a double-bit ECC error"},
    {54, "a power cable is not connected"},
    {62, "a halt of its micro-controller"},
    {64, "a failure to remap a row"},
    {74, "an NVLink error"},
    {79, "it fell off the bus"},
    {92, "many single-bit ECC errors"},
    {95, "an uncontained ECC error"},
    {109, "a timeout in a context switch"},
    {110, "a security fault"},
    {119, "a timeout of its GSP"},
    {120, "an error of its GSP"},
    {136, "a link failed to train"},
    {140, "an unrecovered ECC error"},
    {143, "a failure to start"},
    {151, "a failure to rotate its keys"},
    {154, "the driver asked for a reset or a reboot"},
    {155, "an NVLink error"},
    {156, "a part of it was retired"},
    {158, "a fatal timeout"},
    {167, "a fatal PCIe timeout"},
    {169, "a halt of its micro-controller"},
});

// An application's own mistakes cause these. 45 follows when a process is killed.
constexpr auto kApplicationXids = std::to_array<std::size_t>({13, 31, 43, 45});

std::vector<std::string> logged_faults(const device::Xids& xids) {
  std::vector<std::string> faults;
  for (std::size_t number = 0; number < xids.logged.size(); ++number) {
    if (!xids.logged.test(number)) continue;
    const auto* known =
        std::ranges::find(kFaultXids, number, [](const auto& one) { return one.first; });
    if (known != kFaultXids.end()) {
      faults.push_back(fmt::format("Xid {} ({})", number, known->second));
    } else if (xids.fatal.test(number)) {
      faults.push_back(fmt::format("Xid {} (which the driver calls fatal)", number));
    }
  }
  if (xids.fatal_switch_error) {
    faults.push_back(
        fmt::format("SXid {} (a fatal error of an NVSwitch)", *xids.fatal_switch_error));
  }
  return faults;
}

Verdict judge_other_xids(device::Xids xids) {
  if (xids.logged.none()) return {Status::pass, "", 0, 0};
  for (const std::size_t number : kApplicationXids) xids.logged.reset(number);
  if (xids.logged.none()) return {Status::pass, "Its only Xids are an application's own.", 0, 0};
  std::vector<std::size_t> unknown;
  for (std::size_t number = 0; number < xids.logged.size(); ++number) {
    if (xids.logged.test(number)) unknown.push_back(number);
  }
  return {Status::skip,
          fmt::format("The kernel's log has Xid {}, which need not be the hardware's fault. See "
                      "NVIDIA's Xid catalogue.",
                      fmt::join(unknown, ", "))};
}

// For a card that the catalogue lacks. A PCIe card with as many links as the H20 says so in its
// name.
bool is_named_as_a_module(const std::string& gpu, int ports) {
  constexpr int kLinksOfAModule = 18;
  return text::contains(gpu, "SXM") ||
         (ports >= kLinksOfAModule && !text::contains(gpu, "PCI") && !text::contains(gpu, "NVL"));
}

}  // namespace

Verdict judge_xids(const Sensed& sensed) {
  const std::vector<std::string> faults = logged_faults(sensed.xids.value_or(device::Xids{}));
  const int action = sensed.health.recovery_action.value_or(0);
  if (faults.empty() && action == 0) {
    if (sensed.xids) return judge_other_xids(*sensed.xids);
    return {Status::skip, "The kernel's log cannot be read; root can read it."};
  }
  Verdict verdict = failure("", kReset, std::max<double>(std::ssize(faults), 1), 0);
  if (!faults.empty()) {
    verdict.message = fmt::format("The kernel's log has {}.", fmt::join(faults, " and "));
  }
  if (action != 0) {
    add_sentence(verdict.message,
                 "The driver asks for a recovery action, which nvidia-smi -q names.");
  }
  constexpr std::array kReboots{2, 7};  // as NVML numbers the actions
  if (std::ranges::count(kReboots, action) > 0 ||
      (sensed.xids && sensed.xids->fatal_switch_error)) {
    verdict.advice = "Reboot the node, and have it repaired if the fault returns.";
  }
  return verdict;
}

Verdict judge_ecc(const Sensed& sensed) {
  const device::Health& health = sensed.health;
  const std::optional<int> errors = sensed.condition.uncorrected_ecc_errors;
  const int lifetime = health.lifetime_ecc_errors.value_or(0);
  if (health.sram_threshold_exceeded == true) {
    return failure("Its SRAM has had more errors than NVIDIA's threshold allows.", kReplace,
                   std::max({lifetime, errors.value_or(0), 1}), 0);
  }
  if (!errors) return {Status::skip, "ECC is off, or the driver does not report it."};
  if (*errors > 0) {
    return failure(fmt::format("Its memory has had {} that ECC could not correct.",
                               results::counted(*errors, "error")),
                   kReset, *errors, 0);
  }
  const std::string earlier = lifetime == 0
                                  ? ""
                                  : fmt::format("It had {} before the driver was last loaded.",
                                                results::counted(lifetime, "uncorrected error"));
  // The driver is then unloaded whenever the GPU is idle, and each load clears the count.
  if (health.persistent == false && health.lifetime_ecc_errors != 0) {
    Verdict verdict{Status::skip, earlier};
    add_sentence(verdict.message,
                 "Persistence mode is off, so the count of recent errors is lost between jobs. "
                 "nvidia-persistenced keeps it.");
    return verdict;
  }
  return {Status::pass, earlier, 0, 0};
}

Verdict judge_remapped_rows(const device::Health& health) {
  if (!health.repair_pending) return {Status::skip, "The driver does not report it."};
  const double rows = health.remapped_rows ? *health.remapped_rows : results::kNoFigure;
  if (health.repair_failed == true) {
    return failure("A bad row of its memory could not be remapped.", kReplace, rows);
  }
  if (*health.repair_pending) {
    return failure("Bad memory waits for a reset, to be taken out of use.", kReset, rows);
  }
  return {Status::pass, "", rows};
}

Verdict judge_nvlinks(const std::string& gpu, const device::Health& health,
                      const device::Board& board) {
  constexpr int kWholeBoard = 8;
  if (health.partitioned) {
    return {Status::skip, "The driver reports the links of a GPU in MIG mode as down."};
  }
  if (!health.nvlinks_up) return {Status::skip, "The driver reports no NVLink."};
  const int up = *health.nvlinks_up;
  const int ports = health.nvlinks.value_or(up);
  const analysis::GpuSpec* listed = analysis::find_gpu(gpu);
  const int of_model = listed == nullptr ? 0 : std::min(listed->board_nvlinks, ports);
  const bool module = of_model > 0 || is_named_as_a_module(gpu, ports);
  const auto unknown = [&](const char* why) -> Verdict {
    return {Status::skip, why, static_cast<double>(up)};
  };

  int expected = std::max({of_model, board.most_nvlinks_up, up});
  if (expected == 0 && module) expected = ports;
  const char* source =
      of_model > 0 || board.most_nvlinks_up == 0 ? "the model's links" : "the node's like GPUs";
  if (up > 0 && up == expected && (board.like_gpus > 1 || up == ports)) {
    return {Status::pass, "", static_cast<double>(up), static_cast<double>(expected), source};
  }
  if (up == expected || (up == 0 && (!module || board.like_gpus == 1))) {
    return unknown(up == 0 ? "None of its links is connected, as on a card with no bridge or peer."
                           : "It is not known how many of its links are connected.");
  }
  if (board.partitioned_neighbour && !board.nvswitch && up > 0) {
    return unknown("The driver reports its links to a GPU in MIG mode as down.");
  }
  // One link that is down, out of a module's many, is no partition of the board.
  const bool partition = of_model == 0 || (up == board.most_nvlinks_up && 3 * up <= 2 * of_model);
  if (board.virtual_machine && module && board.like_gpus < kWholeBoard && partition) {
    return unknown("This virtual machine has only a part of the board, and so of its links.");
  }
  return failure(up == 0 ? fmt::format("All its {} NVLinks are down.", expected)
                         : fmt::format("Only {} of its {} NVLinks are up.", up, expected),
                 kNvlink, up, expected, source);
}

Verdict judge_nvlink_errors(const Sensed& before, const Sensed& after) {
  const std::optional<double> earlier = before.health.nvlink_recoveries;
  if (!earlier) return {Status::skip, "The driver does not report it."};
  const auto growth = [&](std::optional<double> device::Health::* counter) {
    return std::fmax((after.health.*counter).value_or(results::kNoFigure) -
                         (before.health.*counter).value_or(results::kNoFigure),
                     0);
  };
  const double recoveries = growth(&device::Health::nvlink_recoveries);
  const double replays = growth(&device::Health::nvlink_replays);
  if (recoveries + replays > 0) {
    return failure(
        fmt::format("Its NVLinks had {:.0f} recoveries and {:.0f} replays during the check.",
                    recoveries, replays),
        kNvlink, recoveries + replays, 0);
  }
  // The counter may be months old, so it proves no present fault.
  if (*earlier > 0) {
    return {Status::skip,
            fmt::format("Its NVLinks had {:.0f} recoveries before the check.", *earlier)};
  }
  return {Status::pass, "", 0, 0};
}

}  // namespace scalebench::rules
