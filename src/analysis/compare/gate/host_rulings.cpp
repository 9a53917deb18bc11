#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "analysis/compare/gate/parts.hpp"
#include "analysis/compare/outliers.hpp"
#include "results/hosts.hpp"
#include "results/naming.hpp"

// One ruling for each host, or for each file that names none.
namespace scalebench::analysis {
namespace {

using namespace results;

struct Dossier {
  std::multimap<double, std::string> faults;  // the worst first
  std::string doubt;
  bool judged = false;
};

constexpr double kStoredFailureRank = -1;

std::string yardstick_of(const HostRate& row) {
  return fmt::format(
      fmt::runtime(row.split ? "the median of the {} fastest hosts" : "the median of {} hosts"),
      row.fleet_size);
}

class HostJudge {
 public:
  explicit HostJudge(const Comparison& comparison)
      : comparison_(comparison), least_(*comparison.options.fail_below) {}

  void add(const HostRate& row) {
    if (row.in_baseline) {
      const std::string fault = fault_in_pair(row);
      if (!fault.empty()) dossiers_["host " + row.host].faults.emplace(row.ratio, fault);
      return;
    }
    ran_again_.insert(row.host);
    // Beside a baseline, a host with no fleet is judged through its work.
    const bool fleet = comparison_.yardstick == Yardstick::fleet;
    const std::string fault = fault_of(row);
    if (fault.empty() && row.verdict == Verdict::none && !fleet) return;
    Dossier& dossier = dossiers_["host " + row.host];
    dossier.judged = dossier.judged || row.verdict != Verdict::none;
    if (!fault.empty()) {
      dossier.faults.emplace(std::fmax(row.ratio, 0), fault);
    } else if (row.point != nullptr && row.verdict != Verdict::none && row.ratio < least_ &&
               row.ratio < 1) {
      dossier.doubt = fmt::format(
          "{} is at {:.3f} of {}, which is under {}. It passes because the hosts scatter too "
          "widely to tell",
          work_name(row), row.ratio, yardstick_of(row), least_);
    }
  }

  void add(const StoredFailure& failure) {
    const bool named = !comparison_.options.baselines.empty();
    if (comparison_.is_baseline(*failure.input) &&
        (named || failure.host.empty() || ran_again_.contains(failure.host))) {
      past_failures_.insert(failure.input->name);
    } else if (failure.host.empty()) {
      dossiers_[failure.input->name].faults.emplace(kStoredFailureRank, failure.text);
    } else {
      dossiers_["host " + failure.host].faults.emplace(
          kStoredFailureRank, fmt::format("{} ({})", failure.text, failure.input->name));
    }
  }

  void add(const Input& input) {
    if (!input.first_loss.empty()) add(StoredFailure{"", &input, input.first_loss});
    const Results& file = input.results;
    const auto has_points = [](const Curve& curve) { return !curve.points.empty(); };
    const auto has_cases = [](const Probe& probe) { return !probe.cases.empty(); };
    if (comparison_.is_baseline(input) || !file.checks.empty() ||
        std::ranges::any_of(file.curves, has_points) || std::ranges::any_of(file.probes, has_cases))
      return;
    add(StoredFailure{hosts_of_first(file.system, kMaxGpus), &input, "nothing was measured"});
  }

  void add_rulings(Gate& gate) const {
    for (const auto& [subject, dossier] : dossiers_) {
      if (const std::size_t faults = dossier.faults.size(); faults > 0) {
        gate.rulings.push_back(
            {subject + ":", Standing::failed,
             dossier.faults.begin()->second +
                 (faults == 1 ? "" : fmt::format("; {} in all fail there", faults))});
      } else if (!dossier.judged) {
        gate.rulings.push_back({subject, Standing::not_judged,
                                "fewer than three hosts have a rate for its work on its card"});
      } else if (!dossier.doubt.empty()) {
        gate.rulings.push_back({subject + ":", Standing::in_doubt, dossier.doubt});
      } else {
        gate.rulings.push_back({subject});
      }
    }
    for (const std::string& file : past_failures_) {
      gate.rulings.push_back(
          {file, Standing::not_judged, "it stores a failure, but is part of the baseline"});
    }
  }

 private:
  [[nodiscard]] std::string fault_of(const HostRate& row) const {
    if (row.lacks_something()) return lack_text(row);
    const std::string work = work_name(row) + " ";
    if (row.verdict == Verdict::slower && row.ratio < least_) {
      return work + slowness_text(row.ratio, yardstick_of(row), least_);
    }
    if (row.verdict != Verdict::none) {
      const double worst = row.worst_rate / row.median;
      if (has_collapsed(row, worst)) {
        return work + slowness_text(worst, yardstick_of(row), least_) +
               (row.runs > 1 ? ", in its worst run" : "");
      }
      if (row.failed_run)
        return fmt::format("{}is {} in some runs", work, name_of(*row.failed_run));
    }
    return fault_in_pair(row);
  }

  [[nodiscard]] bool has_collapsed(const HostRate& row, double ratio) const {
    return ratio <= collapse_ratio(row.probe) && ratio < least_;
  }

  // Two hosts have no scatter to go by. Their median lies half way between them.
  [[nodiscard]] std::string fault_in_pair(const HostRate& row) const {
    const CompareOptions& options = comparison_.options;
    const bool among_hosts = comparison_.yardstick == Yardstick::fleet ||
                             (options.rows == Rows::hosts && options.baselines.empty());
    const double ratio = row.rate / (2 * row.median - row.rate);
    if (!among_hosts || row.fleet_size != 2 || row.split || !has_collapsed(row, ratio)) return "";
    return work_name(row) + " " + slowness_text(ratio, "the only other host", least_);
  }

  const Comparison& comparison_;
  double least_;
  std::set<std::string> ran_again_;
  std::set<std::string> past_failures_;
  std::map<std::string, Dossier> dossiers_;
};

}  // namespace

void judge_hosts(const Comparison& comparison, Gate& gate) {
  HostJudge judge(comparison);
  for (const HostRate& row : comparison.hosts) judge.add(row);
  for (const StoredFailure& failure : comparison.failures) judge.add(failure);
  for (const Input& input : comparison.inputs) judge.add(input);
  judge.add_rulings(gate);
  if (comparison.yardstick != Yardstick::fleet) return;
  for (const Input& input : comparison.inputs) {
    for (const Reading& reading : readings_in(input)) {
      if (!reading.host.empty()) continue;
      gate.rulings.push_back({input.name + ": " + work_name(reading), Standing::not_judged,
                              "it belongs to no one host"});
    }
  }
}

}  // namespace scalebench::analysis
