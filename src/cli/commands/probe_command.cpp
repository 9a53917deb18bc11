#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <set>
#include <system_error>

#include "analysis/cards.hpp"
#include "analysis/diagnosis/diagnosis.hpp"
#include "cli/commands.hpp"
#include "cli/launch.hpp"
#include "cli/reading.hpp"
#include "cli/values.hpp"
#include "error/error.hpp"
#include "job/output_file.hpp"
#include "probe/probes.hpp"
#include "text/text.hpp"

namespace scalebench::cli {
namespace {

constexpr const char* kProbeExamples = R"(Examples:
  scalebench probe                                  every probe, on one GPU
  mpirun -np 8 scalebench probe --only allreduce,transfer --strict
  mpirun -np 8 scalebench probe --only allgather,alltoall --max-size 8G
  scalebench probe --device cpu --only gemm,memory)";

struct ProbeRequest {
  measure::JobOptions job;
  OutputOptions output;
  std::set<std::string> only;
  std::vector<int> gpu_counts;
  std::optional<std::size_t> max_size;
  report::Format format = report::Format::table;
  bool strict = false;
};

// K, M and G are powers of 1,024, as in nccl-tests.
std::size_t to_size(const std::string& text) {
  std::string word = text::lower_case(text::trimmed(text));
  if (word.ends_with('b')) word.resize(word.size() - (word.ends_with("ib") ? 2 : 1));
  const std::size_t unit = word.empty() ? word.npos : std::string_view("kmg").find(word.back());
  if (unit != word.npos) word.pop_back();
  const double factor = unit == word.npos ? 1 : std::pow(1024, unit + 1);
  try {
    return static_cast<std::size_t>(factor * to_number(word,
                                                       measure::kSmallestCollectiveBytes / factor,
                                                       measure::kLargestCollectiveBytes / factor));
  } catch (const InputError&) {
    throw InputError(fmt::format("'{}' is not a size from 8 bytes to 16G, such as 512M", text));
  }
}

Options probe_options(ProbeRequest& request) {
  const auto set_only = [&](const std::string& text) {
    request.only.clear();
    for (const std::string& name : to_list(text)) {
      request.only.insert(to_choice(name, measure::probe_names()));
    }
  };
  Options options{
      {"--only", "LIST",
       fmt::format("Probes to run: {} (all)", fmt::join(measure::probe_names(), ", ")), set_only},
      gpu_counts_option(request.gpu_counts),
      {"--max-size", "BYTES", "Largest array of a collective, with K, M or G; up to 16G (128M)",
       [&](const std::string& text) { request.max_size = to_size(text); }}};
  append(options, job_options(request.job));
  append(options, output_options(request.output));
  options.push_back(format_option(request.format));
  options.push_back(strict_option(request.strict));
  return options;
}

ExitCode judge_probes(const results::Results& results, const std::string& save_error, bool strict) {
  if (!save_error.empty()) return fail(ExitCode::failure, save_error);
  for (const results::Probe& probe : results.probes) {
    if (std::ranges::count(probe.cases, results::Status::invalid, &results::ProbeCase::status) >
        0) {
      return fail(ExitCode::failure, "the " + probe.name + " probe failed its check");
    }
  }
  const auto measured = [](const results::Probe& probe) {
    return std::ranges::count(probe.cases, results::Status::ok, &results::ProbeCase::status) > 0;
  };
  if (std::ranges::none_of(results.probes, measured)) {
    return fail(ExitCode::failure, "no case could be measured, so nothing was checked");
  }
  return strict ? strict_gate(results) : ExitCode::success;
}

ExitCode probe_hardware(ProbeRequest& request) {
  std::vector<std::string> names = measure::probe_names();
  if (!request.only.empty()) {
    std::erase_if(names, [&](const std::string& name) { return !request.only.contains(name); });
  }
  const auto is_asked = [&](cluster::CollectiveKind kind) {
    return std::ranges::count(names, name_of(kind)) > 0;
  };
  if (request.max_size && std::ranges::none_of(cluster::kCollectiveKinds, is_asked)) {
    throw InputError("--max-size is for the collectives, such as allreduce, and --only names none");
  }
  request.job.must_agree = {{"max-size", std::to_string(request.max_size.value_or(0))},
                            {"only", fmt::format("{}", fmt::join(names, ","))},
                            {"gpu-counts", fmt::format("{}", fmt::join(request.gpu_counts, ","))}};

  std::optional<measure::OutputFile> file;  // on rank 0
  const auto check_input = [&](const cluster::Group& world) {
    if (world.rank() > 0) return;
    measure::check_gpu_counts(request.gpu_counts, world.size());
    file.emplace(request.output.path, request.output.overwrite);
  };
  const auto work = [&](measure::Job& job) {
    const std::vector<int> counts = measure::gpu_counts(job, request.gpu_counts);
    const auto prober = measure::open_prober(job);
    results::Results results = measure::new_results(job);
    std::string save_error;
    measure::CollectiveProbes collectives{request.max_size, !request.gpu_counts.empty()};
    for (const std::string& name : names) {
      results.probes.push_back(
          run_probe(job, *prober, name, counts, request.output.label, collectives));
      analysis::set_peaks(results.probes.back());
      results.warnings = job.warnings;
      results.alarms = analysis::alarm_records(results);
      results.complete = name == names.back();
      try {
        if (file) file->save(results);
        save_error.clear();
      } catch (const std::system_error& error) {
        save_error = error.what();
      }
    }
    collectives.connection.communicator.reset();
    if (!file) return ExitCode::success;

    if (save_error.empty()) job.say("the results are in " + file->path().string());
    file.reset();
    print_results(results, report::View::probe, request.format);
    std::fflush(stdout);
    return judge_probes(results, save_error, request.strict);
  };
  return launch(request.job, work, check_input);
}

}  // namespace

Command probe_command() {
  const auto request = std::make_shared<ProbeRequest>();
  return {.name = "probe",
          .summary = "Measure the hardware's best rates: arithmetic, memory and links",
          .examples = kProbeExamples,
          .options = probe_options(*request),
          .run = [request] { return probe_hardware(*request); },
          .uses_mpi = true};
}

}  // namespace scalebench::cli
