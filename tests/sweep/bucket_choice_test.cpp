#include "sweep/bucket_choice.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "sweep/scripted_cluster.hpp"
#include "sweep/sweep_points.hpp"

namespace scalebench::measure {
namespace {

TEST(BucketChoice, TheSlowestRankOfTheLargestPointChoosesTheBucketsAndAResumedRunKeepsThem) {
  const auto auto_sweep = [](double best_mb) {
    test::ScriptedSweep sweep{.gpus = std::vector<test::ScriptedGpu>(3)};
    sweep.options.bucket_auto = true;
    sweep.options.timing = {.steps = 10, .warmup = 1};
    sweep.gpus[0].compute_ms = [](auto& step) { return step.workload.bucket_mb == 2 ? 50 : 90; };
    sweep.gpus[2].compute_ms = [=](auto& step) {
      return step.workload.bucket_mb == best_mb ? 95 : 100;
    };
    return sweep;
  };
  test::ScriptedSweep first = auto_sweep(1);
  const results::Curve curve = first.run().results.curves.at(0);
  EXPECT_EQ(std::tuple(curve.bucket_mb, curve.overlap, curve.bucket_auto),
            std::tuple(1, true, true));
  EXPECT_NEAR(curve.points.at(2).images_per_sec.value, 3 * 8 / 0.095, 1e-6);
  EXPECT_EQ(curve.points.at(2).attempts, 1);

  test::ScriptedSweep second = auto_sweep(2);
  second.earlier = first.saves.at(2);
  ASSERT_THAT(pending_points(*second.earlier), testing::SizeIs(2));
  EXPECT_EQ(second.run().results.curves.at(0).bucket_mb, 1);
}

TEST(BucketChoice, KeepsTheDefaultUnlessAnotherIsOverOnePercentFasterTwice) {
  const auto choice = [](bool overlap, std::vector<double> rival_ms) {
    return fastest_bucketing([&](const Bucketing& tried) {
      if (overlap ? tried != Bucketing{16} : tried.overlap) return 100.0;
      const double ms = rival_ms.at(0);
      rival_ms.erase(rival_ms.begin());
      return ms;
    });
  };
  EXPECT_EQ(choice(true, {99.1}), Bucketing{});
  EXPECT_EQ(choice(true, {90, 99.5}), Bucketing{});
  EXPECT_EQ(choice(true, {98.9, 98.9}), Bucketing{16});
  EXPECT_FALSE(choice(false, {90, 90}).overlap);
}

}  // namespace
}  // namespace scalebench::measure
