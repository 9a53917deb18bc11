#include "cluster/mpi_world.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <list>
#include <map>
#include <stdexcept>
#include <thread>

#include "cluster/interruption.hpp"
#include "cluster/mpi_group.hpp"

namespace scalebench::cluster {
namespace {

constexpr std::chrono::seconds kAbortGrace{2};

MPI_Comm copy_of_world() {
  MPI_Comm copy = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &copy);
  return copy;
}

int lowest_rank_of_node() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm node = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &node);
  MPI_Bcast(&rank, 1, MPI_INT, 0, node);
  MPI_Comm_free(&node);
  return rank;
}

// Messages on a communicator of their own. Each call needs its caller to have the turn.
class Letters {
 public:
  explicit Letters(MpiTurns& turns) : turns_(turns) {
    // To a dead rank, a message merely never arrives.
    MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
  }

  Letters(const Letters&) = delete;
  Letters& operator=(const Letters&) = delete;

  // MPI must not end with messages on their way. Sends are synchronous, so there are none once
  // every rank has seen its own complete.
  ~Letters() {
    turns_.await([&] {
      collect();
      return std::ranges::all_of(outgoing_, [&](auto& entry) { return delivered(entry.first); });
    });
    Moving all_done;
    MPI_Ibarrier(communicator_, &all_done.request);
    turns_.await([&] {
      collect();
      return done(all_done) &&
             std::ranges::all_of(incoming_, [](auto& entry) { return entry.second.empty(); });
    });
    MPI_Comm_free(&communicator_);
  }

  void send(int rank, std::string bytes) {
    delivered(rank);  // which frees the earlier ones
    Moving& letter = outgoing_[rank].emplace_back(Moving{std::move(bytes)});
    MPI_Issend(letter.bytes.data(), static_cast<int>(letter.bytes.size()), MPI_BYTE, rank, 0,
               communicator_, &letter.request);
  }

  bool delivered(int rank) {
    std::list<Moving>& letters = outgoing_[rank];
    while (!letters.empty() && done(letters.front())) letters.pop_front();
    return letters.empty();
  }

  // A large message comes in parts, and its sender may freeze between two of them.
  std::vector<Mailbox::Letter> collect() {
    // A probe that finds nothing still moves MPI on, and Open MPI reads TCP only now and then.
    constexpr int kEmptyProbes = 8;
    for (int empty = 0; empty < kEmptyProbes;) {
      int found = 0;
      MPI_Status status;
      MPI_Iprobe(MPI_ANY_SOURCE, 0, communicator_, &found, &status);
      if (found == 0) {
        ++empty;
        continue;
      }
      int count = 0;
      MPI_Get_count(&status, MPI_BYTE, &count);
      Moving& letter = incoming_[status.MPI_SOURCE].emplace_back(Moving{std::string(count, '\0')});
      MPI_Irecv(letter.bytes.data(), count, MPI_BYTE, status.MPI_SOURCE, 0, communicator_,
                &letter.request);
    }
    std::vector<Mailbox::Letter> arrived;
    for (auto& [from, letters] : incoming_) {
      for (; !letters.empty() && done(letters.front()); letters.pop_front()) {
        arrived.push_back({from, std::move(letters.front().bytes)});
      }
    }
    return arrived;
  }

 private:
  struct Moving {
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
    bool failed = false;
  };

  // One that has failed is never done.
  static bool done(Moving& letter) {
    int flag = 0;
    letter.failed =
        letter.failed || MPI_Test(&letter.request, &flag, MPI_STATUS_IGNORE) != MPI_SUCCESS;
    return !letter.failed && flag != 0;
  }

  MpiTurns& turns_;
  MPI_Comm communicator_ = copy_of_world();
  std::map<int, std::list<Moving>> outgoing_, incoming_;
};

class MpiMailbox final : public Mailbox {
 public:
  explicit MpiMailbox(MpiTurns& turns) : turns_(turns), letters_(turns) {}

  void send(int first, int end, const std::string& bytes) override {
    const auto turn = turns_.try_take();
    for (int rank = first; turn && rank < end; ++rank) {
      if (letters_.delivered(rank)) letters_.send(rank, bytes);
    }
  }

  std::vector<Letter> receive() override {
    const auto turn = turns_.try_take();
    return turn ? letters_.collect() : std::vector<Letter>{};
  }

  [[nodiscard]] bool waiting() const override { return turns_.waiting(); }

 private:
  MpiTurns& turns_;
  Letters letters_;
};

class MpiPost final : public Post {
 public:
  MpiPost(MpiTurns& turns, int rank) : turns_(turns), letters_(turns), rank_(rank) {}

  [[nodiscard]] int rank() const override { return rank_; }

  void send(int rank, std::string bytes) override {
    const auto turn = turns_.take();
    letters_.send(rank, std::move(bytes));
  }

  bool delivered(int rank) override {
    const auto turn = turns_.take();
    return letters_.delivered(rank);
  }

  std::vector<Mailbox::Letter> receive() override {
    const auto turn = turns_.take();
    return letters_.collect();
  }

 private:
  MpiTurns& turns_;
  Letters letters_;
  int rank_;
};

// Our threads take turns, but Open MPI before 4.1.7 and 5.0.4 then tells UCX that there is only
// one.
constexpr int wanted_thread_level() {
#ifdef OPEN_MPI
  constexpr int kVersion =
      10000 * OMPI_MAJOR_VERSION + 100 * OMPI_MINOR_VERSION + OMPI_RELEASE_VERSION;
  if (kVersion < (OMPI_MAJOR_VERSION < 5 ? 40107 : 50004)) return MPI_THREAD_MULTIPLE;
#endif
  return MPI_THREAD_SERIALIZED;
}

struct MpiLifetime {
  MpiLifetime() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, wanted_thread_level(), &provided);
    if (provided < MPI_THREAD_SERIALIZED) abort_job("this MPI was built without thread support");
  }
  MpiLifetime(const MpiLifetime&) = delete;
  MpiLifetime& operator=(const MpiLifetime&) = delete;
  ~MpiLifetime() { MPI_Finalize(); }
};

class StartedWorld final : public MpiWorld {
 public:
  Group& group() override { return *group_; }
  Mailbox& mailbox() override { return mailbox_; }
  Post& post() override { return post_; }
  [[nodiscard]] int node() const override { return node_; }

 private:
  MpiLifetime lifetime_;
  MpiTurns turns_;
  int node_ = lowest_rank_of_node();
  std::unique_ptr<Group> group_ = mpi_group(copy_of_world(), turns_);
  MpiMailbox mailbox_{turns_};
  MpiPost post_{turns_, group_->rank()};
};

}  // namespace

std::unique_ptr<MpiWorld> start_mpi(const Launcher& launcher) {
#ifdef OPEN_MPI
  // Open MPI would abort in MPI_Init, with a page of text from every task.
  if (!launcher.offers_mpi) check_world_size(launcher, 1);
#endif
  auto world = std::make_unique<StartedWorld>();
  check_world_size(launcher, world->group().size());
  return world;
}

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string all = text.data();
  return all.substr(0, all.find_first_of(",\n"));
}

void abort_job(const std::string& message) { abort_job_with(1, message); }

void abort_job_with(int code, const std::string& message) {
  std::thread([code] {
    std::this_thread::sleep_for(kAbortGrace);
    _exit(code);
  }).detach();
  exit_on_interruption(/*aloud=*/false, code);  // the launcher answers the abort with a signal
  remove_leftover();
  std::fprintf(stderr, "scalebench: %s\n", message.c_str());
  std::fflush(stdout);
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  // srun, unlike mpirun, would leave the other ranks running after a mere exit.
  if (started != 0 && ended == 0) MPI_Abort(MPI_COMM_WORLD, code);
  _exit(code);
}

}  // namespace scalebench::cluster
