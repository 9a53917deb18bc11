#pragma once

#include <optional>
#include <string>
#include <vector>

// What the operating system says of this process and its node.
namespace scalebench::cluster {

std::string host_name();

// The words of this process's command, quoted so that a shell reads them back.
std::string command_line();
std::string shell_quoted(const std::string& word);

struct HostLimits {
  std::optional<double> shared_memory_bytes;  // the size of /dev/shm
  std::optional<double> locked_memory_bytes;  // absent if unlimited
};

HostLimits host_limits();

// CPU numbers in rising order. Process 0 is the calling thread.
std::vector<int> allowed_cpus(int process = 0);

// As Linux writes it: 0-3,8.
std::string cpu_list(const std::vector<int>& cpus);

// The hardware threads of one core, at most.
inline constexpr std::size_t kOneCore = 2;

// A rank that is bound to one core gets the launcher's CPUs that are near its GPU. If too few are
// near, it gets all of them. A wider binding is assumed to be intended, and stays.
std::vector<int> widened(const std::vector<int>& own, const std::vector<int>& launchers,
                         const std::vector<int>& nearby);

// Undoes mpirun's binding to one core, for this thread and those that it starts. What srun has
// bound stays so, as the other cores may be another job's.
void widen_binding(const std::vector<int>& nearby);

// Moves all threads of this process. If the system refuses, they stay where they are.
void bind_to_cpus(const std::vector<int>& cpus);

}  // namespace scalebench::cluster
