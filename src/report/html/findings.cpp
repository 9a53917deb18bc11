#include "report/html/findings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "analysis/diagnosis/diagnosis.hpp"
#include "report/html/sections.hpp"
#include "report/summary.hpp"
#include "results/naming.hpp"
#include "text/text.hpp"

namespace scalebench::report {
namespace {

using analysis::Comparison;
using analysis::PointPool;
using Points = std::vector<const PointPool*>;

// The kinds of finding, in the order of their rank after the alarms, with their headings.
constexpr auto kHeadings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"faulty_gpu", "A GPU computes wrongly"},
    {"xid", "The driver reports a fault"},
    {"ecc_errors", "Memory errors"},
    {"slow-node", "Slow node"},
    {"slow-gpu", "Slow GPU"},
    {"straggler", "Straggler"},
    {"slow-link", "Slow link"},
    {"below-rating", "Below its rating"},
    {"busy_gpu", "Shared GPU"},
    {"scaling-loss", "Scaling"},
    {"exposed-collective", "Communication"},
    {"bound", "What limits the step"},
    {"fp16-gain", "fp16 against fp32"},
    {"throttling", "Clock"},
    {"fp64", "fp64"},
});

class Groups {
 public:
  // A group's first text is its lead, unless a briefer one is given.
  void add(std::string_view kind, bool alarm, const std::string& text,
           const std::string& brief = "") {
    const auto* known = std::ranges::find(kHeadings, text::squeezed(kind), [](const auto& entry) {
      return text::squeezed(entry.first);
    });
    FindingGroup& group = groups_[{!alarm, known - kHeadings.begin()}];
    if (!group.lead.empty() || !brief.empty()) group.details.push_back(text);
    if (!group.lead.empty()) return;
    group.heading = known == kHeadings.end() ? "Warning" : known->second;
    group.lead = brief.empty() ? text : brief;
    group.alarm = alarm;
  }

  [[nodiscard]] std::vector<FindingGroup> ranked() const {
    std::vector<FindingGroup> all;
    for (const auto& entry : groups_) all.push_back(entry.second);
    return all;
  }

 private:
  std::map<std::pair<bool, std::ptrdiff_t>, FindingGroup> groups_;
};

// Such as "75% (alexnet fp32) to 99% (resnet50 fp32)".
std::string spread(const Points& points, double PointPool::* member, std::string (*text)(double)) {
  const auto [least, most] =
      std::ranges::minmax(points, {}, [&](const PointPool* pool) { return pool->*member; });
  const bool one_system = std::ranges::all_of(
      points, [&](const PointPool* pool) { return pool->system == points.front()->system; });
  const auto named = [&](const PointPool* pool) {
    return fmt::format("{} ({}{})", text(pool->*member), one_system ? "" : pool->name() + ", ",
                       results::work_name(*pool->curve));
  };
  return text(least->*member) == text(most->*member) ? text(least->*member)
                                                     : named(least) + " to " + named(most);
}

std::string percent(double share) { return grouped(100 * share) + "%"; }
std::string ratio(double value) { return grouped(value, 2); }

// A lead must not let other figures pass for ones that we measured.
std::string source_mark(const Points& points) {
  std::string mark;
  for (const results::Source source : {results::Source::imported, results::Source::simulated}) {
    const auto has_it = [&](const PointPool* pool) { return pool->curve->source == source; };
    if (std::ranges::none_of(points, has_it)) continue;
    mark += fmt::format(" This includes {} figures.", name_of(source));
  }
  return mark;
}

void add_scaling(const Comparison& comparison, Groups& groups) {
  std::map<std::pair<std::string, int>, Points> ends;
  Points all;
  for (const Points& curve : comparison.curves) {
    const Points points = scaling_points(curve);
    if (points.empty() || !std::isfinite(points.back()->efficiency)) continue;
    if (points.back()->curve->source == results::Source::shared_gpu) continue;
    ends[{points.back()->name(), points.back()->point->gpus}].push_back(points.back());
    all.push_back(points.back());
  }
  const std::string brief =
      ends.size() < 2 ? ""
                      : fmt::format("With all their GPUs, the systems keep an efficiency of {}.{}",
                                    spread(all, &PointPool::efficiency, percent), source_mark(all));
  for (const auto& [key, points] : ends) {
    groups.add(
        "scaling-loss", false,
        fmt::format("{} scales to {} GPUs with an efficiency of {}.{}", key.first, key.second,
                    spread(points, &PointPool::efficiency, percent), source_mark(points)),
        brief);
  }
}

void add_fp16_gains(const Comparison& comparison, Groups& groups) {
  std::map<std::string, Points> gains;
  Points all;
  for (const PointPool* pool : comparison.by_work) {
    if (pool->fp16_gain > 0 && pool->point->gpus == 1 && pool->curve->precision == "fp16" &&
        pool->curve->source != results::Source::predicted) {
      gains[pool->name()].push_back(pool);
      all.push_back(pool);
    }
  }
  const auto sentence = [](const Points& points) {
    return fmt::format("fp16 trains at {} times the rate of fp32.{}",
                       spread(points, &PointPool::fp16_gain, ratio), source_mark(points));
  };
  const std::string brief = gains.size() < 2 ? "" : sentence(all);
  for (const auto& [name, points] : gains)
    groups.add("fp16-gain", false, fmt::format("On {}, {}", name, sentence(points)), brief);
}

// Such as "Titan V: ". With one system there is nothing to tell apart, and in a file of several
// each sentence names its own.
std::string origin_of(const analysis::Input& input, const Comparison& comparison) {
  if (results::NamesIn(input.results).have_labels()) return input.name + ": ";
  std::set<std::string> names;
  for (const analysis::ComparedSystem& system : comparison.systems) {
    if (system.files.contains(input.name)) names.insert(system.name);
  }
  if (names.empty() || comparison.systems.size() == 1) return "";
  return text::shortened(fmt::format("{}", fmt::join(names, ", ")), 200) + ": ";
}

}  // namespace

std::vector<FindingGroup> ranked_findings(const Comparison& comparison,
                                          const std::vector<analysis::Input>& inputs) {
  Groups groups;
  add_scaling(comparison, groups);
  add_fp16_gains(comparison, groups);
  for (const analysis::Input& input : inputs) {
    const std::string origin = origin_of(input, comparison);
    for (const results::Warning& warning : located_warnings(input.results)) {
      groups.add(warning.kind, warning.hardware, origin + warning.text);
    }
    for (const analysis::Finding& finding : analysis::diagnose(input.results)) {
      groups.add(finding.rule, finding.alarm, origin + finding.text,
                 finding.brief.empty() ? "" : origin + finding.brief);
    }
  }
  return groups.ranked();
}

}  // namespace scalebench::report
