#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <latch>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "cluster/mailbox.hpp"
#include "cluster/stall.hpp"

namespace scalebench::cluster {

// A thread that ends the job when it hangs. While connected, every rank reports to rank 0, which
// judges them all, and the others watch rank 0. Before and after, each judges its own progress.
class Watchdog {
 public:
  // `expire` is called once, from the watchdog's thread.
  Watchdog(double timeout_seconds, int rank, std::string host,
           std::function<void(const std::string&)> expire);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  // `hosts` has every rank's on rank 0, and only rank 0's elsewhere.
  void connect(Mailbox& mailbox, int rank, const std::vector<std::string>& hosts);
  void disconnect();

  // Disconnects, and ends nothing until the next phase: for work that outlives a frozen rank.
  void rest();

  // Counts as progress too.
  void enter(Phase phase);
  void progress() { advanced_ = true; }

 private:
  void watch();
  void exchange();
  [[nodiscard]] std::optional<std::string> judge() const;

  const double timeout_;
  const std::string host_;
  const std::function<void(const std::string&)> expire_;
  std::atomic<bool> advanced_ = false;
  std::latch started_{1};

  std::mutex mutex_;  // guards the rest
  std::condition_variable wake_;
  bool stopping_ = false;
  bool resting_ = false;
  int rank_;
  Phase phase_;
  Mailbox* mailbox_ = nullptr;
  double now_ = 0;
  double advanced_at_ = 0;
  double sent_at_ = 0;
  std::vector<Vitals> watched_;
  std::string phase_of_rank_0_;
  std::thread thread_;
};

}  // namespace scalebench::cluster
