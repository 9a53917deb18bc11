#include "check/judge/rules.hpp"
#include "rules/health.hpp"
#include "rules/load.hpp"

namespace scalebench::check {
namespace {

Outcome not_loaded(const GpuEvidence& gpu) {
  return {Status::skip, gpu.stopped.empty() ? "The GPU had no load." : gpu.stopped};
}

Outcome processes(const GpuEvidence& gpu) {
  const std::optional<int> count = gpu.before->condition.processes;
  if (!count) return {Status::skip, "The driver does not report it."};
  return {*count == 0 ? Status::pass : Status::skip, *count == 0 ? "" : gpu.stopped,
          static_cast<double>(*count), 0};
}

Outcome throttling(const GpuEvidence& gpu) {
  const Outcome first = rules::judge_throttling(gpu.load);
  return first.status == Status::fail || !gpu.burn ? first : rules::judge_throttling(*gpu.burn);
}

}  // namespace

std::optional<Outcome> judge_sensors(Check check, const GpuEvidence& gpu) {
  if (!gpu.before) return std::nullopt;
  const Sensed& latest = gpu.after ? *gpu.after : *gpu.before;
  // An idle card may drop to the first PCIe generation, and to fewer lanes.
  const bool loaded = gpu.rates.contains(Check::gemm);
  switch (check) {
    case Check::processes:
      return processes(gpu);
    case Check::xid:
      return rules::judge_xids(latest);
    case Check::ecc:
      return rules::judge_ecc(latest);
    case Check::remapped_rows:
      return rules::judge_remapped_rows(latest.health);
    case Check::nvlinks:
      return rules::judge_nvlinks(gpu.gpu.name, latest.health, gpu.board);
    case Check::nvlink_errors:
      return rules::judge_nvlink_errors(*gpu.before, latest);
    case Check::pcie_width: {
      const Outcome width = rules::judge_pcie_width(gpu.load, gpu.board);
      return loaded || width.status == Status::pass ? width : not_loaded(gpu);
    }
    case Check::pcie_generation:
      return loaded ? rules::judge_pcie_generation(gpu.load, gpu.board) : not_loaded(gpu);
    case Check::pcie_replays:
      return gpu.after ? rules::judge_pcie_replays(*gpu.before, latest, gpu.load) : not_loaded(gpu);
    case Check::throttling:
      return loaded ? throttling(gpu) : not_loaded(gpu);
    case Check::temperature:
      return gpu.burn ? rules::judge_temperature(*gpu.burn, gpu.before->health) : not_loaded(gpu);
    default:
      return std::nullopt;
  }
}

}  // namespace scalebench::check
