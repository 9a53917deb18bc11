#include "job/launch_checks.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <utility>

namespace scalebench::measure {
namespace {

constexpr double kMiB = 1 << 20;
constexpr double kEnoughSharedMemory = 512 * kMiB;
constexpr double kEnoughLockedMemory = 1024 * kMiB;
constexpr int kMostWarningsOfAKind = 8;

constexpr std::string_view kReboot =
    "The driver's libraries and its kernel module differ, as after an upgrade: reboot";
constexpr std::string_view kLockedMemory =
    "Raise the limit on locked memory: ulimit -l unlimited, or docker --ulimit memlock=-1";
constexpr std::string_view kSharedMemory = "Give the container more: docker --shm-size=1g";
constexpr std::string_view kEcc =
    "Reset the GPU (nvidia-smi --gpu-reset) or reboot, and replace it if the errors return";

// Each fix is found by some words of the error message from CUDA, NVML or NCCL.
constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kFixes{{
    {"unsupported display driver", kReboot},
    {"forward compatibility was attempted", kReboot},
    {"library version mismatch", kReboot},
    {"system not yet initialized",
     "Start the fabric manager: systemctl start nvidia-fabricmanager"},
    {"uncorrectable ECC", kEcc},
    {"ibv_reg_mr", kLockedMemory},
    {"ibv_create_", kLockedMemory},
    {"/dev/shm/nccl", kSharedMemory},
    {"no socket interface", "Name the network in NCCL_SOCKET_IFNAME"},
    {"No route to host", "Name the network in NCCL_SOCKET_IFNAME"},
    {"busy or unavailable", "The GPU is in exclusive mode and another process has it"},
}};

}  // namespace

std::optional<int> other_processes(const device::Condition& condition, int ranks_on_gpu) {
  if (!condition.processes) return std::nullopt;
  return std::max(0, *condition.processes - ranks_on_gpu);
}

std::optional<results::Warning> busy_warning(const std::string& host, const std::string& uuid,
                                             std::optional<int> other_processes) {
  if (other_processes.value_or(0) == 0) return std::nullopt;
  return results::Warning{
      "busy_gpu",
      fmt::format("{} on {} is also used by {} other process{}; nvidia-smi lists what to stop.",
                  uuid, host, *other_processes, *other_processes == 1 ? "" : "es"),
      uuid, true};
}

std::vector<results::Warning> leave_out_old_gpus(std::vector<device::DeviceInfo>& gpus,
                                                 const std::string& host) {
  constexpr int kPascal = 60;
  const auto is_old = [](const device::DeviceInfo& gpu) {
    return gpu.compute_capability < kPascal;
  };
  std::vector<results::Warning> warnings;
  if (std::ranges::all_of(gpus, is_old)) return warnings;
  for (const device::DeviceInfo& gpu : gpus) {
    if (!is_old(gpu)) continue;
    warnings.push_back(
        {"old_gpu",
         fmt::format("The {} on {} is older than Pascal, so it is left out.", gpu.name, host)});
  }
  std::erase_if(gpus, is_old);
  return warnings;
}

std::vector<results::Warning> surroundings_warnings(const Surroundings& here) {
  std::vector<results::Warning> warnings;
  if (const auto busy =
          busy_warning(here.host, here.uuid, other_processes(here.condition, here.ranks_on_gpu))) {
    warnings.push_back(*busy);
  }
  if (here.peer_hidden) {
    warnings.push_back(
        {"hidden_peers",
         fmt::format(
             "The ranks on {} cannot see each other's GPUs, so NCCL may fail or take a slow "
             "path. Use --gpus-per-node with --gpu-bind=none, not --gpus-per-task.",
             here.host)});
  }
  if (here.cpus <= cluster::kOneCore && (here.nodes > 1 || here.ranks_on_node > 1)) {
    warnings.push_back(
        {"narrow_binding",
         fmt::format("A rank on {} is bound to one core, which slows NCCL. Use mpirun "
                     "--bind-to none, or srun --cpus-per-task=4 or more.",
                     here.host)});
  }
  const double shared = here.limits.shared_memory_bytes.value_or(kEnoughSharedMemory);
  if (here.ranks_on_node > 1 && shared < kEnoughSharedMemory) {
    warnings.push_back({"small_shm", fmt::format("/dev/shm on {} holds only {:.0f} MiB, too little "
                                                 "for NCCL. {}.",
                                                 here.host, shared / kMiB, kSharedMemory)});
  }
  const double locked = here.limits.locked_memory_bytes.value_or(kEnoughLockedMemory);
  if (here.nodes > 1 && here.rdma && locked < kEnoughLockedMemory) {
    warnings.push_back({"locked_memory", fmt::format("{} may lock only {:.3g} MiB, too little for "
                                                     "InfiniBand. {}.",
                                                     here.host, locked / kMiB, kLockedMemory)});
  }
  return warnings;
}

std::optional<results::Warning> mixed_warning(const std::vector<cluster::RankView>& views,
                                              const std::vector<results::RankRecord>& ranks,
                                              bool selected) {
  std::set<std::string> used;
  for (const results::RankRecord& rank : ranks) used.insert(rank.gpu);
  std::set<std::string> seen;
  for (const cluster::RankView& view : views) {
    for (const cluster::VisibleGpu& gpu : view.gpus) seen.insert(gpu.name);
  }
  if (used.size() > 1) {
    return results::Warning{
        "mixed_gpus", fmt::format("This run mixes {}, so the slowest sets the pace. Choose one "
                                  "kind with --select-gpus.",
                                  fmt::join(used, " and "))};
  }
  if (selected || seen.size() < 2) return std::nullopt;
  return results::Warning{"mixed_gpus",
                          fmt::format("Of {}, this run uses {}. Choose with --select-gpus.",
                                      fmt::join(seen, " and "), *used.begin())};
}

std::vector<std::string> differences(const Settings& first, const std::string& first_place,
                                     const Settings& second, const std::string& second_place) {
  const auto value = [](const Settings& settings, const std::string& key) {
    const auto found = settings.find(key);
    return found == settings.end() || found->second.empty() ? "unset" : found->second;
  };
  Settings all = first;
  all.insert(second.begin(), second.end());
  std::vector<std::string> found;
  for (const auto& [key, either] : all) {
    if (value(first, key) == value(second, key)) continue;
    found.push_back(fmt::format("{} is {} {} but {} {}", key, value(first, key), first_place,
                                value(second, key), second_place));
  }
  return found;
}

std::string first_disagreement(const std::vector<Settings>& settings,
                               const std::vector<cluster::RankView>& views) {
  const auto place = [&](std::size_t rank) {
    return fmt::format("for rank {} on {}", rank, views[rank].host);
  };
  for (std::size_t rank = 1; rank < settings.size(); ++rank) {
    const auto found = differences(settings.front(), place(0), settings[rank], place(rank));
    if (!found.empty()) return fmt::format("{}", fmt::join(found, "; "));
  }
  return {};
}

std::vector<results::Warning> abridged(const std::vector<results::Warning>& warnings) {
  std::vector<results::Warning> kept;
  std::set<std::string> texts;
  std::map<std::string, int> counts;
  std::map<std::string, std::size_t> last_kept;
  for (const results::Warning& warning : warnings) {
    if (!texts.insert(warning.text).second) continue;
    if (++counts[warning.kind] > kMostWarningsOfAKind) continue;
    last_kept[warning.kind] = kept.size();
    kept.push_back(warning);
  }
  for (const auto& [kind, count] : counts) {
    if (count <= kMostWarningsOfAKind) continue;
    kept[last_kept[kind]].text +=
        fmt::format(" There are {} more like this.", count - kMostWarningsOfAKind);
  }
  return kept;
}

std::string_view fix_for(const std::string& error) {
  for (const auto& [symptom, fix] : kFixes) {
    if (error.find(symptom) != std::string::npos) return fix;
  }
  return {};
}

std::string with_fix(const std::string& error) {
  const std::string_view fix = fix_for(error);
  return fix.empty() ? error : fmt::format("{}. {}", error, fix);
}

}  // namespace scalebench::measure
