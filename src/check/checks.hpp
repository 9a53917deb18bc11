#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "results/records.hpp"
#include "rules/expectations.hpp"
#include "rules/verdict.hpp"

// The list of checks, and what each comes to. docs/check.md gives their rules.
namespace scalebench::check {

enum class Level : std::uint8_t { quick, standard, burn_in };
using Status = results::CheckStatus;

// In the order of the output.
enum class Check : std::uint8_t {
  gpus,
  processes,
  xid,
  ecc,
  remapped_rows,
  nvlinks,
  nvlink_errors,
  pcie_width,
  pcie_generation,
  pcie_replays,
  start,
  bandwidth,
  arithmetic,
  gemm,
  host_to_gpu,
  gpu_to_host,
  training_step,
  throttling,
  memory_pattern,
  training_rate,
  peer_copy,
  temperature,
  fading,
  silent_corruption,
  allreduce,
  allgather,
  reduce_scatter,
  alltoall,
  broadcast,
  sendrecv,
  network,
};

enum class Scope : std::uint8_t { gpu, node };

struct Definition {
  Check check;
  std::string_view name;
  Level level;
  Scope scope;
  std::string_view unit;
  std::string_view advice;  // for a failure that has none of its own
  // These two are for a rate. The first is its probe's name in a results file.
  std::string_view probe{};
  rules::Rate rate{};
};

std::span<const Definition> all_checks();
const Definition& definition_of(Check check);

using Outcome = rules::Verdict;

// A check of a whole node has no `gpu`, `uuid` or `pci_address`.
struct Row {
  std::string host, gpu, uuid, pci_address;
  Check check = Check::gpus;
  Outcome outcome;
};

}  // namespace scalebench::check
