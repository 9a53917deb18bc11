#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "analysis/compare/gate/parts.hpp"
#include "results/naming.hpp"

// Pooling would hide a night or a host that left out some work, since the others still have it.
namespace scalebench::analysis {
namespace {

using namespace results;

// A results file is one run. A table may hold many, with their own hosts and dates.
using RunKey = std::tuple<std::string, std::string, std::string>;

RunKey key_of(const Run& run) {
  if (!run.input->results.system.ranks.empty()) return {run.input->name, "", ""};
  return {run.input->name, run.host, run.started};
}

std::string run_name(const RunKey& key) {
  const auto& [file, host, started] = key;
  return file + (host.empty() ? "" : ", host " + host) + (started.empty() ? "" : ", " + started);
}

// `run --explain` takes only some of the probes.
bool may_be_partial(const PointPool& /*pool*/, const Run& /*run*/) { return false; }
bool may_be_partial(const CasePool& /*pool*/, const Run& run) {
  return !run.input->results.curves.empty();
}

template <typename P>
class PartialRuns {
 public:
  explicit PartialRuns(const std::deque<P>& pools) {
    for (const P& pool : pools) {
      if (pool.system->baseline) {
        for (const Run& run : pool.runs) baseline_work_[run.host].insert(&pool);
      }
      if (pool.baseline == nullptr || pool.baseline->launches.empty()) continue;
      if (pool.baseline->input->shipped) continue;
      for (const Run& run : pool.runs) {
        if (may_be_partial(pool, run)) continue;
        Done& done = runs_[key_of(run)];
        done.work.insert(pool.baseline);
        if (done.host.empty()) done.host = run.host;
      }
    }
  }

  // Runs that share no work are parts of one sweep.
  void add_rulings(Gate& gate) const {
    std::set<Pools> kinds;
    for (const auto& entry : runs_) kinds.insert(entry.second.work);
    std::map<const P*, const Pools*> companions;  // in the fullest run that has each
    for (const Pools& kind : kinds) {
      for (const P* pool : kind) {
        const Pools*& fullest = companions[pool];
        if (fullest == nullptr || fullest->size() < kind.size()) fullest = &kind;
      }
    }
    for (const auto& [key, done] : runs_) {
      if (const P* lacking = first_lacking(done, companions)) {
        gate.rulings.push_back({run_name(key) + ":", Standing::failed,
                                subject_of(*lacking) +
                                    " was ok in the baseline and is missing here, though other "
                                    "runs have it"});
      }
    }
  }

 private:
  using Pools = std::set<const P*>;

  struct Done {
    Pools work;  // the baseline's
    std::string host;
  };

  // A host that is in the baseline owes only what it did there.
  const P* first_lacking(const Done& done,
                         const std::map<const P*, const Pools*>& companions) const {
    const auto own = done.host.empty() ? baseline_work_.end() : baseline_work_.find(done.host);
    const auto ran_elsewhere = [&](const P* pool) {
      return own != baseline_work_.end() && !own->second.contains(pool) &&
             std::ranges::none_of(
                 pool->runs, [&](const Run& run) { return run.host.starts_with(done.host + ","); });
    };
    std::set<const Pools*> seen;
    for (const P* pool : done.work) {
      const Pools& fullest = *companions.at(pool);
      if (fullest.size() <= done.work.size() || !seen.insert(&fullest).second) continue;
      for (const P* other : fullest) {
        if (!done.work.contains(other) && !ran_elsewhere(other)) return other;
      }
    }
    return nullptr;
  }

  std::map<RunKey, Done> runs_;
  std::map<std::string, Pools> baseline_work_;  // by host
};

// A run with another batch size, say, shares nothing with the baseline.
void judge_changed_runs(const Comparison& comparison, Gate& gate) {
  std::set<std::string> repeated_models;
  std::set<RunKey> paired;
  std::map<RunKey, const PointPool*> unpaired;
  for (const PointPool* pool : comparison.by_work) {
    if (pool->system->baseline) continue;
    if (pool->baseline != nullptr && !pool->baseline->input->shipped) {
      repeated_models.insert(pool->work.model);
    }
    for (const Run& run : pool->runs) {
      // The points of a table's run may each have their own time.
      const RunKey file{run.input->name, "", ""};
      if (pool->baseline != nullptr) paired.insert(file);
      if (pool->baseline == nullptr) unpaired.emplace(file, pool);
    }
  }
  for (const auto& [key, pool] : unpaired) {
    if (paired.contains(key) || !repeated_models.contains(pool->work.model)) continue;
    gate.rulings.push_back({run_name(key) + ":", Standing::failed,
                            fmt::format("the baseline's work is missing here; it ran {} instead",
                                        point_name(*pool->curve, *pool->point))});
  }
}

}  // namespace

void judge_partial_runs(const Comparison& comparison, Gate& gate) {
  PartialRuns(comparison.points).add_rulings(gate);
  PartialRuns(comparison.cases).add_rulings(gate);
  judge_changed_runs(comparison, gate);
}

}  // namespace scalebench::analysis
