#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "device/prober.hpp"
#include "job/job.hpp"
#include "results/records.hpp"

namespace scalebench::measure {

inline constexpr std::size_t kSmallestCollectiveBytes = 8;
inline constexpr std::size_t kLargestCollectiveBytes = std::size_t{16} << 30;

// What the probes of the collectives share. It must not outlive the job.
struct CollectiveProbes {
  std::optional<std::size_t> largest_bytes;  // within the two limits above; 128 MiB when absent
  bool every_count = false;  // otherwise only allreduce runs on fewer GPUs than the largest count

  // Of the world's first ranks. Connecting takes seconds, so it is kept for the next probe.
  struct Connection {
    int ranks = 0;
    std::unique_ptr<cluster::Group> group;  // both are null on the other ranks
    std::unique_ptr<device::Communicator> communicator;
  } connection;
};

// In the order in which they run.
std::vector<std::string> probe_names();

std::unique_ptr<device::Prober> open_prober(const Job& job);

// Collective over the world. Rank 0 gets every rank's cases. `counts` are the collectives' GPU
// counts, and an empty label stands for the GPU's name. What the sensors show of a fault is added
// to the job's warnings.
results::Probe run_probe(Job& job, device::Prober& prober, const std::string& name,
                         const std::vector<int>& counts, const std::string& label);
results::Probe run_probe(Job& job, device::Prober& prober, const std::string& name,
                         const std::vector<int>& counts, const std::string& label,
                         CollectiveProbes& collectives);

}  // namespace scalebench::measure
