#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <optional>

#include "check/worker/replay.hpp"
#include "check/worker/rig.hpp"
#include "device/training.hpp"
#include "error/error.hpp"
#include "results/statistics.hpp"
#include "rules/limits.hpp"

namespace scalebench::check {
namespace {

using device::Communication;

// A burn-in takes turns between this long at full power, and one replayed step.
constexpr double kRoundSeconds = 2;
constexpr std::size_t kFewestRounds = 4;

constexpr double kLeastReplayedShare = 0.6;

class Training {
 public:
  explicit Training(Rig& rig) : rig_(rig), graph_(network_of(rig)) {
    const int largest = sequence_length(graph_) ? rig.sizes.sequences : rig.sizes.batch_size;
    for (int batch_size = batch_that_fits(*rig.device, graph_, largest); !step_; batch_size /= 2) {
      try {
        step_ = load_step(rig, graph_, batch_size);
      } catch (const OutOfMemory&) {
        if (batch_size == 1) throw;
      }
    }
    step_ms_ = step_->run_steps(2, Communication::on, rig.progress).back();
  }

  results::ProbeCase measure_rate() {
    constexpr std::size_t kSamples = 10;
    train(rig_.sizes.timing_seconds / 3);
    const std::vector<double> times = train(rig_.sizes.timing_seconds);
    const plan::Workload& workload = step_->plan().workload;
    results::ProbeCase record{
        .variant = fmt::format("{} {}", graph_.name, name_of(workload.precision)),
        .size = static_cast<double>(workload.batch_size),
        .unit = unit(),
        .samples_ms = results::block_means(times, std::min(kSamples, times.size()))};
    const auto versions = rig_.device->library_versions();
    if (versions.contains("cudnn")) record.note = "cuDNN " + versions.at("cudnn");
    if (!loss_is_finite()) {
      record.status = results::Status::invalid;
      record.reason = "its loss is not finite";
      return record;
    }
    const results::Estimate time = results::mean_with_interval(record.samples_ms);
    record.milliseconds = time.value;
    record.rate = results::rate_of(1000.0 * items_per_step(), time);
    return record;
  }

  void burn() {
    const double seconds = rig_.task.burn_seconds;
    const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
    measure::Telemetry telemetry(*rig_.sensors);
    std::vector<double> rates;
    Replay all;
    bool finite = true;
    while (rates.size() < kFewestRounds || std::chrono::steady_clock::now() < end) {
      const auto times = train(std::min(kRoundSeconds, seconds / (2 * kFewestRounds)));
      rates.push_back(1000.0 * items_per_step() / results::mean(times));
      finite = finite && loss_is_finite();
      const Replay replay = replay_step(*step_, rig_.progress);
      all.comparisons += replay.comparisons;
      all.differences.insert(all.differences.end(), replay.differences.begin(),
                             replay.differences.end());
      rig_.evidence.outcomes[Check::silent_corruption] = judge_replays(all, finite);
      // So that the failure is on record if a time limit ends the burn-in.
      if (!finite || !replay.differences.empty()) rig_.begin(Check::silent_corruption);
      if (is_busy(rig_.sensors->condition(), 1)) return;
    }
    rig_.evidence.burn = measure::load_of(telemetry.stop());
    rig_.evidence.outcomes[Check::fading] = judge_fading(rates);
  }

 private:
  // Images, or a language model's tokens.
  [[nodiscard]] int items_per_step() const {
    return step_->plan().workload.batch_size * sequence_length(graph_).value_or(1);
  }

  [[nodiscard]] std::string unit() const {
    return std::string(sequence_length(graph_) ? "tokens/s"
                                               : definition_of(Check::training_rate).unit);
  }

  std::vector<double> train(double seconds) {
    const double steps = std::clamp(std::ceil(1000 * seconds / step_ms_), 2.0, 1e4);
    std::vector<double> times =
        step_->run_steps(static_cast<int>(steps), Communication::on, rig_.progress);
    step_ms_ = results::mean(times);
    return times;
  }

  bool loss_is_finite() { return std::isfinite(device::latest_losses(*step_, 1).at(0)); }

  [[nodiscard]] Outcome judge_replays(const Replay& all, bool finite) const {
    const double share = replayed_share(step_->plan());
    Outcome outcome{share < kLeastReplayedShare ? Status::skip : Status::pass,
                    fmt::format("{} replays covered {:.0f}% of the step's FLOPs.", all.comparisons,
                                100 * share),
                    static_cast<double>(all.differences.size()), 0, "each operation's first run"};
    if (!all.differences.empty()) {
      outcome.message = fmt::format("The same inputs gave other bits, first in {}. {}",
                                    all.differences.front(), outcome.message);
    } else if (!finite) {
      outcome.message = "The loss stopped being finite. " + outcome.message;
    } else {
      return outcome;
    }
    outcome.status = Status::fail;
    return outcome;
  }

  // A hot card may slow down within seconds, so the start is only the first few rounds.
  [[nodiscard]] Outcome judge_fading(const std::vector<double>& rates) const {
    const auto quarter = static_cast<std::ptrdiff_t>(rates.size() / kFewestRounds);
    const double first =
        results::median({rates.begin(), rates.begin() + std::min<std::ptrdiff_t>(quarter, 5)});
    const double last = results::median({rates.end() - quarter, rates.end()});
    return {last < rules::kLimits.fading * first ? Status::fail : Status::pass,
            fmt::format("The last quarter of the burn-in ran at {:.0f}% of its start.",
                        100 * last / first),
            last,
            first,
            "the start of the burn-in",
            unit()};
  }

  Rig& rig_;
  model::Graph graph_;
  std::unique_ptr<device::Executable> step_;
  double step_ms_ = 0;
};

}  // namespace

void test_training(Rig& rig) {
  std::optional<Training> training;
  rig.run(Check::training_rate,
          [&] { rig.evidence.rates[Check::training_rate] = training.emplace(rig).measure_rate(); });
  if (!training || rig.task.level != Level::burn_in) return;
  rig.run(Check::silent_corruption, [&] { training->burn(); });
}

}  // namespace scalebench::check
