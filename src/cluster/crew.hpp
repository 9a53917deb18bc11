#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "cluster/post.hpp"

namespace scalebench::cluster {

// Ranks that go on when some of them freeze, which a collective cannot do. The first rank leads: it
// gives orders, to itself too, and each rank reports its whole state. A rank that is silent for too
// long is lost. If that is the leader, the next rank takes over, and is sent the states afresh.
// No call waits.
class Crew {
 public:
  Crew(Post& post, int ranks, double patience_seconds);

  // Sends and receives. It must be called often, with the seconds since the last call.
  void tick(double seconds);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] bool leads() const { return leader_ == rank_ && !dismissed_; }
  [[nodiscard]] double now() const { return now_; }

  std::optional<std::string> take_order();
  void report(std::string state);
  void finish_order();

  // These are for the leader.
  void give_order(int rank, const std::string& order);
  [[nodiscard]] bool orders_are_done() const;
  [[nodiscard]] const std::string& state_of(int rank) const { return members_.at(rank).state; }
  [[nodiscard]] bool is_lost(int rank) const { return members_.at(rank).lost; }
  [[nodiscard]] int losses() const { return losses_; }
  [[nodiscard]] std::size_t changes() const { return changes_; }  // of states, and losses

  // Whether under half of the ranks are known to follow this one. It may then be the one that is
  // cut off, while the rest go on.
  [[nodiscard]] bool outnumbered() const { return 2 * followers(patience_) < std::ssize(members_); }

  // Two ranks that were given one order can talk. Its `number` keeps their meetings apart.
  void meet(int partner, int number);
  void tell_partner(const std::string& bytes);
  std::optional<std::string> hear_partner();
  [[nodiscard]] bool partner_is_gone() const;
  void part() { meeting_.reset(); }

 private:
  enum class Kind : std::int32_t { alive, order, report, dismissal, talk };

  struct Envelope {
    Kind kind = Kind::alive;
    int leader = 0;  // the sender's
    int number = 0;  // of a meeting or, in a report, of the leader's orders that are done
  };

  struct Member {
    double heard_at = 0;
    bool lost = false;
    bool follows = false;  // this rank
    int orders_given = 0;
    int orders_done = 0;
    std::string state;
    std::list<std::string> orders;  // from it
  };

  struct Meeting {
    int partner = 0;
    int leader = 0;
    int number = 0;
    bool operator==(const Meeting&) const = default;
  };

  void send(int to, Envelope envelope, const std::string& bytes = {});
  void handle(int from, Envelope envelope, std::string bytes);
  void follow(int leader);
  void give_up(int rank);
  void watch_leader();
  void watch_members();
  void send_news();
  [[nodiscard]] bool is_silent(int rank) const;
  [[nodiscard]] int followers(double heard_within) const;  // with this rank

  Post& post_;
  const int rank_;
  const double patience_;
  double now_ = 0;
  double beat_at_ = 0;
  std::vector<Member> members_;
  int losses_ = 0;
  std::vector<int> undismissed_;  // lost, and not yet told so
  std::size_t changes_ = 0;

  int leader_ = 0;
  bool dismissed_ = false;  // it was given up, and has come back too late
  int orders_taken_ = 0;
  int orders_done_ = 0;
  std::string state_;
  bool unreported_ = false;

  std::optional<Meeting> meeting_;
  std::list<std::pair<Meeting, std::string>> talk_;
};

}  // namespace scalebench::cluster
