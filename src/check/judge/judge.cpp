#include "check/judge/judge.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "check/judge/rules.hpp"
#include "rules/network.hpp"

namespace scalebench::check {
namespace {

using rules::add_sentence;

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
    return {others_have_gpus || survey.broken ? Status::fail : Status::skip,
            fmt::format("No GPU can be checked: {}.", survey.error)};
  }
  if (node.gpus.empty()) return {Status::skip, "None of its GPUs is selected."};
  if (std::ssize(node.gpus) < survey.installed) {
    outcome.message =
        fmt::format("Only {} of them are visible and selected, and are checked.", node.gpus.size());
  }
  return outcome;
}

Outcome judge_case(Check check, const results::ProbeCase& measured, const GpuEvidence& gpu,
                   const Expectations& expectations) {
  Outcome outcome = expectations.judge(check, measured, gpu);
  if (check == Check::allreduce) {
    if (const auto sockets = rules::judge_transports(measured.transports, true, false)) {
      return rules::failure(sockets->message, sockets->advice, outcome.measured, outcome.expected,
                            outcome.source);
    }
  }
  // A cause that the sensors saw has the better remedy.
  if (outcome.status == Status::fail && definition_of(check).rate <= rules::Rate::training) {
    const Outcome clock = rules::judge_throttling(gpu.load);
    if (clock.status != Status::skip) add_sentence(outcome.message, clock.message);
    if (clock.status == Status::fail) outcome.advice = clock.advice;
  }
  if (check == Check::training_rate) {
    outcome.unit = measured.unit;
    add_sentence(outcome.message,
                 fmt::format("The step is {}, at batch size {}.", measured.variant, measured.size));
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
    outcome = judge_case(check, found.rates.at(check), gpu, expectations);
  }
  const bool of_node = definition_of(check).scope == Scope::node;
  if (outcome && outcome->status == Status::fail && (of_node || check == Check::peer_copy)) {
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

std::vector<Row> judge(const std::vector<NodeEvidence>& nodes, Level level,
                       const results::Results& baseline) {
  const Expectations expectations(nodes, baseline);
  const std::vector<Outcome> network = judge_network(nodes, expectations);
  const bool any_gpus = std::ranges::any_of(nodes, [](auto& node) { return !node.gpus.empty(); });
  std::vector<Row> rows;
  for (std::size_t place = 0; place < nodes.size(); ++place) {
    const NodeEvidence& node = nodes[place];
    const auto add = [&](const Gpu& gpu, Check check, Outcome outcome) {
      if (outcome.status == Status::fail) {
        if (outcome.advice.empty()) outcome.advice = definition_of(check).advice;
        add_sentence(outcome.message, outcome.advice);
      }
      rows.push_back({node.host, gpu.name, gpu.uuid, gpu.pci_address, check, std::move(outcome)});
    };
    const auto add_all = [&](Scope scope, const Measurements& found, const GpuEvidence& gpu) {
      for (const Definition& one : all_checks()) {
        const Check check = one.check;
        if (one.scope != scope || one.level > level || check == Check::gpus ||
            check == Check::network)
          continue;
        auto outcome = judge_measured(check, found, gpu, node, expectations);
        const auto sensed = judge_sensors(check, gpu);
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
