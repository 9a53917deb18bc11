#include "probe/probe_case.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <new>
#include <utility>

#include "cluster/collectives.hpp"
#include "error/error.hpp"
#include "results/statistics.hpp"

namespace scalebench::measure {
namespace {

constexpr double kProbeSampleMs = 5;
constexpr double kProbeWarmupMs = 25;
constexpr std::size_t kProbeSamples = 10;

// A power limit overshoots, and takes about half a second to settle.
constexpr double kSustainedFactor = 20;

// A slow case, such as a large fp64 product on a gaming card, stops early.
constexpr double kProbeBudgetMs = 1500;
constexpr std::size_t kFewestProbeSamples = 3;

// Clocks are only known so well.
constexpr double kCeilingSlack = 1.03;

std::vector<double> sample_trial(device::Trial& trial, Sampling sampling,
                                 const std::function<double(int)>& time) {
  int repeats = 1;
  double spent = time(repeats);
  if (sampling == Sampling::once) return {spent};
  if (sampling != Sampling::one_by_one) {
    const double factor = sampling == Sampling::sustained ? kSustainedFactor : 1;
    for (double last = spent, warm = 0; warm < factor * kProbeWarmupMs; warm += last) {
      const double wanted = repeats * factor * kProbeSampleMs / last + 1;
      repeats = static_cast<int>(std::min<double>(wanted, device::kMostRepeats));
      last = std::max(time(repeats), 1e-2);
    }
  }
  trial.begin_samples();
  std::vector<double> samples;
  spent = 0;
  while (samples.size() < (spent < kProbeBudgetMs ? kProbeSamples : kFewestProbeSamples)) {
    const double elapsed = time(repeats);
    spent += elapsed;
    samples.push_back(elapsed / repeats);
  }
  return samples;
}

void set_figures(results::ProbeCase& record, const device::TrialFacts& facts) {
  const double unit = record.unit == kTeraflops ? 1e12 : 1e9;
  const results::Estimate time = results::mean_with_interval(record.samples_ms);
  const results::Estimate rate = results::rate_of(facts.work / unit * 1e3, time);
  record.ceiling = facts.ceiling.value_or(results::kNoFigure) / unit;
  if (facts.clock_share) record.ceiling = rate.value / *facts.clock_share;
  record.occupancy = facts.occupancy.value_or(results::kNoFigure);
  record.note = facts.note;
  record.sm_clock_mhz = facts.hertz.value_or(results::kNoFigure) / 1e6;
  if (rate.value > kCeilingSlack * record.ceiling || record.occupancy > 1) {
    record.status = results::Status::invalid;
    record.reason =
        fmt::format("it reached {:.0f}% of what the hardware allows, so the measurement is wrong",
                    100 * std::fmax(rate.value / record.ceiling, record.occupancy));
    return;
  }
  record.milliseconds = time.value;
  record.rate = rate;
}

}  // namespace

results::ProbeCase measure_case(results::ProbeCase record, const MakeTrial& make, Sampling sampling,
                                cluster::Group& group, const device::Progress& progress) {
  const auto fail = [&](results::Status status, std::string reason) {
    record.status = status;
    record.reason = std::move(reason);
    return std::move(record);
  };
  std::unique_ptr<device::Trial> trial;
  bool host_is_full = false;
  try {
    cluster::together(group, [&] {
      try {
        trial = make();
      } catch (const std::bad_alloc&) {
        host_is_full = true;
      }
    });
  } catch (const Unsupported& error) {
    return fail(results::Status::unsupported, error.what());
  } catch (const OutOfMemory& error) {
    return fail(results::Status::out_of_memory, error.what());
  }
  if (cluster::any(group, host_is_full)) {
    return fail(results::Status::out_of_memory,
                "the host has too little memory, or ulimit allows too little");
  }
  record.samples_ms = sample_trial(*trial, sampling, [&](int repeats) {
    progress();
    return cluster::reduce(group, trial->time(repeats), cluster::Reduction::max);
  });
  if (cluster::any(group, !trial->correct())) {
    return fail(results::Status::invalid, "its result is wrong");
  }
  set_figures(record, trial->facts());
  return record;
}

}  // namespace scalebench::measure
