#include <fmt/chrono.h>
#include <gmock/gmock.h>

#include <cmath>
#include <cstdio>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "analysis/compare/comparison.hpp"
#include "analysis/compare/history/dates.hpp"
#include "error/error.hpp"

namespace scalebench::analysis {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr std::time_t kNewYear = 1735689600;  // of 2025

class Nights {
 public:
  // The first night of each change that is found in any of the system's works.
  std::vector<int> changes(int nights, double scatter, const std::function<double(int)>& speed,
                           int works = 1) {
    std::vector<Input> inputs(1);
    for (int night = 0; night < nights; ++night) {
      const std::string date =
          fmt::format("{:%Y-%m-%d}", fmt::gmtime(kNewYear + night * kSecondsInADay));
      for (int work = 0; work < works; ++work) {
        const results::Point point{
            .gpus = 1 + work,
            .status = results::Status::ok,
            .images_per_sec = {1000 * speed(night) * (1 + scatter * normal_(random_))},
            .started = date};
        inputs[0].results.curves.push_back({.model = "model", .points = {point}});
      }
    }
    std::vector<int> found;
    for (const History& history : compare(inputs, {.rows = Rows::runs}).histories) {
      for (const Level& level : std::span(history.levels).subspan(1)) {
        found.push_back(static_cast<int>(level.first_run));
      }
    }
    return found;
  }

 private:
  std::mt19937 random_{1};
  std::normal_distribution<double> normal_;
};

double steady(int /*night*/) { return 1; }

TEST(Histories, PlaceAStepWithinTwoNights) {
  constexpr int kSteps = 1000;
  Nights nights;
  int placed = 0;
  for (int trial = 0; trial < kSteps; ++trial) {
    const int step = 5 + trial % 111;
    const std::vector<int> found =
        nights.changes(120, 0.02, [&](int night) { return night < step ? 1 : 0.94; });
    placed += found.size() == 1 && std::abs(found[0] - step) <= 2 ? 1 : 0;
  }
  EXPECT_GT(placed, 0.9 * kSteps);
  std::printf("%d of %d steps are the only change, and are placed within two nights\n", placed,
              kSteps);
}

TEST(Histories, RarelyFindAChangeInAnUnchangedSystem) {
  for (const auto& [count, scatter, works, trials] : {std::tuple{120, 0.02, 1, 1000},
                                                      {120, 0.02, 6, 200},
                                                      {120, 0.05, 1, 300},
                                                      {7, 0.02, 1, 1000},
                                                      {7, 0.04, 1, 1000},
                                                      {30, 0.03, 1, 500}}) {
    Nights nights;
    int alarms = 0;
    for (int trial = 0; trial < trials; ++trial) {
      alarms += nights.changes(count, scatter, steady, works).empty() ? 0 : 1;
    }
    EXPECT_LT(alarms, 0.05 * trials);
    std::printf("%d nights of %d at %.2f: %d of %d\n", count, works, scatter, alarms, trials);
  }
}

TEST(Histories, TellLastingChangesFromBadNights) {
  Nights nights;
  const auto dip = [&](int first, int length, double speed) {
    return nights.changes(
        60, 0.005, [=](int night) { return night >= first && night < first + length ? speed : 1; });
  };
  EXPECT_THAT(dip(0, 1, 0.5), IsEmpty());
  EXPECT_THAT(dip(30, 2, 0.5), IsEmpty());
  EXPECT_THAT(dip(58, 2, 0.5), IsEmpty());
  EXPECT_THAT(dip(57, 3, 0.5), ElementsAre(57));
  EXPECT_THAT(dip(30, 4, 0.95), ElementsAre(30, 34));
  EXPECT_THAT(dip(30, 30, 0.99), IsEmpty());
  EXPECT_THAT(nights.changes(6, 0, [](int night) { return night < 3 ? 1 : 0.95; }), ElementsAre(3));
  EXPECT_GT(nights.changes(120, 0.01, [](int night) { return 1 - 0.001 * night; }).size(), 1);
}

TEST(Dates, AreReadAsPeopleAndProgramsWriteThem) {
  const std::time_t day = kNewYear + 13 * kSecondsInADay;
  for (const char* text : {"2025-01-14", "2025/1/14", "14.01.2025", "14.1.25", "14/01/2025",
                           "1/14/25", "14 Jan 2025", "January 14, 2025", "14-JAN-25", "20250114"}) {
    EXPECT_EQ(times_of({text}).at(text), day) << text;
  }
  for (const char* text :
       {"2025-01-14T14:30:00Z", "2025-01-14 14:30", "2025-01-14T15:30:00.25+01:00",
        "1/14/2025 2:30 PM", "2025-01-14T143000", "2025-01-14 14:30:00 UTC", "20250114T143000Z"}) {
    EXPECT_EQ(times_of({text}).at(text), day + 14 * 3600 + 1800) << text;
  }
  EXPECT_EQ(times_of({"02/01/2025", "13/01/2025"}).at("02/01/2025"), kNewYear + kSecondsInADay);
  EXPECT_THROW(times_of({"02/01/2025", "03/01/2025"}), InputError);
  EXPECT_THROW(times_of({"01/13/2025", "13/01/2025"}), InputError);
  for (const char* text : {"Monday", "2025-02-30", "17", "2025-01-14 soon"}) {
    EXPECT_THROW(times_of({text}), InputError) << text;
  }
}

}  // namespace
}  // namespace scalebench::analysis
