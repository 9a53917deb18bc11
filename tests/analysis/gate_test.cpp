#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "analysis/compare/gate/gate.hpp"
#include "analysis/compare/outliers.hpp"
#include "results/statistics.hpp"

namespace scalebench::analysis {
namespace {

constexpr int kTrials = 1000;
constexpr double kLimit = 0.97;

// One run's file, with a point for each rate.
Input run_on(const std::string& host, const std::string& name, const std::vector<double>& rates) {
  Input input{.name = name};
  input.results.complete = true;
  input.results.system.ranks = {{.host = host}};
  for (const double rate : rates) {
    const results::Point point{.status = results::Status::ok,
                               .images_per_sec = {rate, 0.995 * rate, 1.005 * rate}};
    const std::string model = "model" + std::to_string(input.results.curves.size());
    input.results.curves.push_back({.model = model, .label = "fleet", .points = {point}});
  }
  return input;
}

class Scatter {
 public:
  explicit Scatter(double deviation) : factor_(1, deviation) {}

  std::vector<double> rates(std::size_t count, double mean) {
    std::vector<double> made(count);
    for (double& rate : made) rate = mean * factor_(random_);
    return made;
  }

 private:
  std::mt19937 random_{1};
  std::normal_distribution<double> factor_;
};

TEST(Tails, AgreeWithTheTables) {
  using results::student_tail;
  EXPECT_NEAR(student_tail(12.706, 1), 0.025, 1e-5);
  EXPECT_NEAR(student_tail(22.327, 2), 0.001, 1e-6);
  EXPECT_NEAR(student_tail(3.787, 14), 0.001, 1e-6);
  EXPECT_NEAR(student_tail(5, 1e6) / results::normal_tail(5), 1, 0.01);
  EXPECT_NEAR(results::normal_tail(1.96), 0.025, 1e-5);
}

TEST(Nights, AnUnchangedSystemRarelyGetsAVerdict) {
  for (const double deviation : {0.01, 0.02, 0.03}) {
    for (const std::size_t nights : {3, 30}) {
      Scatter scatter(deviation);
      int verdicts = 0;
      for (int trial = 0; trial < kTrials; ++trial) {
        std::vector<results::Estimate> baseline;
        for (const double rate : scatter.rates(nights + 1, 1000)) baseline.push_back({rate});
        const std::vector tonight{baseline.back()};
        baseline.pop_back();
        const Verdict verdict = judge(baseline, tonight, kDefaultTolerance).verdict;
        verdicts += verdict == Verdict::slower || verdict == Verdict::faster ? 1 : 0;
      }
      EXPECT_LT(verdicts, 0.06 * kTrials);
      std::printf("%zu nights at %.2f: %d false verdicts\n", nights, deviation, verdicts);
    }
  }
}

TEST(Nights, AnUnchangedSystemRarelyFailsTheGate) {
  for (const double deviation : {0.01, 0.02, 0.03}) {
    for (const int nights : {3, 30}) {
      Scatter scatter(deviation);
      int failures = 0;
      for (int trial = 0; trial < kTrials; ++trial) {
        std::vector<Input> inputs;
        CompareOptions options{.fail_below = kLimit};
        for (int night = 0; night <= nights; ++night) {
          inputs.push_back(run_on("node", std::to_string(night), scatter.rates(1, 1000)));
          if (night < nights) options.baselines.push_back(inputs.back().name);
        }
        failures += apply_gate(compare(inputs, options)).passes() ? 0 : 1;
      }
      EXPECT_LT(failures, 0.06 * kTrials);
      std::printf("%d nights at %.2f: %d failures\n", nights, deviation, failures);
    }
  }
}

// Of `trials` fleets of 16, the share in which the gate says `words`. Host 0 is the first file.
double share_saying(const std::string& words, double deviation, double speed, int works,
                    int trials) {
  Scatter scatter(deviation);
  int count = 0;
  for (int trial = 0; trial < trials; ++trial) {
    std::vector<Input> inputs;
    for (int host = 0; host < 16; ++host) {
      const bool planted = host == trial % 16;
      const std::string name = planted ? "planted" : "node" + std::to_string(host);
      inputs.push_back(run_on(name, name, scatter.rates(works, planted ? 1000 * speed : 1000)));
    }
    const Gate gate = apply_gate(compare(inputs, {.fail_below = kLimit}));
    const auto says = [&](const Ruling& ruling) {
      return ruling.standing == Standing::failed && ruling.subject.starts_with(words);
    };
    count += std::ranges::any_of(gate.rulings, says) ? 1 : 0;
  }
  return 1.0 * count / trials;
}

TEST(Fleets, NameASlowHostAndPassWhenHealthy) {
  for (const auto& [deviation, speed] : {std::tuple{0.01, 0.9}, {0.02, 0.9}, {0.03, 0.8}}) {
    const double named = share_saying("host planted:", deviation, speed, 1, kTrials);
    const double alarms = share_saying("", deviation, 1, 1, kTrials);
    EXPECT_GT(named, 0.9);
    EXPECT_LT(alarms, 0.06);
    std::printf("at %.2f: %.3f named, %.3f false alarms\n", deviation, named, alarms);
  }
}

TEST(Fleets, MorePointsAddNoFalseAlarms) {
  EXPECT_LT(share_saying("", 0.03, 1, 6, kTrials / 2), 0.06);
}

TEST(Outliers, AreRareInHealthyFleetsOfAnySize) {
  for (const std::size_t hosts : {3, 4, 8, 25, 100}) {
    Scatter scatter(0.03);
    int alarms = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      alarms += low_outliers(scatter.rates(hosts, 1), kAssumedDeviation, 0.033).empty() ? 0 : 1;
    }
    EXPECT_LT(alarms, 0.06 * kTrials) << hosts;
  }
}

TEST(Splits, AreRareInHealthyFleetsOfAnySize) {
  for (const std::size_t hosts : {4, 5, 8, 25, 100}) {
    Scatter scatter(0.03);
    int alarms = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      std::vector<double> values = scatter.rates(hosts, 1);
      std::ranges::sort(values);
      alarms += below_fastest_group(values, kAssumedDeviation, std::log(0.8), 0.005) > 0 ? 1 : 0;
    }
    EXPECT_LT(alarms, 0.015 * kTrials) << hosts;
  }
}

TEST(Splits, LeaveTheFastestGroupOfTwoOrMore) {
  const auto slow = [](std::vector<double> rates) {
    for (double& rate : rates) rate = std::log(rate);
    return below_fastest_group(rates, kAssumedDeviation, std::log(0.8), 0.005);
  };
  EXPECT_EQ(slow({50, 50, 51, 100, 101}), 3);
  EXPECT_EQ(slow({90, 90.2, 90.5, 100, 101}), 3);
  EXPECT_EQ(slow({90, 90, 100, 100}), 2);
  EXPECT_EQ(slow({50, 60, 70, 99, 100}), 3);
  EXPECT_EQ(slow({50, 50, 88, 88, 88, 100, 100, 200}), 5);
  EXPECT_EQ(slow({50, 50, 51, 100}), 0);
  EXPECT_EQ(slow({94, 96, 98, 100, 102}), 0);
}

TEST(Outliers, DoNotHideEachOther) {
  const auto found = [](std::vector<double> rates) {
    for (double& rate : rates) rate = std::log(rate);
    return low_outliers(rates, kAssumedDeviation, 0.033);
  };
  using testing::UnorderedElementsAre;
  EXPECT_THAT(found({50, 100, 51, 101}), UnorderedElementsAre(0, 2));
  EXPECT_THAT(found({100, 50, 101, 80, 99, 100, 81, 100}), UnorderedElementsAre(1, 3, 6));
  EXPECT_THAT(found({100, 101, 50, 99, 150}), UnorderedElementsAre(2));
  EXPECT_THAT(found({100, 100, 100, 99}), testing::IsEmpty());
}

}  // namespace
}  // namespace scalebench::analysis
