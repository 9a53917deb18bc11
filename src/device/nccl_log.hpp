#pragma once

#include <cstdio>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <thread>

namespace scalebench::device {

// What has carried a rank's collectives.
struct Routes {
  // Takes what one line of NCCL's log says.
  void read(const std::string& line);

  std::set<std::string> transports;
  std::optional<bool> gpu_direct_rdma;  // on all routes over a network
  bool nvlink_sharp = false;
};

// NCCL tells which routes it chose only in its log. So the log comes here through a pipe, and what
// the user has asked for with NCCL_DEBUG and NCCL_DEBUG_FILE is passed on.
class NcclLog {
 public:
  using Settings = std::map<std::string, std::string>;

  // Takes the user's environment. Throws std::system_error.
  explicit NcclLog(const Settings& users);
  NcclLog(const NcclLog&) = delete;
  NcclLog& operator=(const NcclLog&) = delete;
  ~NcclLog();

  // For the environment, before NCCL's first call. Empty where NCCL could not open the pipe.
  [[nodiscard]] const Settings& settings() const { return settings_; }

  // Those logged since the last `forget`.
  Routes routes();
  void forget();

 private:
  void follow();
  void drain();
  void read_line(const std::string& line);

  Settings settings_;
  bool wants_info_ = false;
  std::FILE* users_log_ = nullptr;
  int from_nccl_ = -1;
  int to_us_ = -1;

  std::mutex mutex_;  // guards the rest, and reading the pipe
  bool stopping_ = false;
  std::string unfinished_;
  Routes routes_;
  std::thread thread_;
};

}  // namespace scalebench::device
