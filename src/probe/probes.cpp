#include "probe/probes.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <string_view>
#include <utility>

#include "cluster/collectives.hpp"
#include "probe/probing.hpp"
#include "results/packing.hpp"

namespace scalebench::measure {
namespace {

void probe_gemm(Probing& probing) {
  using enum plan::Precision;
  for (const plan::Precision precision : {fp64, fp32, tf32, fp16, fp16_true, bf16, fp8}) {
    for (const int order : {1024, 4096, 7168}) {
      if (order > probing.limits.matrix_order) continue;
      probing.add(
          name_of(precision), order, kTeraflops,
          [&] { return probing.prober.gemm(precision, order); },
          order > 1024 ? Sampling::sustained : Sampling::back_to_back);
    }
  }
}

void probe_fma(Probing& probing) {
  using enum plan::Precision;
  for (const plan::Precision precision : {fp64, fp32, fp16}) {
    probing.add(name_of(precision), results::kNoFigure, kTeraflops,
                [&] { return probing.prober.fma(storage_type(precision)); });
  }
}

void probe_memory(Probing& probing) {
  using enum device::Traffic;
  for (const auto& kind : {std::pair{"read", read}, std::pair{"write", write},
                           std::pair{"copy", copy}, std::pair{"triad", triad}}) {
    for (std::size_t bytes = kMiB; bytes <= probing.limits.bytes; bytes *= 4) {
      probing.add(kind.first, bytes, kGigabytes,
                  [&] { return probing.prober.memory(kind.second, bytes); });
    }
  }
}

void probe_complex_multiply(Probing& probing) {
  const auto add = [&](const char* variant, device::Warmth warmth, std::size_t bytes,
                       Sampling sampling) {
    probing.add(
        variant, bytes, kGigabytes, [&] { return probing.prober.complex_multiply(warmth, bytes); },
        sampling);
  };
  add("first-launch", device::Warmth::first_launch, 12 * kMiB, Sampling::once);
  add("cold", device::Warmth::cold, 12 * kMiB, Sampling::one_by_one);
  add("warm", device::Warmth::warm, 12 * kMiB, Sampling::back_to_back);
  add("launch", device::Warmth::warm, 24 * kKiB, Sampling::back_to_back);
}

void probe_occupancy(Probing& probing) {
  for (const std::size_t kib : {4, 8, 16, 32, 48, 64, 96, 128}) {
    if (kib * kKiB > probing.limits.shared_bytes && !probing.cases.empty()) break;
    probing.add("shared-memory", kib * kKiB, kGigabytes,
                [&] { return probing.prober.occupancy(kib * kKiB); });
  }
}

template <cluster::CollectiveKind kKind>
constexpr std::pair<std::string_view, void (*)(Probing&)> kCollective{
    name_of(kKind), [](Probing& probing) { probe_collective(probing, kKind); }};

// A node's GPUs take turns, since they share its buses.
void probe_transfer(Probing& probing) {
  constexpr std::size_t kBytes = 64 * kMiB;
  cluster::Group& world = probing.job.world;
  const auto node = world.split(probing.node_of(world.rank()), world.rank());
  for (int turn = 0; turn < node->size(); ++turn) {
    cluster::barrier(*node);
    if (turn != node->rank()) continue;
    device::Prober& prober = probing.prober;
    probing.add("host-to-gpu", kBytes, kGigabytes,
                [&] { return prober.host_transfer(device::Direction::to_gpu, kBytes); });
    probing.add("gpu-to-host", kBytes, kGigabytes,
                [&] { return prober.host_transfer(device::Direction::to_host, kBytes); });
    for (int peer = 0; peer < world.size(); ++peer) {
      if (peer == world.rank() || probing.node_of(peer) != probing.node_of(world.rank())) continue;
      const std::string& uuid = probing.job.system.ranks.at(peer).uuid;
      results::ProbeCase& added = probing.add("gpu-to-gpu", kBytes, kGigabytes,
                                              [&] { return prober.peer_transfer(uuid, kBytes); });
      added.gpus = 2;
      added.peer = peer;
    }
  }
}

// Transfers come last, because they leave a CUDA context on every peer GPU.
constexpr auto kProbes = std::to_array<std::pair<std::string_view, void (*)(Probing&)>>({
    {"gemm", probe_gemm},
    {"fma", probe_fma},
    {"memory", probe_memory},
    {"complex-multiply", probe_complex_multiply},
    {"occupancy", probe_occupancy},
    kCollective<cluster::CollectiveKind::allreduce>,
    kCollective<cluster::CollectiveKind::allgather>,
    kCollective<cluster::CollectiveKind::reduce_scatter>,
    kCollective<cluster::CollectiveKind::alltoall>,
    kCollective<cluster::CollectiveKind::broadcast>,
    kCollective<cluster::CollectiveKind::sendrecv>,
    {"transfer", probe_transfer},
});

}  // namespace

std::vector<std::string> probe_names() {
  std::vector<std::string> names;
  for (const auto& probe : kProbes) names.emplace_back(probe.first);
  return names;
}

std::unique_ptr<device::Prober> open_prober(const Job& job) {
  return job.options.device == device::Kind::cpu ? device::open_cpu_prober()
                                                 : device::open_cuda_prober();
}

results::Probe run_probe(Job& job, device::Prober& prober, const std::string& name,
                         const std::vector<int>& counts, const std::string& label) {
  CollectiveProbes collectives;
  return run_probe(job, prober, name, counts, label, collectives);
}

results::Probe run_probe(Job& job, device::Prober& prober, const std::string& name,
                         const std::vector<int>& counts, const std::string& label,
                         CollectiveProbes& collectives) {
  job.say("probing " + name);
  job.enter("the " + name + " probe", "");
  job.show({.name = "probing " + name});
  Probing probing{job, prober, counts, collectives};
  for (const auto& [known, probe] : kProbes) {
    if (known == name) or_abort(job, job.world, [&, run = probe] { run(probing); });
  }
  results::Probe probe{
      .name = name,
      .label = label.empty() ? gpu_name(job) : label,
      .gpu = gpu_name(job),
      .source = job.shared_gpu ? results::Source::shared_gpu : results::Source::measured};
  for (const std::string& bytes : job.world.gather(results::pack(probing.cases))) {
    std::ranges::move(results::unpack<std::vector<results::ProbeCase>>(bytes),
                      std::back_inserter(probe.cases));
  }
  return probe;
}

}  // namespace scalebench::measure
