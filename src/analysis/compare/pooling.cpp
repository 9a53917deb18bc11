#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string_view>
#include <tuple>

#include "analysis/cards.hpp"
#include "analysis/compare/stages.hpp"
#include "error/error.hpp"
#include "plan/ir/choices.hpp"
#include "results/hosts.hpp"
#include "results/scalar.hpp"
#include "results/statistics.hpp"

namespace scalebench::analysis {
namespace {

using namespace results;

// Curves of one work that differ in their link at some GPU count. An import gives each of them a
// copy of the rows that have no link, such as the one-GPU row.
std::set<const Curve*> curves_with_rival_links(const Results& file) {
  using Key = std::pair<std::string_view, Work>;
  std::map<Key, std::map<std::string_view, std::vector<const Curve*>>> links;
  for (const Curve& curve : file.curves) {
    for (const Point& point : curve.points) {
      if (point.link.empty()) continue;
      links[{curve.label, Work(curve, point)}][point.link].push_back(&curve);
    }
  }
  std::set<const Curve*> rivals;
  for (const auto& [key, by_link] : links) {
    if (by_link.size() == 1) continue;
    for (const auto& [link, curves] : by_link) rivals.insert(curves.begin(), curves.end());
  }
  return rivals;
}

class Pooler {
 public:
  Pooler(std::set<std::string> baseline_labels, Comparison& comparison)
      : baseline_labels_(std::move(baseline_labels)), comparison_(&comparison) {}

  void add(const Input& input) {
    const Results& file = input.results;
    run_ = run_numbers_.try_emplace(run_identity(input), run_numbers_.size()).first->second;
    software_ =
        software_numbers_.try_emplace(file.system.versions, software_numbers_.size()).first->second;
    row_ = 0;
    const std::set<const Curve*> rivals = curves_with_rival_links(file);
    for (const Curve& curve : file.curves) add_curve(input, curve, rivals.contains(&curve));
    for (const Probe& probe : file.probes) add_probe(input, probe);
  }

  void finish() {
    for (CasePool& pool : comparison_->cases) pool.rate = pooled_rate(pool.launches);
    for (PointPool& pool : comparison_->points) {
      pool.rate = pooled_rate(pool.launches);
      pool.efficiency = mean(figures_[&pool].efficiency);
      pool.per_watt = mean(figures_[&pool].images_per_joule);
    }
  }

 private:
  struct Figures {
    std::vector<double> efficiency, images_per_joule;
  };

  ComparedSystem* system_of(const Input& input, const Curve& curve) {
    const bool in_file = comparison_->baseline_files.contains(&input);
    ComparedSystem*& system =
        systems_[{curve.label, curve.gpu, curve.framework, curve.source, software_, in_file}];
    if (system == nullptr) {
      if (systems_.size() > kMaxSystems) {
        throw InputError(fmt::format("the files hold over {} systems; compare fewer", kMaxSystems));
      }
      system = &comparison_->systems.emplace_back(
          ComparedSystem{.identity = {.label = curve.label,
                                      .gpu = curve.gpu,
                                      .framework = curve.framework,
                                      .source = curve.source},
                         .input = &input,
                         .card = &spec_of(curve),
                         .baseline = in_file || baseline_labels_.contains(curve.label),
                         .in_baseline_file = in_file});
    }
    system->files.insert(input.name);
    return system;
  }

  // Says whether this repeat is now the one that stands for the pool. Equal rates in two rows of a
  // file are two runs, unless the rows may be copies of one.
  bool count(Pool& pool, Run run, Status status, const Estimate& rate, bool may_be_copy = false) {
    const bool stands = pool.input == nullptr || (status == Status::ok && pool.launches.empty());
    if (stands) pool.input = run.input;
    ++row_;
    if (status != Status::ok) {
      ++pool.failures;
    } else if (is_rate(rate.value) &&
               counted_.emplace(&pool, run_, may_be_copy ? 0 : row_, rate.value).second) {
      pool.launches.push_back(rate);
      pool.runs.push_back(std::move(run));
    }
    return stands;
  }

  void add_curve(const Input& input, const Curve& curve, bool has_rival_link) {
    ComparedSystem* system = system_of(input, curve);
    std::vector<const PointPool*> pools;
    for (const Point& point : curve.points) {
      const Work work(curve, point);
      std::string method;
      for (const auto& trait : method_of(curve, point)) method += trait.second + '\n';
      PointPool*& pool = points_[{system, work, std::move(method)}];
      if (pool == nullptr) pool = &comparison_->points.emplace_back();
      pool->system = system;
      pool->work = work;
      system->tried.insert(work.on_any_gpus());
      const Run run{&input, hosts_of(input.results, point), start_of(input.results, point)};
      if (count(*pool, run, point.status, point.images_per_sec,
                has_rival_link && point.link.empty())) {
        pool->curve = &curve;
        pool->point = &point;
      }
      for (const Warning& warning : point.warnings) {
        if (warning.kind == plan::kKernelRefused) pool->refusals.insert(warning.text);
      }
      Figures& figures = figures_[pool];
      if (std::isfinite(point.efficiency)) figures.efficiency.push_back(point.efficiency);
      if (point.images_per_joule > 0) figures.images_per_joule.push_back(point.images_per_joule);
      pools.push_back(pool);
    }
    if (!pools.empty() && curves_.insert(pools).second) comparison_->curves.push_back(pools);
  }

  void add_probe(const Input& input, const Probe& probe) {
    const bool own = probe.source != Source::imported;
    const ComparedSystem* system =
        system_of(input, {.label = probe.label,
                          .gpu = probe.gpu,
                          .framework = std::string(own ? kOwnFramework : "nccl-tests"),
                          .source = probe.source});
    for (const ProbeCase& entry : probe.cases) {
      CasePool*& pool = cases_[{system, case_key(probe, entry)}];
      if (pool == nullptr) pool = &comparison_->cases.emplace_back();
      pool->system = system;
      const Run run{&input, host_of(input.results.system, entry), start_of(input.results, {})};
      if (count(*pool, run, entry.status, entry.rate)) {
        pool->probe = &probe;
        pool->entry = &entry;
      }
    }
  }

  using SystemKey = std::tuple<std::string, std::string, std::string, Source, std::size_t, bool>;

  std::set<std::string> baseline_labels_;
  Comparison* comparison_;
  std::size_t run_ = 0;  // these three are of the file being added
  std::size_t row_ = 0;
  std::size_t software_ = 0;
  std::map<std::string, std::size_t> run_numbers_;
  std::map<std::map<std::string, std::string>, std::size_t> software_numbers_;
  std::map<SystemKey, ComparedSystem*> systems_;
  std::map<std::tuple<const ComparedSystem*, Work, std::string>, PointPool*> points_;
  std::map<std::pair<const ComparedSystem*, std::string>, CasePool*> cases_;
  std::map<const PointPool*, Figures> figures_;
  std::set<std::tuple<const Pool*, std::size_t, std::size_t, double>> counted_;
  std::set<std::vector<const PointPool*>> curves_;
};

}  // namespace

std::string run_identity(const Input& input) {
  const Results& file = input.results;
  if (file.started.empty()) return input.name;
  return file.started + file.command + hosts_of_first(file.system, kMaxGpus);
}

std::string case_key(const Probe& probe, const ProbeCase& entry) {
  return fmt::format("{}\n{}\n{} {} {} {}", probe.name, entry.variant, entry.size, entry.gpus,
                     to_number(entry.rank), to_number(entry.peer));
}

void pool_repeats(const std::set<std::string>& baseline_labels, Comparison& comparison) {
  Pooler pooler(baseline_labels, comparison);
  for (const Input& input : comparison.inputs) pooler.add(input);
  pooler.finish();
}

}  // namespace scalebench::analysis
