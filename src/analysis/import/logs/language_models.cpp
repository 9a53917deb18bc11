// The logs of llm.c and torchtitan. Both print a rate of tokens with each report, and no total.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "analysis/import/logs/lines.hpp"
#include "analysis/import/logs/readers.hpp"
#include "analysis/import/logs/training_run.hpp"
#include "analysis/import/numbers.hpp"
#include "model/catalogue.hpp"
#include "results/statistics.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

using text::contains;

// The printed rate is a moving average, and the printed time is one step's.
constexpr double kSlackOfStepTimes = 1.3;

struct Report {
  double step = 0;
  double loss = 0;
  double tokens_per_sec = 0;
  double milliseconds = results::kNoFigure;
};

struct TokenRun {
  ImportedRow row;
  std::vector<Report> reports;
  bool out_of_memory = false;

  // Without the first step's, which includes compiling. Each rank may report it.
  [[nodiscard]] double median(double Report::* figure) const {
    std::vector<double> figures;
    for (const Report& report : reports) {
      if (report.step > reports.front().step && std::isfinite(report.*figure)) {
        figures.push_back(report.*figure);
      }
    }
    return figures.empty() ? results::kNoFigure : results::median(figures);
  }

  void conclude_at(double tokens_per_sec, const ImportOptions& options, Imported& imported) const {
    RunEnding outcome{.out_of_memory = out_of_memory, .counted = Counted::tokens};
    if (!out_of_memory && !std::isnan(tokens_per_sec)) outcome.rate = {tokens_per_sec};
    if (!std::ranges::all_of(reports, [](auto& report) { return std::isfinite(report.loss); })) {
      outcome.invalid_because = "the log's loss is not finite";
    }
    conclude(row, outcome, options, imported);
  }
};

// A run ends at the next header, or where the steps start again.
template <typename Run>
void read_runs(std::string_view text, const ImportOptions& options, Imported& imported) {
  Run run;
  const auto has_run = [&] { return !run.reports.empty() || run.out_of_memory; };
  for_each_line(text, [&](const Line& line) {
    const std::optional<Report> report = Run::report_in(line);
    const bool again = report && !run.reports.empty() && report->step < run.reports.back().step &&
                       report->step <= run.reports.front().step;
    if (again || (has_run() && Run::starts_header(line.text))) {
      run.finish(options, imported);
      run = {};
    }
    if (report) {
      run.reports.push_back(*report);
    } else {
      run.read(line.text);
      run.out_of_memory |= ends_out_of_memory(line.text) || line.text == "out of memory";
    }
  });
  if (has_run() || run.row.curve.sequence_length) run.finish(options, imported);
}

// The number that stands right before `unit`, or NaN.
double number_before(std::string_view line, std::string_view unit) {
  if (!contains(line, unit)) return results::kNoFigure;
  const std::string_view start = before(line, unit);
  return plain_number(start.substr(start.find_last_of(" (") + 1));
}

// Python groups digits with commas.
double grouped_number(std::string_view text) {
  return readings_of(before(text, " ")).decimal_point.value_or(results::kNoFigure);
}

struct LlmcRun : TokenRun {
  int layers = 0, width = 0, heads = 0, vocabulary = 0, zero_stage = 0;
  double step_tokens = results::kNoFigure;

  static bool starts_header(std::string_view line) {
    return line.starts_with("| Parameter ") || contains(line, "total desired batch size:");
  }

  // "step 2/40 | loss 4.9 (+nanz)| ... | 109.23 ms | 71.0% bf16 MFU | 150000 tok/s"
  static std::optional<Report> report_in(const Line& line) {
    const Report report{leading_number(after(line.text, "step ")),
                        leading_number(after(line.text, " loss ")),
                        number_before(line.text, " tok/s"), number_before(line.text, " ms")};
    const bool whole = report.step >= 0 && report.tokens_per_sec >= 0 && report.milliseconds >= 0;
    return whole && contains(line.text, " loss ") ? std::optional(report) : std::nullopt;
  }

  void read(std::string_view line) {
    if (contains(line, "total_batch_size=")) {
      step_tokens = leading_number(after(line, "total_batch_size="));
    }
    for (const char* key : {"grad_accum_steps=", "gradient accumulation steps:"}) {
      row.curve.accumulate = leading_count(after(line, key)).value_or(row.curve.accumulate);
    }
    if (!line.starts_with('|')) return;
    const std::string_view name = before(line.substr(1), "|");
    const std::string_view value = before(after(line.substr(1), "|"), "|");
    const std::optional<int> count = leading_count(value);
    if (name.ends_with("batch size B")) row.point.batch_size = count;
    if (name == "batch size B") row.point.gpus = 1;  // the fp32 program has no other count
    if (name == "num_processes") row.point.gpus = count.value_or(0);
    if (name == "sequence length T") row.curve.sequence_length = count;
    if (name == "device") row.curve.gpu = name_in_log(value);
    // The reports say "bf16 MFU" in any precision.
    if (name == "precision") row.curve.precision = precision_named(name_in_log(value));
    if (name == "TF32") row.curve.precision = value == "enabled" ? "tf32" : "fp32";
    if (name == "num_layers L") layers = count.value_or(0);
    if (name == "channels C") width = count.value_or(0);
    if (name == "num_heads NH") heads = count.value_or(0);
    if (name == "vocab_size V") vocabulary = count.value_or(0);
    if (name == "zero_stage") zero_stage = count.value_or(0);
  }

  [[nodiscard]] std::string model() const {
    if (std::min({layers, width, heads, vocabulary}) == 0) return "";
    const std::string sizes =
        fmt::format("layers={}:width={}:heads={}:vocab={}", layers, width, heads, vocabulary);
    for (const std::string& name : model::model_names()) {
      if (fmt::format("{}", fmt::join(model::model_settings(name), ":")) == sizes) return name;
    }
    return model_named("gpt2:" + sizes);
  }

  void finish(const ImportOptions& options, Imported& imported) {
    const double rate = median(&Report::tokens_per_sec);
    const double ratio = rate * median(&Report::milliseconds) / 1000 / step_tokens;
    if (ratio > kSlackOfStepTimes || ratio < 1 / kSlackOfStepTimes) {
      return imported.notify(
          fmt::format("has a rate of {} tok/s, which is not its batch over its step time, so that "
                      "run is skipped",
                      rate));
    }
    row.curve.model = model();
    row.curve.framework = zero_stage > 0 ? fmt::format("llm.c ZeRO-{}", zero_stage) : "llm.c";
    conclude_at(rate, options, imported);
  }
};

struct TitanRun : TokenRun {
  double replica_gpus = 1;
  std::optional<int> replica_batch;
  std::string parallelism;

  static bool starts_header(std::string_view line) {
    return contains(line, "Starting job") || contains(line, "device mesh with");
  }

  // "step: 10  loss: 7.1  memory: 40GiB(50%)  tps: 6,500  tflops: 380  mfu: 38%". Older releases
  // say wps.
  static std::optional<Report> report_in(const Line& line) {
    const std::string_view rate =
        after(line.text, contains(line.text, "wps: ") ? "wps: " : "tps: ");
    const Report report{leading_number(after(line.text, "step: ")),
                        leading_number(after(line.text, "loss: ")), grouped_number(rate)};
    const bool whole = report.step >= 0 && report.tokens_per_sec >= 0 && contains(rate, "mfu");
    return whole ? std::optional(report) : std::nullopt;
  }

  // "['dp_shard', 'tp'], [4, 2]", or "parallelism: pp=1, dp_replicate=1, dp_shard=4, cp=1, tp=2".
  void read_mesh(std::string_view mesh) {
    std::vector<std::string_view> names;
    std::vector<int> degrees;
    for (const std::string_view word : text::split(mesh, "[]()', =")) {
      if (const auto degree = leading_count(word)) {
        degrees.push_back(*degree);
      } else if (word != "parallelism:") {
        names.push_back(word);
      }
    }
    if (names.size() != degrees.size()) return;
    double gpus = 1;
    replica_gpus = 1;
    parallelism.clear();
    for (std::size_t i = 0; i < names.size(); ++i) {
      const bool splits_model = !names[i].starts_with("dp");
      if (splits_model && degrees[i] > 1)
        parallelism += fmt::format(" {}={}", names[i], degrees[i]);
      if (names[i] == "ep" || names[i] == "etp") continue;  // experts use the others' GPUs
      gpus *= degrees[i];
      if (splits_model) replica_gpus *= degrees[i];
    }
    if (gpus <= results::kMaxGpus) row.point.gpus = static_cast<int>(gpus);
  }

  void read(std::string_view line) {
    results::Curve& curve = row.curve;
    const auto count_after = [&](std::string_view key) {
      const std::string_view rest = after(line, key);
      return leading_count(rest.starts_with(':') ? after(rest, ":") : rest);
    };
    if (contains(line, "device mesh with ")) read_mesh(after(line, "device mesh with "));
    if (contains(line, " capacity: ") && contains(line, "GiB memory")) {
      curve.gpu = name_in_log(before(before(after(line, " capacity: "), " with "), " ("));
    }
    if (contains(line, " total parameters")) {
      curve.model = text::replaced(name_in_log(before(after(line, "Model "), "size:")), " ", "-");
      curve.parameters = grouped_number(after(line, "size:"));
    }
    if (contains(line, "Swapped to Float8Linear")) curve.precision = "fp8";
    if (!contains(line, "total steps")) return;
    replica_batch = count_after("local batch size");
    curve.accumulate = count_after("gradient accumulation steps").value_or(1);
    curve.sequence_length =
        count_after(contains(line, "context length") ? "context length" : "sequence length");
  }

  void finish(const ImportOptions& options, Imported& imported) {
    if (row.point.gpus == 0) row.point.gpus = options.gpus.value_or(0);
    if (replica_batch && std::fmod(*replica_batch, replica_gpus) == 0) {
      row.point.batch_size = static_cast<int>(*replica_batch / replica_gpus);
    }
    row.curve.framework = name_in_log("torchtitan" + parallelism);
    conclude_at(median(&Report::tokens_per_sec) * row.point.gpus, options, imported);
  }
};

}  // namespace

void read_llm_c_log(std::string_view text, const ImportOptions& options, Imported& imported) {
  read_runs<LlmcRun>(text, options, imported);
}

void read_torchtitan_log(std::string_view text, const ImportOptions& options, Imported& imported) {
  read_runs<TitanRun>(text, options, imported);
}

}  // namespace scalebench::analysis
