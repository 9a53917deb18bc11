#include "check/judge/judge.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "check/judge/rules.hpp"

namespace scalebench::check {
namespace {

void add_sentence(std::string& message, std::string_view sentence) {
  if (!sentence.empty()) message.append(message.empty() ? "" : " ").append(sentence);
}

Outcome judge_gpu_count(const NodeEvidence& node, const Expectations& expectations,
                        bool others_have_gpus) {
  const Survey& survey = node.survey;
  if (survey.rehearsal) return {Status::skip, "The CPU stands in for a GPU."};
  const double working = std::max<double>(survey.installed - std::ssize(survey.lost), 0);
  Outcome outcome{Status::pass, "", working, static_cast<double>(survey.installed),
                  "the PCI bus and the driver"};
  if (const auto count = expectations.gpu_count(node); count > survey.installed) {
    outcome = {Status::fail, "The node has fewer GPUs than in the baseline.", working,
               static_cast<double>(*count), "the baseline"};
  }
  if (!survey.lost.empty()) {
    outcome.status = Status::fail;
    add_sentence(outcome.message,
                 fmt::format("A GPU is missing: {}.", fmt::join(survey.lost, "; ")));
  }
  if (outcome.status == Status::fail) return outcome;
  if (!survey.error.empty()) {
    return {others_have_gpus ? Status::fail : Status::skip,
            fmt::format("No GPU can be checked: {}.", survey.error)};
  }
  if (node.gpus.empty()) return {Status::skip, "None of its GPUs is selected."};
  if (std::ssize(node.gpus) < survey.installed) {
    outcome.message =
        fmt::format("Only {} of them are visible and selected, and are checked.", node.gpus.size());
  }
  return outcome;
}

// From a measurement or a worker's own outcome, with the causes of a link's failure.
std::optional<Outcome> judge_measured(Check check, const Measurements& found,
                                      const GpuEvidence& gpu, const NodeEvidence& node,
                                      const Expectations& expectations) {
  std::optional<Outcome> outcome;
  if (found.outcomes.contains(check)) {
    outcome = found.outcomes.at(check);
  } else if (found.rates.contains(check)) {
    const results::ProbeCase& measured = found.rates.at(check);
    outcome = judge_rate(check, measured, gpu, expectations);
    if (check == Check::training_rate) {
      outcome->unit = measured.unit;
      add_sentence(outcome->message, fmt::format("The step is {}, at batch size {}.",
                                                 measured.variant, measured.size));
    }
  }
  const bool of_node = definition_of(check).scope == Scope::node;
  if (outcome && outcome->status != Status::pass && (of_node || check == Check::peer_copy)) {
    add_sentence(outcome->message, link_causes(node, of_node ? node.paths : gpu.paths));
  }
  return outcome;
}

Outcome not_run(Check check, const GpuEvidence& gpu, const NodeEvidence& node) {
  if (!gpu.stopped.empty()) return {Status::skip, gpu.stopped};
  const bool links = check == Check::peer_copy || definition_of(check).scope == Scope::node;
  const auto usable = std::ranges::count(node.gpus, "", &GpuEvidence::stopped);
  if (links && usable < 2) return {Status::skip, "It needs two idle GPUs in the node."};
  return {Status::skip, "An earlier check kept it from running."};
}

}  // namespace

Outcome judge_rate(Check check, const results::ProbeCase& measured, const GpuEvidence& gpu,
                   const Expectations& expectations) {
  if (measured.status != results::Status::ok) {
    // A rate above its ceiling is the fault of the measurement.
    const bool wrong = measured.status == results::Status::invalid && std::isnan(measured.ceiling);
    return {wrong ? Status::fail : Status::skip,
            fmt::format("There is no rate: {}.", measured.reason)};
  }
  const double rate = measured.rate.value;
  const double floor = definition_of(check).floor;
  const Load& load = gpu.load;
  const bool lowered = load.power_limit_w < load.default_power_limit_w;
  std::vector<Expected> all = expectations.of(check, measured, gpu);
  const bool excused = std::erase_if(all, [&](const Expected& one) {
                         return one.needs_full_clock && load.capped_share > 0 && !lowered &&
                                rate < floor * one.value;
                       }) > 0;
  if (all.empty()) {
    return {Status::skip,
            excused
                ? "The card was at its power limit, so its rating cannot judge it. Give --baseline."
                : "Nothing says what to expect. Give --baseline, or check like GPUs together.",
            rate};
  }
  const Expected& expected = *std::ranges::max_element(all, {}, &Expected::value);
  Outcome outcome{Status::pass,
                  fmt::format("{:.0f}% of the expected rate, which is from {}.",
                              100 * rate / expected.value, expected.source),
                  rate, expected.value, expected.source};
  if (rate >= floor * expected.value) return outcome;
  if (!(measured.rate.high < floor * expected.value)) {
    outcome.status = Status::skip;
    add_sentence(outcome.message, "The samples are too unsteady to fail it.");
    return outcome;
  }
  outcome.status = Status::fail;
  add_sentence(outcome.message, fmt::format("Under {:.0f}% fails.", 100 * floor));
  if (lowered && load.capped_share > 0) {
    add_sentence(outcome.message,
                 fmt::format("Its power limit is {:.0f} W, below its default of {:.0f} W.",
                             load.power_limit_w, load.default_power_limit_w));
  }
  return outcome;
}

std::vector<Row> judge(const std::vector<NodeEvidence>& nodes, Level level,
                       const results::Results& baseline) {
  const Expectations expectations(nodes, baseline);
  const std::vector<Outcome> network = judge_network(nodes, expectations);
  const bool any_gpus = std::ranges::any_of(nodes, [](auto& node) { return !node.gpus.empty(); });
  std::vector<Row> rows;
  for (std::size_t place = 0; place < nodes.size(); ++place) {
    const NodeEvidence& node = nodes[place];
    const auto add = [&](const Gpu& gpu, Check check, Outcome outcome) {
      if (outcome.status == Status::fail)
        add_sentence(outcome.message, definition_of(check).advice);
      rows.push_back({node.host, gpu.name, gpu.uuid, gpu.pci_address, check, std::move(outcome)});
    };
    const auto add_all = [&](Scope scope, const Measurements& found, const GpuEvidence& gpu) {
      for (const Definition& one : all_checks()) {
        const Check check = one.check;
        if (one.scope != scope || one.level > level || check == Check::gpus ||
            check == Check::network)
          continue;
        auto outcome = judge_measured(check, found, gpu, node, expectations);
        const auto sensed = judge_sensors(check, gpu, node);
        if (sensed) outcome = sensed;
        // A CPU's rate wanders with the other work on its cores.
        if (node.survey.rehearsal && (sensed || check == Check::fading)) {
          outcome = {Status::skip, "It needs a GPU."};
        }
        if (!outcome) outcome = not_run(check, scope == Scope::gpu ? gpu : GpuEvidence{}, node);
        add(scope == Scope::gpu ? gpu.gpu : Gpu{}, check, *outcome);
      }
    };
    for (const GpuEvidence& gpu : node.gpus) add_all(Scope::gpu, gpu, gpu);
    add({}, Check::gpus, judge_gpu_count(node, expectations, any_gpus));
    if (node.gpus.empty() || level == Level::quick) continue;
    add_all(Scope::node, node, node.gpus.front());
    add({}, Check::network, network[place]);
  }
  return rows;
}

}  // namespace scalebench::check
