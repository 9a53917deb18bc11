#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ctime>
#include <memory>
#include <optional>
#include <system_error>

#include "analysis/cards.hpp"
#include "check/inspection.hpp"
#include "check/judge/judge.hpp"
#include "check/output.hpp"
#include "check/worker/worker.hpp"
#include "cli/check_command.hpp"
#include "cli/commands.hpp"
#include "cli/launch.hpp"
#include "cli/reading.hpp"
#include "cli/values.hpp"
#include "cluster/host.hpp"
#include "embedded/build_info.hpp"
#include "error/error.hpp"
#include "job/output_file.hpp"
#include "model/catalogue.hpp"
#include "results/file.hpp"

namespace scalebench::cli {
namespace {

constexpr const char* kCheckExamples = R"(Examples:
  scalebench check                                  all GPUs of this node
  scalebench check --level burn-in --duration 600
  scalebench check --level standard --model gpt2
  srun --mpi=pmix --ntasks-per-node=1 scalebench check --level standard
  scalebench check --device cpu --format json)";

constexpr double kTimeoutSeconds = 60;
constexpr double kBurnSeconds = 180;
constexpr double kLongestBurnSeconds = 7 * 24 * 3600;

const std::vector<std::string> kLevels{"quick", "standard", "burn-in"};

enum class CheckFormat : std::uint8_t { table, json, prometheus };

struct CheckRequest {
  measure::JobOptions job{.timeout_seconds = kTimeoutSeconds};
  OutputOptions output;
  check::Level level = check::Level::quick;
  std::optional<double> burn_seconds;
  std::string model;
  std::string baseline;
  CheckFormat format = CheckFormat::table;
  bool worker = false;
};

// The choices are in the order of the enum.
template <typename Enum>
Enum to_enum(const std::string& text, const std::vector<std::string>& choices) {
  return static_cast<Enum>(std::ranges::find(choices, to_choice(text, choices)) - choices.begin());
}

Options check_options(CheckRequest& request) {
  Options options{
      {"--level", "quick|standard|burn-in",
       "How much to check; each level includes those before it (quick)",
       [&](auto& text) { request.level = to_enum<check::Level>(text, kLevels); }},
      {"--duration", "SECONDS", fmt::format("How long a burn-in trains ({})", kBurnSeconds),
       [&](auto& text) { request.burn_seconds = to_number(text, 1, kLongestBurnSeconds); }},
      {"--model", "NAME", "Network to check, time and burn in, such as gpt2 (resnet50)",
       [&](auto& text) { request.model = model::make_model(to_model(text)).name; }},
      text_option("--baseline", "FILE",
                  "Results of `check -o` or `probe` that give the expected rates",
                  request.baseline),
      {"--format", "table|json|prometheus", "How to print the checks (table)", [&](auto& text) {
         request.format = to_enum<CheckFormat>(text, {"table", "json", "prometheus"});
       }}};
  const auto take = [&](const Options& from, std::string_view names, const std::string& help = "") {
    options.push_back(*std::ranges::find(from, names, &Option::names));
    if (!help.empty()) options.back().help = help;
  };
  const Options job = job_options(request.job);
  const Options output = output_options(request.output);
  take(job, "--device");
  take(job, "--select-gpus");
  take(job, "--timeout",
       fmt::format("Fail a GPU that makes no progress for this long ({})", kTimeoutSeconds));
  take(output, "-o,--output", "Results file to write (none)");
  take(output, "--overwrite");
  options.push_back(flag("--worker", "", request.worker));
  return options;
}

// A worker starts the program afresh, since CUDA cannot start in a fork of a process that MPI has
// touched.
std::function<void()> worker_for(device::Kind kind) {
  return [device = std::string(device::name_of(kind))] {
    execl("/proc/self/exe", "scalebench", "check", "--worker", "--device", device.c_str(), nullptr);
    throw std::system_error(errno, std::generic_category(), "exec");
  };
}

results::Results load_baseline(const std::string& path) {
  if (path.empty()) return {};
  results::Results baseline = results::load(path);
  if (baseline.probes.empty()) {
    throw InputError(
        fmt::format("--baseline: {} holds no rates of probes. Make one on a good node, with "
                    "scalebench check -o",
                    path));
  }
  return baseline;
}

void print_rows(const std::vector<check::Row>& rows, CheckFormat format) {
  if (format == CheckFormat::table) fmt::print("{}", check::as_table(rows));
  if (format == CheckFormat::json) fmt::print("{}", check::as_json(rows));
  if (format == CheckFormat::prometheus)
    fmt::print("{}", check::as_prometheus(rows, std::time(nullptr)));
  std::fflush(stdout);
}

ExitCode conclude(const std::vector<check::Row>& rows, CheckFormat format) {
  const auto count = [&](check::Status status) {
    return std::ranges::count(rows, status, [](auto& row) { return row.outcome.status; });
  };
  if (const auto failures = count(check::Status::fail); failures > 0) {
    for (const check::Row& row : rows) {
      if (row.outcome.status != check::Status::fail || format == CheckFormat::table) continue;
      print_notices({check::failure_text(row)});
    }
    return fail(ExitCode::gate, fmt::format("{} of {} checks failed", failures, rows.size()));
  }
  // That the GPUs are there says nothing of their health.
  const bool checked = std::ranges::any_of(rows, [](const check::Row& row) {
    return row.outcome.status == check::Status::pass && row.check != check::Check::gpus;
  });
  if (checked) return ExitCode::success;
  print_notices({"nothing could be checked. " + rows.back().outcome.message});
  return ExitCode::failure;
}

ExitCode check_nodes(const CheckRequest& request, cluster::Session& session) {
  cluster::Group& world = session.world();
  cluster::Watchdog& watchdog = session.watchdog();
  std::optional<measure::OutputFile> file;  // these two are on rank 0
  results::Results baseline;
  watchdog.enter({"checking the input", "The file system may be down"});
  const std::string own_work =
      fmt::format("{} {} {} {}", static_cast<int>(request.level), request.model,
                  device::name_of(request.job.device), embedded::commit());
  const bool agreed = world.broadcast(own_work, 0) == own_work;
  cluster::together(world, [&] {
    if (!agreed)
      throw InputError(
          "the nodes differ in --level, --model, --device or the build; give each the same command "
          "and program");
    if (world.rank() > 0) return;
    baseline = load_baseline(request.baseline);
    if (!request.output.path.empty()) file.emplace(request.output.path, request.output.overwrite);
  });
  const std::time_t started = std::time(nullptr);

  // A node's first task checks all its GPUs.
  const bool first = world.split(session.node(), world.rank())->rank() == 0;
  const auto nodes = world.split(first ? 0 : -1, world.rank());
  watchdog.enter({"checking the GPUs"});
  std::vector<check::NodeEvidence> evidence;
  std::string refusal;
  if (nodes) {
    cluster::widen_binding({});
    const check::Supervisor supervisor{worker_for(request.job.device), request.job.timeout_seconds,
                                       [&] { watchdog.progress(); }};
    const auto say = [&](const std::string& stage) {
      if (world.rank() == 0) print_notices({stage});
    };
    try {
      evidence = check::inspect(*nodes, cluster::host_name(), supervisor,
                                {request.level, request.burn_seconds.value_or(0),
                                 request.job.select_gpus, request.model, say});
    } catch (const InputError& error) {
      refusal = error.what();
    }
  }
  if (world.rank() > 0) return ExitCode::success;
  if (!refusal.empty()) return fail(ExitCode::bad_input, refusal);

  const std::vector<check::Row> rows = check::judge(evidence, request.level, baseline);
  print_rows(rows, request.format);
  const ExitCode code = conclude(rows, request.format);
  if (!file || code == ExitCode::failure) return code;
  results::Results results = check::as_results(evidence, rows);
  results.command = cluster::command_line();
  results.started = fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(started));
  results.options["level"] = kLevels.at(static_cast<std::size_t>(request.level));
  results.system.commit = embedded::commit();
  for (results::Probe& probe : results.probes) analysis::set_peaks(probe);
  try {
    file->save(results);
  } catch (const std::system_error& error) {
    return std::max(code, fail(ExitCode::failure, error.what()));
  }
  return code;
}

ExitCode check_hardware(CheckRequest& request, const check::MakeMachine& make_machine) {
  if (request.worker) {
    check::serve(*make_machine(request.job.device));
    return ExitCode::success;
  }
  if (request.level == check::Level::burn_in) {
    request.burn_seconds = request.burn_seconds.value_or(kBurnSeconds);
  } else if (request.burn_seconds) {
    throw InputError("--duration is the length of a burn-in; add --level burn-in");
  }
  // A supervisor outlasts its workers' timeout, and the watchdog must outlast the supervisor.
  constexpr double kGraceSeconds = 15;
  return in_session(request.job.timeout_seconds + kGraceSeconds,
                    [&](cluster::Session& session) { return check_nodes(request, session); });
}

}  // namespace

Command check_command() { return check_command_on(check::this_machine); }

Command check_command_on(const check::MakeMachine& make_machine) {
  const auto request = std::make_shared<CheckRequest>();
  return {.name = "check",
          .summary = "Say which GPU, link or node is bad, and what to do about it",
          .examples = kCheckExamples,
          .options = check_options(*request),
          .run = [=] { return check_hardware(*request, make_machine); },
          .uses_mpi = true};
}

}  // namespace scalebench::cli
