#include "device/nccl_log.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <strings.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <system_error>

#include "cluster/host.hpp"

namespace scalebench::device {
namespace {

std::string value_of(const NcclLog::Settings& settings, const std::string& name) {
  const auto found = settings.find(name);
  return found == settings.end() ? "" : found->second;
}

// As NCCL does: %h is the host without its domain, and %p the process.
std::string expanded(std::string path) {
  const std::string host = cluster::host_name();
  for (const auto& [mark, text] : {std::pair{"%h", host.substr(0, host.find('.'))},
                                   std::pair{"%p", std::to_string(getpid())}}) {
    for (auto at = path.find(mark); at != std::string::npos; at = path.find(mark, at)) {
      path.replace(at, 2, text);
    }
  }
  return path;
}

}  // namespace

NcclLog::NcclLog(const Settings& users) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "pipe");
  }
  from_nccl_ = ends[0];
  to_us_ = ends[1];
  fcntl(from_nccl_, F_SETFL, O_NONBLOCK);
  const std::string pipe_path = fmt::format("/proc/self/fd/{}", to_us_);
  if (!std::ofstream(pipe_path)) return;  // or NCCL would log to standard output

  const std::string level = value_of(users, "NCCL_DEBUG");
  wants_info_ = strcasecmp(level.c_str(), "INFO") == 0 || strcasecmp(level.c_str(), "TRACE") == 0;
  settings_ = {{"NCCL_DEBUG", wants_info_ ? level : "INFO"}, {"NCCL_DEBUG_FILE", pipe_path}};
  // The routes belong to INIT, which is among the default subsystems. A ^ lists those left out.
  const std::string subsystems = value_of(users, "NCCL_DEBUG_SUBSYS");
  if (!wants_info_) {
    settings_["NCCL_DEBUG_SUBSYS"] = "INIT";
  } else if (!subsystems.empty() && !subsystems.starts_with('^')) {
    settings_["NCCL_DEBUG_SUBSYS"] = subsystems + ",INIT";
  }
  if (!level.empty()) {
    users_log_ = std::fopen(expanded(value_of(users, "NCCL_DEBUG_FILE")).c_str(), "we");
    if (users_log_ == nullptr) users_log_ = stdout;
  }
  thread_ = std::thread([this] { follow(); });
}

NcclLog::~NcclLog() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  if (thread_.joinable()) thread_.join();
  if (users_log_ != nullptr && users_log_ != stdout) std::fclose(users_log_);
  close(from_nccl_);
  close(to_us_);
}

Routes NcclLog::routes() {
  const std::scoped_lock lock(mutex_);
  drain();
  return routes_;
}

void NcclLog::forget() {
  const std::scoped_lock lock(mutex_);
  drain();
  routes_ = {};
}

void NcclLog::follow() {
  constexpr int kWakeMs = 100;
  for (bool stopping = false; !stopping;) {
    pollfd pipe{.fd = from_nccl_, .events = POLLIN, .revents = 0};
    poll(&pipe, 1, kWakeMs);
    const std::scoped_lock lock(mutex_);
    drain();
    stopping = stopping_;
  }
}

void NcclLog::drain() {
  std::array<char, 4096> block{};
  for (ssize_t count = 0; (count = read(from_nccl_, block.data(), block.size())) > 0;) {
    for (const char letter : std::string_view(block.data(), count)) {
      unfinished_ += letter;
      if (letter != '\n') continue;
      read_line(unfinished_);
      unfinished_.clear();
    }
  }
}

void NcclLog::read_line(const std::string& line) {
  if (users_log_ != nullptr && (wants_info_ || line.find(" NCCL INFO ") == std::string::npos)) {
    std::fputs(line.c_str(), users_log_);
    std::fflush(users_log_);
  }
  routes_.read(line);
}

// Routes are in lines such as "Channel 00/0 : 0[0] -> 1[1] [send] via NET/IB/0/GDRDMA". A network's
// name may have spaces, as "AWS Libfabric" has.
void Routes::read(const std::string& line) {
  if (const std::size_t end = line.find(" nvls channels"); end != std::string::npos) {
    nvlink_sharp = !line.substr(0, end).ends_with(" 0");
  }
  constexpr std::string_view kVia = " via ";
  const std::size_t via = line.find(kVia);
  if (via == std::string::npos) return;
  const std::string route = line.substr(via + kVia.size());
  if (route.starts_with("P2P") || route.starts_with("SHM")) {
    transports.insert(route.substr(0, 3));
  } else if (route.starts_with("NET/")) {
    transports.insert(route.substr(0, route.find_first_of("/\n", 4)));
    gpu_direct_rdma = gpu_direct_rdma.value_or(true) && route.find("/GDRDMA") != std::string::npos;
  }
}

}  // namespace scalebench::device
