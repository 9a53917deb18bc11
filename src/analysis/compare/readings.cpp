#include "analysis/compare/readings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <string_view>

#include "analysis/compare/verdict.hpp"
#include "cards/gpu_catalogue.hpp"
#include "results/acceptance.hpp"
#include "results/hosts.hpp"
#include "results/naming.hpp"
#include "results/scalar.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

using namespace results;

// The widths keep the sizes in order.
std::string case_on_any_rank(const Probe& probe, const ProbeCase& entry) {
  return fmt::format("{}\n{}\n{:16} {:9}", probe.name, entry.variant, entry.size, entry.gpus);
}

void add_slowest_cases(const Input& input, const Probe& probe, std::vector<Reading>& readings) {
  std::map<std::pair<std::string, std::string>, const ProbeCase*> slowest;
  for (const ProbeCase& entry : probe.cases) {
    if (entry.status == Status::unsupported || is_single_shot(entry)) continue;
    const ProbeCase*& kept =
        slowest[{case_on_any_rank(probe, entry), host_of(input.results.system, entry)}];
    if (kept == nullptr || entry.status != Status::ok || entry.rate.value < kept->rate.value) {
      kept = &entry;
    }
  }
  for (const auto& [key, entry] : slowest) {
    readings.push_back({.host = key.second,
                        .input = &input,
                        .probe = &probe,
                        .entry = entry,
                        .status = entry->status,
                        .rate = entry->rate.value});
  }
}

bool is_failure(Status status) { return status == Status::invalid || status == Status::pending; }

std::string status_text(const std::string& work, Status status, const std::string& reason) {
  return fmt::format("{} is {}{}", work, name_of(status), reason.empty() ? "" : ": " + reason);
}

}  // namespace

std::string card_named(const std::string& gpu) {
  const GpuSpec* known = find_gpu(gpu);
  return known == nullptr ? text::lower_case(gpu) : known->name;
}

std::vector<Reading> readings_in(const Input& input) {
  const Results& file = input.results;
  std::vector<Reading> readings;
  for (const Curve& curve : file.curves) {
    for (const Point& point : curve.points) {
      readings.push_back({.host = hosts_of(file, point),
                          .input = &input,
                          .curve = &curve,
                          .point = &point,
                          .status = point.status,
                          .rate = point.images_per_sec.value});
    }
  }
  for (const Probe& probe : file.probes) add_slowest_cases(input, probe, readings);
  std::map<std::string, int> gpus;
  for (const RankRecord& rank : file.system.ranks) ++gpus[rank.host];
  // A row that leaves its GPU out has that of the other rows with its label.
  std::map<std::string_view, std::string> gpu_of_label;
  for (const Reading& reading : readings) {
    if (!reading.gpu().empty()) gpu_of_label.emplace(reading.label(), reading.gpu());
  }
  std::map<std::string, std::string> cards;
  for (Reading& reading : readings) {
    reading.host_gpus = gpus[reading.host];
    const std::string& gpu = reading.gpu().empty() ? gpu_of_label[reading.label()] : reading.gpu();
    const auto [card, is_new] = cards.try_emplace(gpu);
    if (is_new) card->second = card_named(gpu);
    reading.card = card->second;
  }
  return readings;
}

Task::Task(const Reading& reading)
    : setup{{"gpu", reading.card}, {"source", std::string(name_of(reading.source()))}} {
  if (reading.point == nullptr) {
    probe_case = case_on_any_rank(*reading.probe, *reading.entry);
    return;
  }
  work = Work(*reading.curve, *reading.point);
  setup.emplace_back("framework", reading.curve->framework);
  setup.emplace_back("nodes", std::to_string(reading.point->nodes.value_or(1)));
  for (auto& trait : method_of(*reading.curve, *reading.point)) {
    // A host with a worse link belongs with the others, and should stand out among them.
    if (trait.first != "link" && trait.first != "baseline_gpus") setup.push_back(std::move(trait));
  }
}

std::string start_of(const Reading& reading) {
  static const Point unknown;
  return results::start_of(reading.input->results, reading.point ? *reading.point : unknown);
}

std::string host_of(const System& system, const ProbeCase& entry) {
  if (!entry.rank) return hosts_of_first(system, entry.gpus);
  const bool known = *entry.rank >= 0 && std::cmp_less(*entry.rank, system.ranks.size());
  return known && entry.nodes.value_or(1) == 1 ? system.ranks[*entry.rank].host : "";
}

Traits method_of(const Curve& curve, const Point& point) {
  const auto text = [](double number) { return std::isnan(number) ? "" : fmt::to_string(number); };
  // Runs that chose differently for themselves are still repeats of one method.
  const bool chosen = curve.bucket_auto == true;
  const char* overlap = !curve.overlap ? "" : *curve.overlap ? "on" : "off";
  return {{"link", point.link},
          {"device", curve.device},
          {"kernels", curve.kernels},
          {"kernel_generation", curve.kernel_generation},
          {"allreduce_precision", curve.allreduce_precision},
          {"overlap", chosen ? "auto" : overlap},
          {"bucket_mb", chosen ? "auto" : text(curve.bucket_mb)},
          {"baseline_gpus", text(to_number(curve.baseline_gpus))}};
}

std::string work_name(const Reading& reading) {
  if (reading.point != nullptr) return point_name(*reading.curve, *reading.point);
  ProbeCase any_rank = *reading.entry;
  any_rank.rank = any_rank.peer = std::nullopt;
  return case_name(*reading.probe, any_rank);
}

std::string case_name(const Probe& probe, const ProbeCase& entry) {
  std::string name = probe.name + " " + entry.variant;
  if (entry.size > 0) name += fmt::format(", size {}", entry.size);
  if (entry.gpus > 1) name += ", " + counted(entry.gpus, "GPU");
  if (entry.rank) name += fmt::format(", rank {}", *entry.rank);
  if (entry.peer) name += fmt::format(" with {}", *entry.peer);
  return name;
}

std::vector<StoredFailure> failures_in(const Input& input) {
  const Results& file = input.results;
  std::vector<StoredFailure> failures;
  const auto add = [&](const std::string& host, std::string text) {
    failures.push_back({host, &input, std::move(text)});
  };
  std::set<std::string> told;  // a check stores each failure as an alarm too
  for (const CheckRecord& row : file.checks) {
    if (row.status != CheckStatus::fail) continue;
    told.insert(failure_text(row));
    add(row.host, fmt::format("the check {} failed{}. {}", row.check,
                              row.uuid.empty() ? "" : " on " + row.uuid, row.message));
  }
  const std::string all_hosts = hosts_of_first(file.system, kMaxGpus);
  for (const Warning& alarm : file.alarms) {
    if (told.contains(alarm.text)) continue;
    const auto rank = std::ranges::find(file.system.ranks, alarm.uuid, &RankRecord::uuid);
    add(alarm.uuid.empty() || rank == file.system.ranks.end() ? all_hosts : rank->host,
        fmt::format("there is an alarm, {}. {}", alarm.kind, alarm.text));
  }
  if (!file.complete) add(all_hosts, "the run was stopped before its end");
  for (const Curve& curve : file.curves) {
    for (const Point& point : curve.points) {
      if (!is_failure(point.status)) continue;
      add(hosts_of(file, point), status_text(point_name(curve, point), point.status, point.reason));
    }
  }
  for (const Probe& probe : file.probes) {
    for (const ProbeCase& entry : probe.cases) {
      if (!is_failure(entry.status)) continue;
      add(host_of(file.system, entry),
          status_text(case_name(probe, entry), entry.status, entry.reason));
    }
  }
  return failures;
}

}  // namespace scalebench::analysis
