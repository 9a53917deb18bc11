#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <optional>
#include <set>

#include "analysis/compare/stages.hpp"
#include "results/naming.hpp"
#include "results/statistics.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

using namespace results;

// Clocks wander by less from run to run.
constexpr double kNotableChange = 0.02;

// Keeps the first difference of each name.
class Differences {
 public:
  void note(const std::string& name, std::string_view before, std::string_view now) {
    if (before == now) return;
    const auto stated = [](std::string_view text) { return text.empty() ? "not stated" : text; };
    add(name, fmt::format("{} -> {}", stated(before), stated(now)));
  }

  void note(const std::map<std::string, std::string>& before,
            const std::map<std::string, std::string>& now) {
    std::map<std::string, std::pair<std::string, std::string>> both;
    for (const auto& [name, value] : before) both[name].first = value;
    for (const auto& [name, value] : now) both[name].second = value;
    for (const auto& [name, values] : both) note(name, values.first, values.second);
  }

  void note_reading(const std::string& name, const Point& old_point, const Point& point,
                    double GpuRecord::* reading, std::string_view unit) {
    const auto mean_of = [&](const Point& side) {
      std::vector<double> values;
      for (const GpuRecord& gpu : side.telemetry) values.push_back(gpu.*reading);
      return mean(values);
    };
    const double before = mean_of(old_point);
    const double now = mean_of(point);
    if (std::abs(now / before - 1) > kNotableChange) {
      add(name, fmt::format("{:.0f} -> {:.0f} {}", before, now, unit));
    }
  }

  void add(const std::string& name, const std::string& text) {
    if (names_.insert(name).second) texts_.push_back(name + ": " + text);
  }

  [[nodiscard]] const std::vector<std::string>& texts() const { return texts_; }

 private:
  std::set<std::string> names_;
  std::vector<std::string> texts_;
};

std::string slot_of(const Point& point) {
  if (point.telemetry.empty()) return "";
  const GpuRecord& gpu = point.telemetry.front();
  if (!gpu.pcie_generation || !gpu.pcie_width) return "";
  return fmt::format("gen{} x{}", *gpu.pcie_generation, *gpu.pcie_width);
}

void note_point(const PointPool& pool, bool both_ours, Differences& differences) {
  const PointPool& baseline = *pool.baseline;
  const Traits before = method_of(*baseline.curve, *baseline.point);
  const Traits now = method_of(*pool.curve, *pool.point);
  for (std::size_t i = 0; i < now.size(); ++i) {
    if (both_ours || now[i].first == "link") {
      differences.note(now[i].first, before[i].second, now[i].second);
    }
  }
  if (!both_ours) return;
  differences.note("PCIe", slot_of(*baseline.point), slot_of(*pool.point));
  differences.note_reading("SM clock", *baseline.point, *pool.point, &GpuRecord::sm_clock_mhz,
                           "MHz");
  differences.note_reading("memory clock", *baseline.point, *pool.point,
                           &GpuRecord::memory_clock_mhz, "MHz");
  differences.note_reading("power limit", *baseline.point, *pool.point, &GpuRecord::power_limit_w,
                           "W");
  if (pool.point->tuning != baseline.point->tuning && !pool.point->tuning.empty() &&
      !baseline.point->tuning.empty()) {
    differences.add("tuning", "other engines, fusions or layout, first for " +
                                  point_name(*pool.curve, *pool.point));
  }
}

std::string_view on_or_off(std::optional<bool> state) {
  return !state ? "" : *state ? "on" : "off";
}

void note_software(const System& before, const System& now, Differences& differences) {
  differences.note(before.versions, now.versions);
  differences.note("commit", before.commit, now.commit);
  differences.note(before.settings, now.settings);
}

void note_routes(const ProbeCase& before, const ProbeCase& now, Differences& differences) {
  differences.note("NCCL's transports", before.transports, now.transports);
  differences.note("GPUDirect RDMA", on_or_off(before.gpu_direct_rdma),
                   on_or_off(now.gpu_direct_rdma));
}

// Each value once, with commas.
std::string of_ranks(const Reading& reading, std::string RankRecord::* member) {
  std::set<std::string_view> values;
  for (const RankRecord& rank : reading.input->results.system.ranks) {
    if (!(rank.*member).empty()) values.insert(rank.*member);
  }
  return text::shortened(fmt::to_string(fmt::join(values, ",")), 200);
}

std::string cause_of(const ProbeCase& before, const ProbeCase& now) {
  if (text::contains(before.transports, "NET/IB") && text::contains(now.transports, "NET/Socket")) {
    return "NCCL's log says that it now uses sockets in place of InfiniBand. Check the adapters "
           "with ibstat, and NCCL_IB_HCA and NCCL_IB_DISABLE.";
  }
  if (now.gpu_direct_rdma == false && before.gpu_direct_rdma != false) {
    return "NCCL's log says that GPUDirect RDMA is now off, so data crosses host memory on its way "
           "to the network. Check the nvidia-peermem module or DMA-BUF, and NCCL_NET_GDR_LEVEL.";
  }
  return "";
}

}  // namespace

void add_causes(Comparison& comparison) {
  for (CasePool& pool : comparison.cases) {
    if (pool.judgement.verdict != Verdict::slower) continue;
    pool.cause = cause_of(*pool.baseline->entry, *pool.entry);
  }
}

std::vector<std::string> differences_between(const Reading& before, const Reading& now) {
  Differences differences;
  note_software(before.input->results.system, now.input->results.system, differences);
  differences.note("driver", of_ranks(before, &RankRecord::driver),
                   of_ranks(now, &RankRecord::driver));
  differences.note("host", before.host, now.host);
  if (before.host == now.host) {
    differences.note("GPUs", of_ranks(before, &RankRecord::uuid), of_ranks(now, &RankRecord::uuid));
    differences.note("VBIOS", of_ranks(before, &RankRecord::vbios),
                     of_ranks(now, &RankRecord::vbios));
  }
  if (now.point == nullptr) {
    differences.note("link", before.entry->link, now.entry->link);
    note_routes(*before.entry, *now.entry, differences);
    return differences.texts();
  }
  differences.note("link", before.point->link, now.point->link);
  differences.note("kernel_generation", before.curve->kernel_generation,
                   now.curve->kernel_generation);
  differences.note("PCIe", slot_of(*before.point), slot_of(*now.point));
  differences.note_reading("power limit", *before.point, *now.point, &GpuRecord::power_limit_w,
                           "W");
  return differences.texts();
}

std::vector<std::string> differences_in(const Matchup& matchup,
                                        const std::vector<const CasePool*>& cases) {
  const Curve& before = matchup.baseline->identity;
  const Curve& now = matchup.system->identity;
  Differences differences;
  differences.note("gpu", before.gpu, now.gpu);
  differences.note("framework", before.framework, now.framework);
  differences.note("source", name_of(before.source), name_of(now.source));
  // What an import or a prediction cannot state is no news.
  const auto was_run = [](const Curve& side) {
    return side.source == Source::measured || side.source == Source::shared_gpu;
  };
  const bool both_ours = was_run(before) && was_run(now);
  if (both_ours) {
    note_software(matchup.baseline->input->results.system, matchup.system->input->results.system,
                  differences);
  }
  for (const PointPool* pool : matchup.points) note_point(*pool, both_ours, differences);
  for (const CasePool* pool : cases) {
    note_routes(*pool->baseline->entry, *pool->entry, differences);
  }
  return differences.texts();
}

}  // namespace scalebench::analysis
