#include "probe/probes.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <string_view>
#include <utility>

#include "cluster/collectives.hpp"
#include "job/hardware_warnings.hpp"
#include "probe/links_in_hand.hpp"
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
    device::Sensors& sensors = probing.job.sensors;
    for (const auto& way : {std::pair{"host-to-gpu", device::Direction::to_gpu},
                            std::pair{"gpu-to-host", device::Direction::to_host}}) {
      note_host_link(probing.add(way.first, kBytes, kGigabytes,
                                 [&] { return prober.host_transfer(way.second, kBytes); }),
                     sensors);
    }
    for (int peer = 0; peer < world.size(); ++peer) {
      if (peer == world.rank() || probing.node_of(peer) != probing.node_of(world.rank())) continue;
      const std::string& uuid = probing.job.system.ranks.at(peer).uuid;
      results::ProbeCase& added = probing.add("gpu-to-gpu", kBytes, kGigabytes,
                                              [&] { return prober.peer_transfer(uuid, kBytes); });
      added.gpus = 2;
      added.peer = peer;
      if (!probing.job.shared_gpu) note_peer_link(added, sensors.link_to(uuid));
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

// Later probes would repeat a warning, with other figures.
void warn_once(Job& job, const results::Warning& warning) {
  const bool known = std::ranges::any_of(job.warnings, [&](const results::Warning& other) {
    return other.kind == warning.kind && other.uuid == warning.uuid &&
           other.hardware >= warning.hardware;
  });
  if (!known) job.warnings.push_back(warning);
}

// Collective. Gives the rules what the sensors showed during this rank's own cases.
void judge_load(Probing& probing, std::vector<TimedReading> readings, bool sustained) {
  Job& job = probing.job;
  std::vector<results::Warning> own;
  if (!probing.readings.empty()) {
    readings.insert(readings.begin(), probing.readings.begin(), probing.readings.end());
    const rules::Load load = load_of(readings);
    own = load_warnings(job.system.ranks.at(job.world.rank()), load, job.sensors.board());
    for (results::ProbeCase& one : probing.cases) {
      if (sustained) one.power_limited = rules::power_limited(load);
    }
  }
  for (const std::string& bytes : job.world.gather(results::pack(own))) {
    for (const auto& one : results::unpack<std::vector<results::Warning>>(bytes))
      warn_once(job, one);
  }
}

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
  Telemetry telemetry(job.sensors);
  for (const auto& [known, probe] : kProbes) {
    if (known == name) or_abort(job, job.world, [&, run = probe] { run(probing); });
  }
  judge_load(probing, telemetry.stop(), name == "gemm");
  results::Probe probe{
      .name = name,
      .label = label.empty() ? gpu_name(job) : label,
      .gpu = gpu_name(job),
      .source = job.shared_gpu ? results::Source::shared_gpu : results::Source::measured};
  for (const std::string& bytes : job.world.gather(results::pack(probing.cases))) {
    std::ranges::move(results::unpack<std::vector<results::ProbeCase>>(bytes),
                      std::back_inserter(probe.cases));
  }
  const std::vector<device::NetworkPort> ports = job.sensors.network_ports();
  for (const results::ProbeCase& one : probe.cases) {
    const auto warning = transport_warning(one.transports, one.nodes.value_or(1), ports);
    if (warning && !job.shared_gpu) warn_once(job, *warning);
  }
  return probe;
}

}  // namespace scalebench::measure
