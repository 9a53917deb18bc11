#include "cluster/crew.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <deque>
#include <map>

#include "support/memory_post.hpp"

namespace scalebench::cluster {
namespace {

constexpr int kPatience = 20;  // in ticks, of a second each
constexpr int kOrders = 5;

// Each leader gives all the orders from the first. A rank's state is the last order that it did.
class CrewOnPaper {
 public:
  explicit CrewOnPaper(int ranks) : office(ranks), given_(ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      crews.emplace_back(posts_.emplace_back(office, rank), ranks, kPatience);
    }
  }

  // Gives the first leader to have all its orders done and not be outnumbered, or else -1.
  int run(int ticks, const std::function<bool(int rank, int tick)>& frozen) {
    for (const int end = now_ + ticks; now_ < end; ++now_) {
      for (Crew& crew : crews) {
        if (frozen(crew.rank(), now_)) continue;
        crew.tick(1);
        if (const auto order = crew.take_order()) {
          crew.report(*order);
          crew.finish_order();
        }
        if (!crew.leads() || !crew.orders_are_done()) continue;
        int& given = given_[crew.rank()];
        if (given == kOrders && !crew.outnumbered()) return crew.rank();
        if (given == kOrders) continue;
        ++given;
        for (const Crew& other : crews) crew.give_order(other.rank(), std::to_string(given));
      }
    }
    return -1;
  }

  test::PostOffice office;
  std::deque<Crew> crews;

 private:
  std::deque<test::PostOffice::Counter> posts_;
  std::vector<int> given_;
  int now_ = 0;
};

bool never_frozen(int /*rank*/, int /*tick*/) { return false; }

RC_GTEST_PROP(Crew, LosesOnlyTheRanksThatFreeze, ()) {
  const int ranks = *rc::gen::inRange(1, 10);
  std::map<int, int> frozen_at;
  for (int i = *rc::gen::inRange(0, ranks / 2 + 1); i > 0; --i) {
    frozen_at[*rc::gen::inRange(0, ranks)] = *rc::gen::inRange(0, 3 * kPatience);
  }
  CrewOnPaper paper(ranks);
  const int leader = paper.run(2 * ranks * kPatience + 100, [&](int rank, int tick) {
    return frozen_at.contains(rank) && tick >= frozen_at[rank];
  });
  RC_ASSERT(leader >= 0);
  for (int rank = 0; rank < ranks; ++rank) {
    const Crew& crew = paper.crews[leader];
    if (crew.is_lost(rank)) {
      RC_ASSERT(frozen_at.contains(rank));
    } else {
      RC_ASSERT(crew.state_of(rank) == std::to_string(kOrders));
    }
  }
}

TEST(Crew, ARankThatIsCutOffDoesNotBlameTheOthers) {
  for (const int alone : {0, 1, 3}) {
    CrewOnPaper paper(4);
    paper.office.connected = [&](int from, int to) { return from != alone && to != alone; };
    const int leader = paper.run(10 * kPatience, never_frozen);
    ASSERT_EQ(leader, alone == 0 ? 1 : 0);
    EXPECT_EQ(paper.crews[leader].losses(), 1);
    EXPECT_TRUE(paper.crews[leader].is_lost(alone));
    EXPECT_TRUE(paper.crews[alone].outnumbered()) << "before it has given up the others too";
  }
}

TEST(Crew, ALeaderThatWakesTooLateStepsDown) {
  CrewOnPaper paper(3);
  ASSERT_EQ(paper.run(10 * kPatience, [](int rank, int tick) { return rank == 0 && tick > 2; }), 1);
  paper.crews[0].tick(1);
  EXPECT_FALSE(paper.crews[0].leads());
}

TEST(Crew, APauseWithinThePatienceCostsNothing) {
  CrewOnPaper paper(3);
  const auto pause = [](int rank, int tick) {
    return rank < 2 && tick > 2 && tick < kPatience - 2;
  };
  ASSERT_EQ(paper.run(10 * kPatience, pause), 0);
  EXPECT_EQ(paper.crews[0].losses(), 0);
}

TEST(Crew, PartnersHearOnlyTheirOwnMeetingAndNoticeSilence) {
  CrewOnPaper paper(3);
  Crew& first = paper.crews[1];
  Crew& second = paper.crews[2];
  for (const int number : {1, 2}) {
    first.meet(2, number);
    first.tell_partner(std::to_string(number));
  }
  second.meet(1, 2);
  const auto wait = [&](std::initializer_list<Crew*> awake) {
    for (int tick = 0; tick < 2 * kPatience; ++tick) {
      for (Crew* crew : awake) crew->tick(1);
    }
  };
  wait({&paper.crews[0], &first, &second});
  EXPECT_EQ(second.hear_partner(), "2");
  EXPECT_EQ(second.hear_partner(), std::nullopt);
  EXPECT_FALSE(second.partner_is_gone());
  wait({&paper.crews[0], &second});
  EXPECT_TRUE(second.partner_is_gone());
}

}  // namespace
}  // namespace scalebench::cluster
