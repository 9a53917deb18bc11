#include "check/checks.hpp"

#include <algorithm>
#include <array>

namespace scalebench::check {
namespace {

using enum Level;
using enum Scope;

using rules::kClocks, rules::kCooling, rules::kNetwork, rules::kNvlink, rules::kPaths,
    rules::kReplace, rules::kReset, rules::kSlot;
using rules::Rate;

constexpr auto kChecks = std::to_array<Definition>({
    {Check::gpus, "gpus", quick, node, "GPUs",
     "See nvidia-smi and dmesg. Power the node off and on, and then reseat the card."},
    {Check::processes, "processes", quick, gpu, "processes", ""},
    {Check::xid, "xid", quick, gpu, "kinds", kReset},
    {Check::ecc, "ecc", quick, gpu, "errors", kReset},
    {Check::remapped_rows, "remapped-rows", quick, gpu, "rows", kReset},
    {Check::nvlinks, "nvlinks", quick, gpu, "links", kNvlink},
    {Check::nvlink_errors, "nvlink-errors", quick, gpu, "errors", kNvlink},
    {Check::pcie_width, "pcie-width", quick, gpu, "lanes", kSlot},
    {Check::pcie_generation, "pcie-generation", quick, gpu, "", kSlot},
    {Check::pcie_replays, "pcie-replays", quick, gpu, "replays", kSlot},
    {Check::start, "start", quick, gpu, "", kReset},
    {Check::bandwidth, "bandwidth", quick, gpu, "GB/s", kClocks, "memory", Rate::bandwidth},
    {Check::arithmetic, "arithmetic", quick, gpu, "TFLOP/s", kClocks, "fma", Rate::arithmetic},
    {Check::gemm, "gemm", quick, gpu, "TFLOP/s", kClocks, "gemm", Rate::gemm},
    {Check::host_to_gpu, "host-to-gpu", quick, gpu, "GB/s", kSlot, "transfer", Rate::host_copy},
    {Check::gpu_to_host, "gpu-to-host", quick, gpu, "GB/s", kSlot, "transfer", Rate::host_copy},
    {Check::training_step, "training-step", quick, gpu, "operations", kReset},
    {Check::throttling, "throttling", quick, gpu, "%", kCooling},
    {Check::memory_pattern, "memory-pattern", standard, gpu, "errors", kReplace},
    {Check::training_rate, "training-rate", standard, gpu, "img/s", kClocks, "training",
     Rate::training},
    {Check::peer_copy, "peer-copy", standard, gpu, "GB/s", kPaths, "transfer", Rate::peer_copy},
    {Check::temperature, "temperature", burn_in, gpu, "C", kCooling},
    {Check::fading, "fading", burn_in, gpu, "img/s", kCooling},
    {Check::silent_corruption, "silent-corruption", burn_in, gpu, "errors", kReplace},
    {Check::allreduce, "allreduce", standard, node, "GB/s", kPaths, "allreduce", Rate::allreduce},
    {Check::allgather, "allgather", standard, node, "GB/s", kPaths, "allgather", Rate::allgather},
    {Check::reduce_scatter, "reduce-scatter", standard, node, "GB/s", kPaths, "reduce-scatter",
     Rate::reduce_scatter},
    {Check::alltoall, "alltoall", standard, node, "GB/s", kPaths, "alltoall", Rate::alltoall},
    {Check::broadcast, "broadcast", standard, node, "GB/s", kPaths, "broadcast", Rate::broadcast},
    {Check::sendrecv, "sendrecv", standard, node, "GB/s", kPaths, "sendrecv", Rate::sendrecv},
    {Check::network, "network", standard, node, "GB/s", kNetwork, "allreduce", Rate::network},
});

static_assert(std::ranges::is_sorted(kChecks, {}, &Definition::check) &&
              kChecks.size() == static_cast<std::size_t>(kChecks.back().check) + 1);

}  // namespace

std::span<const Definition> all_checks() { return kChecks; }

const Definition& definition_of(Check check) { return kChecks.at(static_cast<std::size_t>(check)); }

}  // namespace scalebench::check
