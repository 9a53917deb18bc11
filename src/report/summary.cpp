#include "report/summary.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "analysis/cards.hpp"
#include "analysis/diagnosis/diagnosis.hpp"
#include "report/charts/text_chart.hpp"
#include "report/check_tables.hpp"
#include "report/prediction_text.hpp"
#include "report/terminal_table.hpp"
#include "results/naming.hpp"
#include "results/statistics.hpp"

namespace scalebench::report {
namespace {

using namespace results;

std::vector<std::string> without_repeats(std::vector<std::string> texts) {
  std::set<std::string> seen;
  std::erase_if(texts,
                [&](const std::string& text) { return text.empty() || !seen.insert(text).second; });
  return texts;
}

std::vector<std::string> system_lines(const Results& results) {
  std::set<std::string> labels;
  for (const Curve& curve : results.curves) labels.insert(curve.label);
  for (const Probe& probe : results.probes) labels.insert(probe.label);
  std::map<std::string, int> cards;
  std::set<int> nodes;
  for (const RankRecord& rank : results.system.ranks) {
    ++cards[rank.gpu];
    nodes.insert(rank.node);
  }

  std::vector<std::string> machine;
  if (labels.size() == 1 && !cards.contains(*labels.begin())) machine.push_back(*labels.begin());
  for (const auto& [name, ranks] : cards) machine.push_back(counted(ranks, "rank") + " on " + name);
  if (!nodes.empty()) machine.push_back(counted(nodes.size(), "node"));
  if (!cards.empty()) machine.push_back(results.started);
  std::vector<std::string> versions;
  for (const auto& [name, version] : results.system.versions) {
    if (!version.empty()) versions.push_back(name + " " + version);
  }
  return without_repeats({fmt::format("{}", fmt::join(without_repeats(machine), ", ")),
                          fmt::format("{}", fmt::join(versions, ", "))});
}

std::string rate_units(const Results& results) {
  std::set<std::string> units;
  for (const Curve& curve : results.curves) units.insert(rate_unit(curve));
  return fmt::to_string(fmt::join(units, " or "));
}

std::vector<std::string> table_notes(const Results& results) {
  std::vector<std::string> notes;
  std::size_t pending = 0;
  const NamesIn names(results);
  for (const Curve& curve : results.curves) {
    notes.push_back(source_caveat(curve.source));
    if (curve.parallelism.tensor_parallel > 1) {
      notes.emplace_back("TP is the number of GPUs that split the work on one batch.");
    }
    if (ran_on_cpu(curve)) notes.emplace_back("Run on the CPU: this says nothing of any GPU.");
    for (const Point& point : curve.points) {
      pending += point.status == Status::pending ? 1 : 0;
      if (point.gpus > 1 && std::isfinite(point.lost.communication_ms)) {
        notes.emplace_back(
            "A step loses time to every GPU being slower, to waiting for the slowest GPU "
            "(stragglers), and to the communication that is not hidden.");
      }
      if (curve.baseline_gpus > 1 && std::isfinite(point.lost.ideal_ms)) {
        notes.emplace_back(
            "Where a curve has no rate for one GPU, its efficiency and its ideal step come from "
            "its smallest point with a rate. That point already loses time to communication.");
      }
      const double utilisation =
          analysis::flops_utilisation(curve, point, point.images_per_sec.value);
      if (utilisation > 0) {
        notes.emplace_back("MFU is the model's own FLOP/s, as a share of the card's rated peak.");
      }
      if (utilisation > 1) {
        notes.emplace_back(
            "MFU can pass 100%: Winograd convolutions need fewer multiplications than the model "
            "counts, and a card may run above its rated clock.");
      }
      if (point.reason.empty()) continue;
      notes.push_back(
          fmt::format("{}: {}: {}", names.of(curve, point), name_of(point.status), point.reason));
    }
  }
  for (const Probe& probe : results.probes) notes.push_back(source_caveat(probe.source));
  if (is_check(results)) {
    notes.push_back(acceptance_text(checked_nodes(results)) +
                    "; show --by check gives each check.");
  }
  if (pending > 0) {
    notes.push_back(fmt::format("Unfinished, with {} pending; add --resume to the command.",
                                counted(pending, "point")));
  }
  return without_repeats(std::move(notes));
}

std::string profiles(const Results& results, Format format, bool every_layer) {
  const NamesIn names(results);
  std::string out;
  for (const Curve& curve : results.curves) {
    for (const Point& point : curve.points) {
      std::string title =
          fmt::format("{}: {} ms in {}", names.of(curve, point), figure(layers_ms(point)),
                      counted(point.layers.size(), "operation"));
      if (point.ceilings.tflops > 0) title += "; ceilings " + ceilings_text(point.ceilings);
      out +=
          render_titled(title, every_layer ? layer_table(point) : operation_table(point), format);
    }
  }
  return out + render_list("", roofline_notes(results), format);
}

// More tables than these would bury the rates above them.
std::string few_profiles(const Results& results, Format format) {
  constexpr std::size_t kMostProfiles = 16;
  std::size_t count = 0;
  for (const Curve& curve : results.curves) {
    for (const Point& point : curve.points) count += point.layers.empty() ? 0 : 1;
  }
  if (count <= kMostProfiles) return profiles(results, format, false);
  return render_list("",
                     {fmt::format("{} points have a profile. `scalebench report` gives a table for "
                                  "each, and `show --by layer` lists their operations.",
                                  count)},
                     format);
}

std::string with_system(const Results& results, Format format, const std::string& body) {
  const std::vector<std::string> lines = system_lines(results);
  std::string out;
  if (format == Format::markdown) {
    out = render_list("", lines, format);
  } else {
    for (const std::string& line : lines) out += paragraph(line, kTerminalColumns);
  }
  out += body;
  return out.starts_with('\n') ? out.substr(1) : out;
}

}  // namespace

std::string source_caveat(Source source) {
  switch (source) {
    case Source::measured:
      break;
    case Source::shared_gpu:
      return "shared-gpu: the ranks shared one GPU. This shows that the job works, and says "
             "nothing of scaling.";
    case Source::imported:
      return "imported: measured by another program, with its own networks and method.";
    case Source::predicted:
      return "predicted: computed from another rate, not measured. Its range is that of the model.";
    case Source::simulated:
      return "simulated: one GPU ran one rank's share of the job. Its compute and memory are "
             "measured, but the links are a model, and no GPU waits for a slower one.";
  }
  return "";
}

std::vector<Warning> located_warnings(const Results& results) {
  std::vector<Warning> located;
  const NamesIn names(results);
  std::set<std::string> seen;
  const auto add = [&](const std::string& where, const std::vector<Warning>& warnings) {
    for (const Warning& warning : warnings) {
      if (seen.insert(warning.text).second) located.emplace_back(warning).text.insert(0, where);
    }
  };
  add("", results.warnings);
  for (const Curve& curve : results.curves) {
    add(names.of(curve) + ": ", curve.warnings);
    for (const Point& point : curve.points) add(names.of(curve, point) + ": ", point.warnings);
  }
  return located;
}

std::vector<std::string> warning_texts(const Results& results) {
  std::vector<std::string> texts;
  for (const Warning& warning : located_warnings(results)) texts.push_back(warning.text);
  return texts;
}

std::vector<std::string> diagnosis_texts(const Results& results) {
  std::vector<std::string> texts;
  for (const analysis::Finding& finding : analysis::diagnose(results))
    texts.push_back(finding.text);
  return texts;
}

std::string summary(const Results& results, Format format) {
  if (is_prediction(results)) {
    return prediction_text(results, format) +
           render_list("Assumptions", assumption_sentences(results), format);
  }
  const Table table = results.curves.empty() ? probe_table(results) : point_table(results);
  return with_system(
      results, format,
      render_titled("", table, format) +
          (format == Format::table ? text_scaling_charts(results) : "") +
          render_titled("Time lost in each step, in ms", lost_time_table(results), format) +
          render_titled("Communication that is exposed, in ms a step", collective_table(results),
                        format) +
          render_titled("Start and end of the sample, in " + rate_units(results),
                        tenths_table(results), format) +
          render_list("", table_notes(results), format) + few_profiles(results, format) +
          render_list("Warnings", warning_texts(results), format) +
          render_list("Diagnosis", diagnosis_texts(results), format));
}

std::string describe(const Results& results, View view, Format format) {
  if (view == View::point) return summary(results, format);
  std::string body;
  std::string absence;
  if (view == View::gpu) {
    body = render_titled("", gpu_table(results), format) +
           render_list("Warnings", warning_texts(results), format);
    absence = "No GPUs are recorded: the figures were imported or predicted.";
  } else if (view == View::check) {
    if (is_check(results)) body = check_text(results, format, false);
    absence = "No checks are recorded; use scalebench check -o FILE.";
  } else if (view == View::layer) {
    body = profiles(results, format, true);
    absence = "No layers are recorded; run with --explain.";
  } else {
    body = render_titled("", probe_table(results), format);
    absence = "No probes are recorded; use scalebench probe, or run with --explain.";
  }
  return with_system(results, format, body.empty() ? "\n" + absence + "\n" : body);
}

}  // namespace scalebench::report
