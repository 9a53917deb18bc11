#include "cluster/host.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string_view>

namespace scalebench::cluster {

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

std::string command_line() {
  std::ifstream words("/proc/self/cmdline");
  std::string line;
  for (std::string word; std::getline(words, word, '\0');) {
    line += (line.empty() ? "" : " ") + shell_quoted(word);
  }
  return line;
}

std::string shell_quoted(const std::string& word) {
  const auto plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("-_./=,:+@").find(letter) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return quoted + "'";
}

HostLimits host_limits() {
  HostLimits limits;
  if (struct statvfs shm{}; statvfs("/dev/shm", &shm) == 0 && shm.f_blocks > 0) {
    limits.shared_memory_bytes = static_cast<double>(shm.f_blocks * shm.f_frsize);
  }
  if (rlimit locked{};
      getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur != RLIM_INFINITY) {
    limits.locked_memory_bytes = static_cast<double>(locked.rlim_cur);
  }
  return limits;
}

std::vector<int> allowed_cpus(int process) {
  cpu_set_t set{};
  sched_getaffinity(process, sizeof(set), &set);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

std::string cpu_list(const std::vector<int>& cpus) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", cpus[first]);
    if (last > first) text += fmt::format("-{}", cpus[last]);
  }
  return text;
}

std::vector<int> widened(const std::vector<int>& own, const std::vector<int>& launchers,
                         const std::vector<int>& nearby) {
  if (own.size() > kOneCore || launchers.size() <= own.size()) return own;
  std::vector<int> near;
  std::ranges::set_intersection(launchers, nearby, std::back_inserter(near));
  return near.size() > kOneCore ? near : launchers;
}

void widen_binding(const std::vector<int>& nearby) {
  if (std::getenv("OMPI_COMM_WORLD_RANK") == nullptr) return;
  cpu_set_t set{};
  for (const int cpu : widened(allowed_cpus(), allowed_cpus(getppid()), nearby)) CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof(set), &set);  // if it is refused, a later check warns
}

void bind_to_cpus(const std::vector<int>& cpus) {
  cpu_set_t set{};
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    sched_setaffinity(std::stoi(thread.path().filename()), sizeof(set), &set);
  }
}

}  // namespace scalebench::cluster
