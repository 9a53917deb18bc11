#include "cluster/watchdog.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "cluster/collectives.hpp"

namespace scalebench::cluster {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Seconds kTick{0.1};

// Time in which the whole job was suspended must not count, so the clock skips no more than this.
constexpr Seconds kLongestTick{1};

// So that one rank speaks, and the next only if that one cannot.
double turn_delay(int place) { return 2.5 * std::min(place, 2); }

struct Report {
  double seconds_since_progress = 0;
  bool waiting = false;
};

}  // namespace

Watchdog::Watchdog(double timeout_seconds, int rank, std::string host,
                   std::function<void(const std::string&)> expire)
    : timeout_(timeout_seconds),
      host_(std::move(host)),
      expire_(std::move(expire)),
      rank_(rank),
      thread_([this] { watch(); }) {
  // A starting thread allocates, and under AddressSanitizer a child forked just then deadlocks.
  started_.wait();
}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Watchdog::connect(Mailbox& mailbox, int rank, const std::vector<std::string>& hosts) {
  const std::scoped_lock lock(mutex_);
  mailbox_ = &mailbox;
  rank_ = rank;
  phase_of_rank_0_ = phase_.name;
  for (const std::string& host : hosts) watched_.push_back({host, now_, now_});
}

void Watchdog::disconnect() {
  const std::scoped_lock lock(mutex_);
  mailbox_ = nullptr;
  watched_.clear();
  progress();
}

void Watchdog::rest() {
  disconnect();
  const std::scoped_lock lock(mutex_);
  resting_ = true;
}

void Watchdog::enter(Phase phase) {
  const std::scoped_lock lock(mutex_);
  phase_ = std::move(phase);
  resting_ = false;
  if (rank_ == 0) sent_at_ = -timeout_;  // the others name this phase if rank 0 freezes in it
  progress();
}

void Watchdog::watch() {
  started_.count_down();
  std::unique_lock lock(mutex_);
  auto last = std::chrono::steady_clock::now();
  while (!wake_.wait_for(lock, kTick, [this] { return stopping_; })) {
    const auto now = std::chrono::steady_clock::now();
    now_ += std::min<Seconds>(now - std::exchange(last, now), kLongestTick).count();
    if (advanced_.exchange(false) || resting_) advanced_at_ = now_;
    if (mailbox_ != nullptr) exchange();
    if (const auto message = judge()) {
      expire_(*message);
      return;
    }
  }
}

void Watchdog::exchange() {
  for (const auto& [from, bytes] : mailbox_->receive()) {
    Vitals& vitals = watched_.at(from);
    vitals.heard_at = vitals.advanced_at = now_;
    if (rank_ == 0) {
      const Report report = from_bytes<Report>(bytes).at(0);
      vitals.advanced_at -= report.seconds_since_progress;
      vitals.waiting = report.waiting;
    } else {
      phase_of_rank_0_ = bytes;
    }
  }
  if (rank_ == 0) watched_.front() = {host_, now_, advanced_at_, mailbox_->waiting()};

  if (now_ - sent_at_ < report_period(timeout_)) return;
  sent_at_ = now_;
  if (rank_ == 0) {
    mailbox_->send(1, static_cast<int>(watched_.size()), phase_.name);
  } else {
    mailbox_->send(0, 1, to_bytes<Report>({{now_ - advanced_at_, mailbox_->waiting()}}));
  }
}

std::optional<std::string> Watchdog::judge() const {
  if (mailbox_ == nullptr) {
    if (now_ - advanced_at_ <= timeout_ + turn_delay(rank_)) return std::nullopt;
    return fmt::format(
        "timed out while {}: no progress for {:.0f} s, as seen by rank {} on {}. {}", phase_.name,
        timeout_, rank_, host_,
        phase_.advice.empty() ? "If it was only slow, raise --timeout" : phase_.advice);
  }
  if (rank_ == 0) return find_stall(watched_, phase_, now_, timeout_);
  return find_stall(watched_, {phase_of_rank_0_}, now_, timeout_ + turn_delay(rank_ - 1));
}

}  // namespace scalebench::cluster
