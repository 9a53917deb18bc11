#include <memory>

#include "cli/commands.hpp"
#include "cli/name_option.hpp"
#include "cli/reading.hpp"
#include "cli/values.hpp"
#include "error/error.hpp"
#include "plan/ir/precision.hpp"

namespace scalebench::cli {
namespace {

struct ImportCommandOptions {
  std::vector<std::string> paths;
  analysis::ImportOptions import;
  Destination output;
};

ExitCode import_figures(const ImportCommandOptions& options) {
  measure::OutputFile file = options.output.claim(options.paths);
  analysis::ImportOutcome outcome = analysis::import_files(options.paths, options.import);
  print_notices(outcome.notices);
  if (outcome.results.curves.empty() && outcome.results.probes.empty()) {
    throw InputError("no file gave a point, so nothing was written");
  }
  deliver(std::move(outcome.results), "import", options.paths, file);
  return ExitCode::success;
}

}  // namespace

Command import_command() {
  auto state = std::make_shared<ImportCommandOptions>();
  Options options{
      arguments(
          "LOG_OR_CSV",
          "Tables, or logs of tf_cnn_benchmarks, Horovod, MXNet, llm.c, torchtitan or nccl-tests",
          state->paths),
      name_option("--label", "The system's name; the default is the GPU's", state->import.label),
      name_option("--gpu-name", "The GPU, where a file does not state it", state->import.gpu_name),
      {"--precision", "NAME", "The precision, where a file does not state it",
       [&target = state->import.precision](const std::string& value) {
         target = to_choice(analysis::precision_named(value), plan::precision_names());
       }},
      {"--model", "NAME", "The model, where a file does not state it",
       [&target = state->import.model](const std::string& value) {
         target = analysis::model_named(to_name(value));
       }},
      {"--batch-size", "N", "The batch of each GPU, where a file does not state it",
       [&target = state->import.batch_size](const std::string& value) {
         target = to_integer(value, 1);
       }},
      {"--sequence-length", "N", "A language model's tokens, where a file does not state them",
       [&target = state->import.sequence_length](const std::string& value) {
         target = to_integer(value, 1);
       }},
      {"--gpus", "N", "The number of GPUs, where a file does not state it",
       [&target = state->import.gpus](const std::string& value) {
         target = to_integer(value, 1, results::kMaxGpus);
       }}};
  append(options, state->output.options("FILE", "The results file to write"));
  return {.name = "import",
          .summary = "Turn other programs' logs, or CSV, into a results file",
          .examples =
              "Examples:\n"
              "  scalebench import logs/*.log --precision fp32 -o old.h5\n"
              "  scalebench import figures.csv -o figures.h5",
          .options = std::move(options),
          .run = [state] { return import_figures(*state); }};
}

}  // namespace scalebench::cli
