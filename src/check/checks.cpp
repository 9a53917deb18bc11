#include "check/checks.hpp"

#include <algorithm>
#include <array>

namespace scalebench::check {
namespace {

using enum Level;
using enum Scope;

// Healthy cards of one model differ by up to a tenth, and a card at 80% must fail.
constexpr double kGpuFloor = 0.85;

// Links differ more, and one that has lost half its lanes gives half.
constexpr double kLinkFloor = 0.65;

constexpr std::string_view kReset =
    "Reset the GPU with nvidia-smi --gpu-reset, and replace it if the fault returns.";
constexpr std::string_view kReplace = "Take the GPU out of service, and have it replaced.";
constexpr std::string_view kClocks =
    "Check its clocks, power limit and cooling with nvidia-smi -q.";
constexpr std::string_view kCooling = "Check its cooling and its power supply.";
constexpr std::string_view kSlot = "Reseat the card, and check its slot, its riser and the BIOS.";
constexpr std::string_view kNvlink =
    "See nvidia-smi nvlink --status. Reset the GPUs, and then check the bridge or the board.";
constexpr std::string_view kPaths = "Check the paths between the GPUs with nvidia-smi topo -m.";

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
    {Check::bandwidth, "bandwidth", quick, gpu, "GB/s", kClocks, "memory", kGpuFloor},
    {Check::arithmetic, "arithmetic", quick, gpu, "TFLOP/s", kClocks, "fma", kGpuFloor},
    {Check::gemm, "gemm", quick, gpu, "TFLOP/s", kClocks, "gemm", kGpuFloor},
    {Check::host_to_gpu, "host-to-gpu", quick, gpu, "GB/s", kSlot, "transfer", kLinkFloor},
    {Check::gpu_to_host, "gpu-to-host", quick, gpu, "GB/s", kSlot, "transfer", kLinkFloor},
    {Check::training_step, "training-step", quick, gpu, "operations", kReset},
    {Check::throttling, "throttling", quick, gpu, "%", kCooling},
    {Check::memory_pattern, "memory-pattern", standard, gpu, "errors", kReplace},
    {Check::training_rate, "training-rate", standard, gpu, "img/s", kClocks, "training", kGpuFloor},
    {Check::peer_copy, "peer-copy", standard, gpu, "GB/s", kPaths, "transfer", kLinkFloor},
    {Check::temperature, "temperature", burn_in, gpu, "C", kCooling},
    {Check::fading, "fading", burn_in, gpu, "img/s", kCooling},
    {Check::silent_corruption, "silent-corruption", burn_in, gpu, "errors", kReplace},
    {Check::allreduce, "allreduce", standard, node, "GB/s", kPaths, "allreduce", kGpuFloor},
    {Check::allgather, "allgather", standard, node, "GB/s", kPaths, "allgather", kLinkFloor},
    {Check::reduce_scatter, "reduce-scatter", standard, node, "GB/s", kPaths, "reduce-scatter",
     kLinkFloor},
    {Check::alltoall, "alltoall", standard, node, "GB/s", kPaths, "alltoall", kLinkFloor},
    {Check::broadcast, "broadcast", standard, node, "GB/s", kPaths, "broadcast", kLinkFloor},
    {Check::sendrecv, "sendrecv", standard, node, "GB/s", kPaths, "sendrecv", kLinkFloor},
    {Check::network, "network", standard, node, "GB/s",
     "Check the node's network adapters, cables and switch ports.", "allreduce", kLinkFloor},
});

static_assert(std::ranges::is_sorted(kChecks, {}, &Definition::check) &&
              kChecks.size() == static_cast<std::size_t>(kChecks.back().check) + 1);

}  // namespace

std::span<const Definition> all_checks() { return kChecks; }

const Definition& definition_of(Check check) { return kChecks.at(static_cast<std::size_t>(check)); }

}  // namespace scalebench::check
