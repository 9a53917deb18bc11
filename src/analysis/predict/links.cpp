#include "analysis/predict/links.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "analysis/import/numbers.hpp"
#include "results/topology.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

using results::ProbeCase;

constexpr double kPcieHopUs = 4;
constexpr double kNvlinkHopUs = 2.5;
constexpr double kRdmaHopUs = 10;
constexpr double kTcpHopUs = 60;
constexpr double kRdmaShare = 0.9;  // of the line rate
constexpr double kTcpShare = 0.55;

struct Named {
  std::string_view name;
  double rate;
};

// In GB/s of bus bandwidth. docs/predict.md has the sources of those through host memory.
constexpr auto kLinks = std::to_array<Named>({{"pcie3", 8},
                                              {"pcie4", 16},
                                              {"pcie5", 32},
                                              {"pcie3-host", 4},
                                              {"pcie4-host", 6},
                                              {"pcie5-host", 28},
                                              {"nvlink1", 60},
                                              {"nvlink2", 120},
                                              {"nvlink3", 235},
                                              {"nvlink4", 350}});

// In Gbit/s of line rate.
constexpr auto kInfiniBand = std::to_array<Named>({{"ibedr", 100}, {"ibhdr", 200}, {"ibndr", 400}});

// A ring within each node, and a tree over the nodes.
double hops_within(Placement placement) {
  return 2 * (std::ceil(static_cast<double>(placement.gpus) / placement.nodes) - 1);
}
double hops_between(Placement placement) { return 2 * std::ceil(std::log2(placement.nodes)); }

double traffic_share(int gpus) { return 2.0 * (gpus - 1) / gpus; }

// The cases over the most GPUs.
std::vector<const ProbeCase*> widest_cases(const results::Results& results, bool between_nodes) {
  std::vector<const ProbeCase*> widest;
  for (const results::Probe& probe : results.probes) {
    if (probe.name != "allreduce" || probe.source == results::Source::shared_gpu) continue;
    for (const ProbeCase& entry : probe.cases) {
      if (entry.variant != "all" || entry.status != results::Status::ok || entry.gpus < 2 ||
          !results::is_rate(entry.milliseconds) || !results::is_rate(entry.size) ||
          (entry.nodes.value_or(1) > 1) != between_nodes) {
        continue;
      }
      if (!widest.empty() && entry.gpus > widest.front()->gpus) widest.clear();
      if (widest.empty() || entry.gpus == widest.front()->gpus) widest.push_back(&entry);
    }
  }
  std::ranges::stable_sort(widest, {}, &ProbeCase::size);
  return widest;
}

}  // namespace

std::optional<Link> link_named(std::string_view name) {
  const auto* known = std::ranges::find(
      kLinks, text::squeezed(name), [](const Named& link) { return text::squeezed(link.name); });
  if (known == kLinks.end()) return std::nullopt;
  return Link{std::string(known->name), known->rate,
              known->name.starts_with("pcie") ? kPcieHopUs : kNvlinkHopUs};
}

std::optional<Link> network_named(std::string_view name) {
  const std::string whole = text::lower_case(name);
  const std::size_t times = whole.find('x');
  const bool several = times != std::string::npos;
  const double adapters = several ? plain_number(whole.substr(0, times)) : 1;
  const std::string one = several ? whole.substr(times + 1) : whole;

  const std::size_t unit = std::min(one.find("gbe"), one.size());
  const std::string kind = text::squeezed(one.substr(unit));
  const auto* infiniband = std::ranges::find(kInfiniBand, text::squeezed(one), &Named::name);
  double gbit = results::kNoFigure;
  if (infiniband != kInfiniBand.end()) gbit = infiniband->rate;
  if (kind == "gbe" || kind == "gberoce") gbit = plain_number(one.substr(0, unit));
  if (!(gbit >= 0.001 && gbit <= 1e5 && adapters >= 1 && adapters <= 64)) return std::nullopt;
  const bool tcp = kind == "gbe";
  return Link{whole, adapters * gbit / 8 * (tcp ? kTcpShare : kRdmaShare),
              tcp ? kTcpHopUs : kRdmaHopUs};
}

std::optional<Link> measured_link(const results::Results& results, bool between_nodes) {
  const std::vector<const ProbeCase*> cases = widest_cases(results, between_nodes);
  if (cases.empty()) return std::nullopt;
  const ProbeCase& smallest = *cases.front();
  const ProbeCase& largest = *cases.back();
  const double share = traffic_share(largest.gpus);
  // The line through the two ends: its slope is the bandwidth and its intercept the latency.
  double ms_per_byte =
      (largest.milliseconds - smallest.milliseconds) / (largest.size - smallest.size);
  if (!(ms_per_byte > 0) || largest.milliseconds < 2 * smallest.milliseconds) {
    ms_per_byte = largest.milliseconds / largest.size;
  }
  const double latency_ms = std::max(0.0, largest.milliseconds - ms_per_byte * largest.size);
  const Placement placement{largest.gpus, std::max(1, largest.nodes.value_or(1))};
  return Link{between_nodes ? "measured network" : "measured link", share / ms_per_byte / 1e6,
              1000 * latency_ms / (between_nodes ? hops_between : hops_within)(placement), true};
}

std::optional<int> gpus_per_node(const results::Results& results) {
  if (const auto cases = widest_cases(results, true); !cases.empty()) {
    return std::max(1, cases.front()->gpus / *cases.front()->nodes);
  }
  const auto& ranks = results.system.ranks;
  if (ranks.size() > 1) {
    return std::ranges::count(ranks, ranks.front().node, &results::RankRecord::node);
  }
  const auto cases = widest_cases(results, false);
  if (!cases.empty()) return cases.front()->gpus;
  std::optional<int> most;
  for (const results::Curve& curve : results.curves) {
    for (const results::Point& point : curve.points) {
      if (point.nodes > 1) most = std::max(most.value_or(1), point.gpus / *point.nodes);
    }
  }
  return most;
}

std::optional<Link> recorded_link(const results::Results& results) {
  std::optional<Link> slowest;
  for (const results::LinkRecord& record : needed_links(results.system, results::kMaxGpus)) {
    auto link = record.peer_access == false ? link_named(record.link + "-host") : std::nullopt;
    if (!link) link = link_named(record.link);
    if (link && (!slowest || link->gb_per_sec < slowest->gb_per_sec)) slowest = link;
  }
  return slowest;
}

Link usual_link(const GpuSpec& gpu) { return *link_named(gpu.link.empty() ? "pcie3" : gpu.link); }

double allreduce_ms(double bytes, Placement placement, const Link& link, const Link& network) {
  double gb_per_sec = placement.nodes > 1 ? network.gb_per_sec : link.gb_per_sec;
  // A measured network's figure has the links within its nodes in it already.
  if (placement.gpus > placement.nodes && !network.measured) {
    gb_per_sec = std::min(gb_per_sec, link.gb_per_sec);
  }
  const bool links_count = placement.nodes == 1 || !network.measured;
  const double latency_us = (links_count ? hops_within(placement) * link.hop_us : 0) +
                            hops_between(placement) * network.hop_us;
  return latency_us / 1000 + traffic_share(placement.gpus) * bytes / gb_per_sec / 1e6;
}

}  // namespace scalebench::analysis
