#include "check/supervisor.hpp"

#include <fmt/format.h>
#include <poll.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <deque>
#include <thread>
#include <utility>

#include "check/messages.hpp"
#include "cluster/collectives.hpp"
#include "posix/child.hpp"

namespace scalebench::check {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int kTickMs = 100;

// Time in which the whole job was suspended must not count as a hang.
constexpr Seconds kLongestTick{1};

// A process that still holds its GPU would make the next stage find that GPU busy.
constexpr Seconds kLongestExit{5};

struct Worker {
  enum class State : std::uint8_t { working, wants_turn, has_turn, sharing, ended };

  explicit Worker(const std::function<void()>& body) : process(body) {}

  void answer(State next, const std::string& bytes = {}) {
    send_message(process.socket(), {Word::answer, bytes});
    state = next;
    silent_seconds = 0;
  }

  void end(std::string failure) {
    ending.failure = std::move(failure);
    state = State::ended;
    process.kill();
  }

  void hear(Message message) {
    silent_seconds = 0;
    switch (message.word) {
      case Word::answer:
      case Word::progress:
        break;
      case Word::evidence:
        ending.evidence = std::move(message.bytes);
        has_news = true;
        break;
      case Word::want_turn:
        state = State::wants_turn;
        break;
      case Word::end_turn:
        state = State::working;
        break;
      case Word::share:
        shared = std::move(message.bytes);
        state = State::sharing;
        break;
      case Word::error:
        end("gave an error: " + message.bytes);
        break;
      case Word::done:
        ending.finished = true;
        end("");
    }
  }

  posix::Child process;
  Inbox inbox;
  State state = State::working;
  double silent_seconds = 0;
  bool has_news = false;
  std::string shared;
  Ending ending;
};

using State = Worker::State;

class Team {
 public:
  Team(const Supervisor& supervisor, const std::vector<Task>& tasks) : supervisor_(supervisor) {
    for (const Task& task : tasks) {
      workers_.emplace_back(supervisor.worker).answer(State::working, pack(task));
    }
  }

  void run_apart() {
    while (!all_are(State::ended)) tick();
  }

  // The supervisors go in step. In each, they agree either to pass bytes round or to stop.
  void run_together(const Exchange& exchange) {
    const auto failed = [](const Worker& worker) { return !worker.ending.failure.empty(); };
    for (;;) {
      while (!all_are(State::sharing) && !all_are(State::ended) &&
             std::ranges::none_of(workers_, failed)) {
        tick();
      }
      if (!all_are(State::sharing)) {
        exchange(std::nullopt);
        return;
      }
      std::vector<std::string> own;
      for (const Worker& worker : workers_) own.push_back(worker.shared);
      const std::optional<std::string> all = exchange(cluster::pack(own));
      if (!all) return;
      for (Worker& worker : workers_) worker.answer(State::working, *all);
    }
  }

  std::vector<Ending> dismiss() {
    for (const Worker& worker : workers_) worker.process.kill();
    const auto deadline = Clock::now() + kLongestExit;
    std::vector<Ending> endings;
    for (Worker& worker : workers_) {
      while (!worker.process.has_ended() && Clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
        supervisor_.progress();
      }
      std::fputs(worker.process.output().c_str(), stderr);
      endings.push_back(std::move(worker.ending));
    }
    return endings;
  }

 private:
  [[nodiscard]] bool all_are(State state) const {
    return std::ranges::count(workers_, state, &Worker::state) == std::ssize(workers_);
  }

  void tick() {
    std::vector<pollfd> sockets;
    for (const Worker& worker : workers_) {
      sockets.push_back({worker.state == State::ended ? -1 : worker.process.socket(), POLLIN, 0});
    }
    const auto start = Clock::now();
    poll(sockets.data(), sockets.size(), kTickMs);
    const double seconds = std::min<Seconds>(Clock::now() - start, kLongestTick).count();
    for (std::size_t i = 0; i < sockets.size(); ++i) {
      Worker& worker = workers_[i];
      if (sockets[i].revents != 0) {
        listen(worker);
        if (std::exchange(worker.has_news, false)) supervisor_.found(i, worker.ending.evidence);
      } else if (worker.state == State::working || worker.state == State::has_turn) {
        worker.silent_seconds += seconds;
        if (worker.silent_seconds < supervisor_.timeout_seconds) continue;
        worker.end(fmt::format("made no progress for {:g} s", supervisor_.timeout_seconds));
      }
    }
    const auto next = std::ranges::find(workers_, State::wants_turn, &Worker::state);
    if (next != workers_.end() &&
        std::ranges::count(workers_, State::has_turn, &Worker::state) == 0) {
      next->answer(State::has_turn);
    }
    supervisor_.progress();
  }

  static void listen(Worker& worker) {
    if (!worker.inbox.read_from(worker.process.socket())) worker.end("crashed its process");
    while (worker.state != State::ended) {
      auto message = worker.inbox.take();
      if (!message) return;
      worker.hear(std::move(*message));
    }
  }

  const Supervisor& supervisor_;
  std::deque<Worker> workers_;
};

}  // namespace

std::vector<Ending> Supervisor::run(const std::vector<Task>& tasks,
                                    const Exchange& exchange) const {
  Team team(*this, tasks);
  if (exchange) {
    team.run_together(exchange);
  } else {
    team.run_apart();
  }
  return team.dismiss();
}

}  // namespace scalebench::check
