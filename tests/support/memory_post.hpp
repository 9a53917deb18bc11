#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "cluster/post.hpp"

namespace scalebench::test {

// Messages between the ranks of one process, in place of MPI.
class PostOffice {
 public:
  class Counter final : public cluster::Post {
   public:
    Counter(PostOffice& office, int rank) : office_(office), rank_(rank) {}

    [[nodiscard]] int rank() const override { return rank_; }

    void send(int rank, std::string bytes) override {
      const std::scoped_lock lock(office_.mutex_);
      office_.on_the_way_[rank][rank_].push_back(std::move(bytes));
    }

    bool delivered(int rank) override {
      const std::scoped_lock lock(office_.mutex_);
      return office_.on_the_way_[rank][rank_].empty();
    }

    std::vector<cluster::Mailbox::Letter> receive() override {
      const std::scoped_lock lock(office_.mutex_);
      std::vector<cluster::Mailbox::Letter> letters;
      for (int from = 0; from < std::ssize(office_.on_the_way_); ++from) {
        if (!office_.connected(from, rank_)) continue;
        for (std::string& bytes : std::exchange(office_.on_the_way_[rank_][from], {})) {
          letters.push_back({from, std::move(bytes)});
        }
      }
      return letters;
    }

   private:
    PostOffice& office_;
    int rank_;
  };

  explicit PostOffice(int ranks) : on_the_way_(ranks, std::vector<Letters>(ranks)) {}

  std::function<bool(int from, int to)> connected = [](int, int) { return true; };

 private:
  using Letters = std::vector<std::string>;

  std::mutex mutex_;
  std::vector<std::vector<Letters>> on_the_way_;  // by receiver and sender
};

// Runs `work` on a thread for each rank.
inline void with_post(int ranks, const std::function<void(cluster::Post&)>& work) {
  PostOffice office(ranks);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      PostOffice::Counter post(office, rank);
      work(post);
    });
  }
}

}  // namespace scalebench::test
