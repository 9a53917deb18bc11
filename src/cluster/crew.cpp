#include "cluster/crew.hpp"

#include <algorithm>
#include <utility>

#include "cluster/collectives.hpp"
#include "cluster/stall.hpp"

namespace scalebench::cluster {

Crew::Crew(Post& post, int ranks, double patience_seconds)
    : post_(post), rank_(post.rank()), patience_(patience_seconds), members_(ranks) {}

void Crew::tick(double seconds) {
  now_ += seconds;
  for (const auto& [from, bytes] : post_.receive()) {
    handle(from, from_bytes<Envelope>(bytes.substr(0, sizeof(Envelope))).at(0),
           bytes.substr(sizeof(Envelope)));
  }
  if (dismissed_) return;
  if (leads()) {
    watch_members();
  } else {
    watch_leader();
  }
  send_news();
}

void Crew::send(int to, Envelope envelope, const std::string& bytes) {
  envelope.leader = leader_;
  if (to == rank_) {
    handle(to, envelope, bytes);
  } else {
    post_.send(to, to_bytes<Envelope>({envelope}) + bytes);
  }
}

void Crew::handle(int from, Envelope envelope, std::string bytes) {
  Member& sender = members_.at(from);
  if (sender.lost) return;
  // A rank that follows another leader does this one's work no more.
  if (envelope.leader == leader_ || !leads()) sender.heard_at = now_;
  sender.follows = envelope.leader == rank_;
  switch (envelope.kind) {
    case Kind::alive:
      break;
    case Kind::order:
      sender.orders.push_back(std::move(bytes));  // this rank may not follow it yet
      break;
    case Kind::report:
      sender.orders_done = envelope.number;
      if (bytes != sender.state) ++changes_;
      sender.state = std::move(bytes);
      break;
    case Kind::dismissal:
      dismissed_ = true;
      break;
    case Kind::talk:
      talk_.emplace_back(Meeting{from, envelope.leader, envelope.number}, std::move(bytes));
  }
}

bool Crew::is_silent(int rank) const { return now_ - members_[rank].heard_at > patience_; }

int Crew::followers(double heard_within) const {
  const auto follows = [&](const Member& member) {
    return !member.lost && member.follows && now_ - member.heard_at <= heard_within;
  };
  return 1 + static_cast<int>(std::count_if(members_.begin() + rank_ + 1, members_.end(), follows));
}

void Crew::follow(int leader) {
  leader_ = leader;
  orders_taken_ = orders_done_ = 0;
  unreported_ = true;
  for (Member& member : members_) member.heard_at = now_;
}

void Crew::watch_leader() {
  if (!is_silent(leader_)) return;
  follow(leader_ + 1);
  for (int rank = 0; leads() && rank < rank_; ++rank) give_up(rank);
}

void Crew::watch_members() {
  for (int rank = rank_ + 1; rank < std::ssize(members_); ++rank) {
    if (!members_[rank].lost && is_silent(rank)) give_up(rank);
  }
}

void Crew::give_up(int rank) {
  members_[rank].lost = true;
  ++losses_;
  ++changes_;
  undismissed_.push_back(rank);
}

void Crew::send_news() {
  if (unreported_ && (leads() || post_.delivered(leader_))) {
    unreported_ = false;
    send(leader_, {.kind = Kind::report, .number = orders_done_}, state_);
  }
  if (now_ - beat_at_ < report_period(patience_)) return;
  beat_at_ = now_;
  const auto beat = [&](int to) {
    if (to != rank_ && !members_[to].lost && post_.delivered(to)) send(to, {});
  };
  beat(leader_);
  if (meeting_) beat(meeting_->partner);
  if (!leads()) return;
  for (int rank = rank_; rank < std::ssize(members_); ++rank) beat(rank);
  // Two parts that were cut off from each other must not dismiss each other.
  if (2 * followers(patience_ / 2) <= std::ssize(members_)) return;
  for (const int rank : std::exchange(undismissed_, {})) send(rank, {.kind = Kind::dismissal});
}

std::optional<std::string> Crew::take_order() {
  std::list<std::string>& orders = members_[leader_].orders;
  if (orders.empty() || dismissed_) return std::nullopt;
  std::string order = std::move(orders.front());
  orders.pop_front();
  ++orders_taken_;
  return order;
}

void Crew::report(std::string state) {
  state_ = std::move(state);
  unreported_ = true;
}

void Crew::finish_order() {
  orders_done_ = orders_taken_;
  unreported_ = true;
}

void Crew::give_order(int rank, const std::string& order) {
  if (members_.at(rank).lost) return;
  ++members_[rank].orders_given;
  send(rank, {.kind = Kind::order}, order);
}

bool Crew::orders_are_done() const {
  return std::ranges::all_of(members_, [](const Member& member) {
    return member.lost || member.orders_done == member.orders_given;
  });
}

void Crew::meet(int partner, int number) {
  meeting_ = {partner, leader_, number};
  if (partner != leader_ && !leads()) members_.at(partner).heard_at = now_;
}

void Crew::tell_partner(const std::string& bytes) {
  post_.send(meeting_->partner,
             to_bytes<Envelope>({{Kind::talk, meeting_->leader, meeting_->number}}) + bytes);
}

std::optional<std::string> Crew::hear_partner() {
  const auto found = std::ranges::find_if(talk_, [&](auto& one) { return one.first == meeting_; });
  if (found == talk_.end()) return std::nullopt;
  std::string bytes = std::move(found->second);
  talk_.erase(found);
  return bytes;
}

// If the leader was lost, the partner may never have got the order.
bool Crew::partner_is_gone() const {
  return dismissed_ || meeting_->leader != leader_ || is_silent(meeting_->partner);
}

}  // namespace scalebench::cluster
