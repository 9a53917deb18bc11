#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "analysis/compare/gate/parts.hpp"
#include "analysis/compare/outliers.hpp"
#include "analysis/compare/stages.hpp"
#include "results/naming.hpp"
#include "results/statistics.hpp"

// Points and probe cases against the baseline's.
namespace scalebench::analysis {
namespace {

using namespace results;

// In a fleet the first file is just one of the hosts. It is a baseline only if it is ahead of the
// rest by this many times the speed-up's margin.
constexpr double kFleetMarginFactor = 2;

const Probe* probe_of(const PointPool& /*pool*/) { return nullptr; }
const Probe* probe_of(const CasePool& pool) { return pool.probe; }

Status status_of(const PointPool& pool) { return pool.point->status; }
Status status_of(const CasePool& pool) { return pool.entry->status; }

bool is_timed_once(const PointPool& /*pool*/) { return false; }
bool is_timed_once(const CasePool& pool) { return is_single_shot(*pool.entry); }

// Equal for the same work on one machine, whatever its software.
auto piece_of(const PointPool& pool) {
  return std::tuple(pool.system->identity.label, pool.system->identity.gpu, pool.work);
}
auto piece_of(const CasePool& pool) {
  return std::tuple(pool.system->identity.label, pool.system->identity.gpu,
                    case_key(*pool.probe, *pool.entry));
}

std::string cause_text(const CasePool& pool) { return pool.cause.empty() ? "" : ". " + pool.cause; }
std::string cause_text(const PointPool& pool) {
  for (const LayerChange& change : layer_changes(pool)) {
    if (change.ms <= change.baseline_ms) continue;
    return fmt::format("; {} ({}) lost most, {:.3f} ms", change.layer, change.phase,
                       change.ms - change.baseline_ms);
  }
  return "";
}

// Whether two hosts or more ran on one day: a fleet, and not nights that land on any node.
bool ran_together(const std::vector<const Run*>& runs, bool in_one_file) {
  constexpr std::size_t kLengthOfADate = 10;
  std::map<std::pair<const Input*, std::string>, std::string> first_hosts;
  return std::ranges::any_of(runs, [&](const Run* run) {
    const std::pair key(in_one_file ? run->input : nullptr, run->started.substr(0, kLengthOfADate));
    return first_hosts.emplace(key, run->host).first->second != run->host;
  });
}

// Some of a pool's runs, by index, and the baseline's runs that they are held to.
struct RunGroup {
  std::vector<Estimate> before;
  std::vector<std::size_t> now;
};

// A host that is in the baseline is held to its own runs, and any other to all.
std::map<std::string, RunGroup> groups_of(const Pool& pool, const Pool& baseline) {
  std::map<std::string, RunGroup> groups{{"", {baseline.launches}}};
  for (std::size_t run = 0; run < baseline.runs.size(); ++run) {
    const std::string& host = baseline.runs[run].host;
    if (!host.empty()) groups[host].before.push_back(baseline.launches[run]);
  }
  for (std::size_t run = 0; run < pool.runs.size(); ++run) {
    const std::string& host = pool.runs[run].host;
    groups[groups.contains(host) ? host : ""].now.push_back(run);
  }
  return groups;
}

class WorkJudge {
 public:
  WorkJudge(const Comparison& comparison, Gate& gate)
      : comparison_(comparison), least_(*comparison.options.fail_below), gate_(gate) {
    for (const PointPool& pool : comparison.points) note(pool);
    for (const CasePool& pool : comparison.cases) {
      note(pool);
      if (!pool.system->baseline) new_probes_.insert(pool.probe->name);
    }
    for (const Input& input : comparison.inputs) {
      if (comparison.baseline_files.contains(&input)) continue;
      const Results& file = input.results;
      const bool trains = !file.curves.empty() || file.options.contains("--model");
      (trains ? has_new_run_ : has_new_probe_file_) = true;
    }
  }

  template <typename P>
  void add(const std::vector<const P*>& pools) {
    std::map<const P*, std::vector<const P*>> successors;
    std::map<decltype(piece_of(P{})), const P*> chosen;
    for (const P* pool : pools) {
      if (pool->baseline == nullptr) continue;
      successors[pool->baseline].push_back(pool);
      chosen.emplace(piece_of(*pool->baseline), pool->baseline);
    }
    for (const P* pool : pools) {
      if (pool->baseline != nullptr) {
        rule(*pool, assess(*pool));
      } else if (!pool->system->baseline) {
        rule(*pool, {Standing::not_judged, "the baseline does not have this work"});
      } else if (const auto heirs = successors.find(pool); heirs != successors.end()) {
        add_absent_hosts(*pool, heirs->second);
      } else {
        const auto twin = chosen.find(piece_of(*pool));
        rule(*pool, assess_unpaired(*pool, twin == chosen.end() ? nullptr : twin->second));
      }
    }
  }

  // In a fleet, only a large gap to the first file is news.
  template <typename P>
  void add_beside_fleet(const P& pool) {
    if (pool.judgement.verdict != Verdict::slower || is_timed_once(pool) ||
        !same_card(*pool.system, *pool.baseline->system)) {
      return;
    }
    const Estimate& speedup = pool.judgement.speedup;
    if (speedup.value < least_ &&
        speedup.value * std::pow(speedup.high / speedup.value, kFleetMarginFactor) < 1) {
      rule(pool, {Standing::failed, slowness_text(speedup.value, "the first file", least_)});
    }
  }

  void finish() {
    for (const auto& [host, absence] : absent_hosts_) {
      gate_.rulings.push_back({"host " + host + (absence.standing == Standing::failed ? ":" : ""),
                               absence.standing, absence.reason});
    }
  }

 private:
  template <typename P>
  void note(const P& pool) {
    const bool old = pool.system->baseline;
    for (const Run& run : pool.runs) (old ? old_hosts_ : new_hosts_).insert(run.host);
    if (old) return;
    new_systems_.insert(pool.system);
    any_pair_ = any_pair_ || pool.baseline != nullptr;
  }

  template <typename P>
  void rule(const P& pool, Assessment assessment) {
    if (assessment.standing == Standing::failed) assessment.reason += cause_text(pool);
    gate_.rulings.push_back({subject_of(pool), assessment.standing, std::move(assessment.reason)});
  }

  template <typename P>
  [[nodiscard]] Assessment assess(const P& pool) const {
    const P& baseline = *pool.baseline;
    if (baseline.launches.empty()) return {Standing::not_judged, "the baseline has no rate for it"};
    if (pool.launches.empty()) {
      return {Standing::failed,
              fmt::format("was ok in the baseline and is {} now", name_of(status_of(pool)))};
    }
    if (pool.failures > 0 && baseline.failures == 0) {
      return {Standing::failed, "was ok in the baseline and is not in some runs now"};
    }
    if (is_timed_once(pool)) return {Standing::not_judged, "it is timed only once"};
    const bool one_host =
        std::ranges::count(pool.runs, pool.runs.front().host, &Run::host) == std::ssize(pool.runs);
    Assessment assessment = assess_rates(baseline.launches, pool.launches, one_host, probe_of(pool),
                                         comparison_.options);
    if (assessment.standing == Standing::failed) return assessment;
    std::string collapse = collapse_of(pool, baseline, probe_of(pool));
    return collapse.empty() ? assessment : Assessment{Standing::failed, std::move(collapse)};
  }

  // A few slow runs among good ones only widen the interval, and so does a noisy baseline.
  [[nodiscard]] std::string collapse_of(const Pool& pool, const Pool& baseline,
                                        const Probe* probe) const {
    const double deviation = comparison_.options.deviation(probe);
    std::set<std::size_t> slow;
    std::vector<double> ratios(pool.runs.size());
    for (const auto& [host, group] : groups_of(pool, baseline)) {
      std::vector<double> rates;
      std::vector<Estimate> now;
      for (const Estimate& run : group.before) rates.push_back(run.value);
      const double usual = median(rates);
      for (const std::size_t run : group.now) {
        now.push_back(pool.launches[run]);
        ratios[run] = now.back().value / usual;
        if (ratios[run] <= collapse_ratio(probe)) slow.insert(run);
      }
      if (pool.runs.size() == 1 || group.before.size() == baseline.runs.size()) continue;
      for (const std::size_t far : collapsed_runs(group.before, now, deviation, pool.runs.size())) {
        slow.insert(group.now[far]);
      }
    }
    if (pool.runs.size() > 1) {
      const std::vector<std::size_t> far =
          collapsed_runs(baseline.launches, pool.launches, deviation, pool.runs.size());
      slow.insert(far.begin(), far.end());
    }
    const auto ratio_of = [&](std::size_t run) { return ratios[run]; };
    std::erase_if(slow, [&](std::size_t run) { return ratio_of(run) >= least_; });
    if (slow.empty()) return "";
    const std::size_t worst = std::ranges::min(slow, {}, ratio_of);
    if (pool.runs.size() == 1) return slowness_text(ratio_of(0), "the baseline's median", least_);
    const Run& run = pool.runs[worst];
    return fmt::format(
        "is slower in {} of its {} runs, at worst {:.3f} of the baseline ({}{}), which is under {}",
        slow.size(), pool.runs.size(), ratio_of(worst), run.input->name,
        run.host.empty() ? "" : ", host " + run.host, least_);
  }

  // `run --explain` also takes some probes. Neither that file nor one of `probe` stands for the
  // other's work.
  [[nodiscard]] bool is_of_another_command(const PointPool& pool) const {
    return !has_new_run_ && !new_probes_.empty() && !pool.input->results.probes.empty();
  }
  [[nodiscard]] bool is_of_another_command(const CasePool& pool) const {
    if (has_new_probe_file_ || new_probes_.contains(pool.probe->name)) return false;
    return pool.input->results.curves.empty() != new_probes_.empty();
  }

  // A baseline's pool that nothing was set against. `twin` is the same piece of work, if that was.
  template <typename P>
  [[nodiscard]] Assessment assess_unpaired(const P& pool, const P* twin) const {
    const auto excused = [](const char* why) { return Assessment{Standing::not_judged, why}; };
    if (pool.launches.empty()) return excused("the baseline has no rate for it");
    if (pool.input->shipped) return excused("only the shipped results have this work");
    if (twin != nullptr && (twin->system != pool.system || twin->input != pool.input)) {
      return excused("other runs of the baseline, with other software or settings, were used");
    }
    if (is_of_another_command(pool)) return excused("the other files' command does not measure it");
    const auto is_same_machine = [&](const ComparedSystem* system) {
      return system->identity.label == pool.system->identity.label ||
             same_card(*system, *pool.system);
    };
    if (!any_pair_ && std::ranges::none_of(new_systems_, is_same_machine)) {
      return excused("only the baseline has this work");
    }
    return {Standing::failed, "was ok in the baseline and is missing now"};
  }

  template <typename P>
  void add_absent_hosts(const P& pool, const std::vector<const P*>& heirs) {
    std::vector<const Run*> before;
    std::vector<const Run*> now;
    std::set<std::string> present{""};
    for (const Run& run : pool.runs) before.push_back(&run);
    for (const P* heir : heirs) {
      for (const Run& run : heir->runs) {
        now.push_back(&run);
        present.insert(run.host);
      }
    }
    if (!ran_together(before, false) && !ran_together(now, false)) return;
    if (!same_hosts_) {
      same_hosts_ = std::ranges::any_of(
          old_hosts_, [&](const auto& host) { return !host.empty() && new_hosts_.contains(host); });
    }
    const bool expected = *same_hosts_ && (ran_together(before, true) || ran_together(now, false));
    for (const Run* run : before) {
      if (present.contains(run->host)) continue;
      Assessment& absence = absent_hosts_[run->host];
      if (absence.standing == Standing::failed) continue;
      absence = expected
                    ? Assessment{Standing::failed,
                                 subject_of(pool) + " was ok in the baseline and is missing now"}
                    : Assessment{Standing::not_judged, "only the baseline has this host"};
    }
  }

  const Comparison& comparison_;
  double least_;
  Gate& gate_;
  std::set<const ComparedSystem*> new_systems_;
  std::set<std::string> new_probes_;
  std::set<std::string> old_hosts_;
  std::set<std::string> new_hosts_;
  std::optional<bool> same_hosts_;  // whether any host of the baseline ran again
  std::map<std::string, Assessment> absent_hosts_;
  bool has_new_run_ = false;
  bool has_new_probe_file_ = false;
  bool any_pair_ = false;
};

}  // namespace

void judge_work(const Comparison& comparison, Gate& gate) {
  WorkJudge judge(comparison, gate);
  if (comparison.yardstick == Yardstick::fleet) {
    if (comparison.options.rows == Rows::hosts) return;
    for (const PointPool* pool : comparison.by_work) judge.add_beside_fleet(*pool);
    for (const CasePool& pool : comparison.cases) judge.add_beside_fleet(pool);
    return;
  }
  std::vector<const CasePool*> cases;
  for (const CasePool& pool : comparison.cases) cases.push_back(&pool);
  judge.add(comparison.by_work);
  judge.add(cases);
  judge.finish();
}

}  // namespace scalebench::analysis
