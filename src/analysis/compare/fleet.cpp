#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <set>
#include <span>
#include <tuple>
#include <utility>

#include "analysis/compare/outliers.hpp"
#include "analysis/compare/stages.hpp"
#include "results/naming.hpp"
#include "results/statistics.hpp"

// Hosts against the median of the hosts that did the same work on the same card.
namespace scalebench::analysis {
namespace {

using namespace results;

// The chances that a healthy fleet has a host called slower. A bad host is usually slow on every
// training point, so most of the risk goes to the test of its mean over those.
constexpr double kMeanRisk = 0.033;
constexpr double kSingleWorkRisk = 0.005;
constexpr double kSplitRisk = 0.005;

class FleetBuilder {
 public:
  void add(const Reading& reading, bool in_baseline) {
    if (reading.host.empty()) return;
    if (reading.input != input_) run_ = run_identity(*(input_ = reading.input));
    Runs& runs = tasks_[Task(reading)][{reading.host, in_baseline}];
    if (runs.rates.empty()) static_cast<Reading&>(runs.row) = reading;
    runs.row.in_baseline = in_baseline;
    runs.row.host_gpus = std::min(runs.row.host_gpus, reading.host_gpus);
    if (!reading.has_rate()) {
      runs.row.failed_run = reading.status;
      return;
    }
    const Results& file = reading.input->results;
    const auto place =
        reading.curve ? reading.curve - file.curves.data() : reading.probe - file.probes.data();
    if (runs.counted.emplace(run_, place, reading.rate).second) runs.rates.push_back(reading.rate);
  }

  Fleet finish() {
    Fleet fleet;
    for (auto& [task, by_host] : tasks_) {
      std::vector<HostRate>& hosts = fleet[task];
      for (auto& [key, runs] : by_host) {
        // A host's runs in a baseline file give way to its newer ones, which sort just before them.
        if (!hosts.empty() && hosts.back().host == key.first) continue;
        runs.row.runs = runs.rates.size();
        runs.row.rate = runs.rates.size() == 1 ? runs.rates.front() : geometric_mean(runs.rates);
        if (!runs.rates.empty()) runs.row.worst_rate = std::ranges::min(runs.rates);
        hosts.push_back(std::move(runs.row));
      }
    }
    return fleet;
  }

 private:
  struct Runs {
    HostRate row;
    std::vector<double> rates;
    std::set<std::tuple<std::string, std::ptrdiff_t, double>> counted;
  };

  const Input* input_ = nullptr;  // these two are of the file being added
  std::string run_;
  std::map<Task, std::map<std::pair<std::string, bool>, Runs>> tasks_;
};

// `slower`, `faster` or none, for each logarithm of a rate.
std::vector<Verdict> outlier_verdicts(std::vector<double> values, double deviation, double risk) {
  std::vector<Verdict> verdicts(values.size(), Verdict::none);
  for (const Verdict side : {Verdict::slower, Verdict::faster}) {
    for (const std::size_t index : low_outliers(values, deviation, risk)) {
      if (verdicts[index] == Verdict::none) verdicts[index] = side;
    }
    for (double& value : values) value = -value;
  }
  return verdicts;
}

// Being an outlier is not enough: the difference must also be large enough to matter.
void apply(Verdict outlier, const CompareOptions& options, HostRate& host) {
  const double limit =
      std::fmax(1 - options.tolerance, std::fmin(options.fail_below.value_or(0), 1));
  if ((outlier == Verdict::slower && host.ratio < limit) ||
      (outlier == Verdict::faster && host.ratio > 1 + options.tolerance)) {
    host.verdict = outlier;
  }
}

struct Risks {
  double outlier = 0;
  double split = 0;
};

// Orders the hosts from the slowest, with those that have no rate first.
void rank(std::vector<HostRate>& hosts, const CompareOptions& options, Risks risks) {
  std::ranges::stable_sort(hosts, {}, [](const HostRate& host) { return std::fmax(host.rate, 0); });
  const auto first =
      std::ranges::find_if(hosts, [](const HostRate& host) { return host.runs > 0; });
  const std::span rated(first, hosts.end());
  std::vector<double> rates;
  std::vector<double> logarithms;
  for (const HostRate& host : rated) {
    rates.push_back(host.rate);
    logarithms.push_back(std::log(host.rate));
  }
  const Probe* probe = hosts.front().probe;
  const double deviation = options.deviation(probe);
  const std::size_t slow =
      below_fastest_group(logarithms, deviation, std::log(collapse_ratio(probe)), risks.split);
  // A few slow hosts hardly move the median.
  const bool split = slow > 0 && 2 * slow >= rated.size();
  if (split) rates.erase(rates.begin(), rates.begin() + static_cast<std::ptrdiff_t>(slow));
  const double middle = median(rates);
  for (HostRate& host : hosts) {
    host.median = middle;
    host.ratio = host.rate / middle;
    host.fleet_size = rates.size();
    host.split = split;
    host.failed = host.runs == 0 && !rated.empty() && hosts.size() >= kFewestHosts;
  }
  if (rated.size() < kFewestHosts) return;
  const auto outliers = outlier_verdicts(logarithms, deviation, risks.outlier);
  for (std::size_t i = 0; i < rated.size(); ++i) {
    HostRate& host = rated[i];
    host.verdict = std::abs(host.ratio - 1) <= options.tolerance ? Verdict::same : Verdict::unclear;
    apply(i < slow ? Verdict::slower : outliers[i], options, host);
  }
}

void judge_means(std::vector<HostRate>& rows, const CompareOptions& options) {
  std::map<std::string, std::vector<HostRate*>> by_host;
  for (HostRate& row : rows) {
    if (row.point != nullptr && row.verdict != Verdict::none) by_host[row.host].push_back(&row);
  }
  std::vector<double> means;
  for (const auto& entry : by_host) {
    std::vector<double> logarithms;
    for (const HostRate* row : entry.second) logarithms.push_back(std::log(row->ratio));
    means.push_back(mean(logarithms));
  }
  const auto outliers = outlier_verdicts(means, options.deviation(nullptr), kMeanRisk);
  auto outlier = outliers.begin();
  for (const auto& entry : by_host) {
    for (HostRate* row : entry.second) apply(*outlier, options, *row);
    ++outlier;
  }
}

}  // namespace

bool is_fleet(const Comparison& comparison) {
  return std::ranges::any_of(comparison.hosts, [](const HostRate& host) {
    return host.verdict != Verdict::none || host.failed;
  });
}

std::string lack_text(const HostRate& host) {
  if (!host.failed) {
    return fmt::format("it has {}, and other hosts have {}", counted(host.host_gpus, "GPU"),
                       host.usual_gpus);
  }
  return fmt::format("{} is {}, but ok on other hosts", work_name(host),
                     host.missing ? "missing" : name_of(host.status));
}

void add_hosts(const std::vector<Reading>& readings, Comparison& comparison) {
  FleetBuilder builder;
  for (const Reading& reading : readings) {
    builder.add(reading, comparison.is_baseline(*reading.input));
  }
  Fleet fleet = builder.finish();
  add_missing_work(readings, comparison, fleet);
  const auto tasks = static_cast<double>(fleet.size());
  const auto points = static_cast<double>(
      std::ranges::count_if(fleet, [](const auto& task) { return task.first.probe_case.empty(); }));
  for (auto& [task, hosts] : fleet) {
    // Probes have many cases, which must not take the points' share.
    const double alike = task.probe_case.empty() ? points : tasks - points;
    rank(hosts, comparison.options,
         {(kSingleWorkRisk + (points > 0 ? 0 : kMeanRisk)) / tasks, kSplitRisk / alike});
    std::ranges::move(hosts, std::back_inserter(comparison.hosts));
  }
  judge_means(comparison.hosts, comparison.options);
}

}  // namespace scalebench::analysis
