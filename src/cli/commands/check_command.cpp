#include <fmt/chrono.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <filesystem>
#include <memory>
#include <optional>
#include <system_error>
#include <thread>

#include "analysis/cards.hpp"
#include "check/baseline.hpp"
#include "check/inspection.hpp"
#include "check/output.hpp"
#include "check/worker/worker.hpp"
#include "cli/check_command.hpp"
#include "cli/commands.hpp"
#include "cli/launch.hpp"
#include "cli/reading.hpp"
#include "cli/values.hpp"
#include "cluster/collectives.hpp"
#include "cluster/host.hpp"
#include "cluster/interruption.hpp"
#include "embedded/build_info.hpp"
#include "error/error.hpp"
#include "job/output_file.hpp"
#include "model/catalogue.hpp"
#include "report/check_tables.hpp"
#include "results/file.hpp"
#include "results/packing.hpp"
#include "text/text.hpp"

namespace scalebench::cli {
namespace {

constexpr const char* kCheckExamples = R"(Examples:
  scalebench check                                  all GPUs of this node
  scalebench check --level burn-in --duration 600
  scalebench check --level standard --model gpt2
  srun --mpi=pmix --ntasks-per-node=1 scalebench check --level standard
  scalebench check --device cpu --format json)";

constexpr double kTimeoutSeconds = 60;
// A supervisor outlasts its workers' timeout, and whatever watches the supervisor must outlast it.
constexpr double kGraceSeconds = 15;
// A launcher drops the output that it has not yet passed on when a job is aborted.
constexpr std::chrono::milliseconds kOutputPause{500};
constexpr double kBurnSeconds = 180;
constexpr double kLongestBurnSeconds = 7 * 24 * 3600;

const std::vector<std::string> kLevels{"quick", "standard", "burn-in"};

enum class CheckFormat : std::uint8_t { table, json, prometheus };

struct CheckRequest {
  measure::JobOptions job{.timeout_seconds = kTimeoutSeconds};
  OutputOptions output;
  check::TestOptions tests;
  std::optional<double> burn_seconds;
  std::string baseline;
  std::vector<std::string> absent;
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
       [&](auto& text) { request.tests.level = to_enum<check::Level>(text, kLevels); }},
      {"--duration", "SECONDS", fmt::format("How long a burn-in trains ({})", kBurnSeconds),
       [&](auto& text) { request.burn_seconds = to_number(text, 1, kLongestBurnSeconds); }},
      {"--model", "NAME", "Network to check, time and burn in, such as gpt2 (resnet50)",
       [&](auto& text) { request.tests.model = model::make_model(to_model(text)).name; }},
      text_option("--baseline", "FILE",
                  "Results of `check -o` or `probe` that give the expected rates",
                  request.baseline),
      {"--absent", "LIST", "Nodes that could not be started, to be recorded as failed",
       [&](auto& text) {
         for (const std::string_view host : text::split(text, ", "))
           request.absent.emplace_back(host);
       }},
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

// Whether the rows say anything of the hardware. That the GPUs are there does not.
bool checks_anything(const results::Results& results) {
  return std::ranges::any_of(results.checks, [](const results::CheckRecord& row) {
    return row.status == check::Status::fail ||
           (row.status == check::Status::pass &&
            row.check != definition_of(check::Check::gpus).name);
  });
}

// Judges what has been found, and saves and prints it. Any rank may come to do that.
class Recorder {
 public:
  // Collective. Throws InputError.
  Recorder(const CheckRequest& request, cluster::Group& world) : request_(request) {
    cluster::together(world, [&] {
      if (world.rank() > 0) return;
      const OutputOptions& output = request.output;
      if (!output.path.empty())
        file_.emplace(output.path, output.overwrite, std::vector{request.baseline});
      if (!request.baseline.empty()) baseline_ = check::load_baseline(request.baseline);
    });
    baseline_ = results::unpack<results::Results>(world.broadcast(results::pack(baseline_), 0));
    started_ =
        world.broadcast(fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr))), 0);
  }

  [[nodiscard]] const results::Results& baseline() const { return baseline_; }
  [[nodiscard]] ExitCode code() const { return code_; }

  void record(const check::Findings& findings) {
    if (findings.outnumbered && others_have_reported()) {
      code_ = fail(ExitCode::gate, "this node is cut off, and the others have saved the results");
      return;
    }
    const results::Results results = results_of(findings);
    const bool worth_keeping = checks_anything(results);
    const std::string save_error = worth_keeping ? save(results, findings.outnumbered) : "";
    if (!findings.complete) {
      if (worth_keeping) cluster::print_on_interruption(printed(results, findings));
      return;
    }
    cluster::print_on_interruption("");
    const bool written =
        std::fputs(printed(results, findings).c_str(), stdout) >= 0 && std::fflush(stdout) == 0;
    const ExitCode output = written ? ExitCode::success : output_failure(errno);
    std::clearerr(stdout);
    code_ = std::max(output, conclude(results));
    if (!save_error.empty()) code_ = std::max(code_, fail(ExitCode::failure, save_error));
  }

 private:
  [[nodiscard]] results::Results results_of(check::Findings findings) const {
    for (const std::string& host : request_.absent) {
      findings.gone[static_cast<int>(findings.nodes.size())] =
          "The node gave no answer, and took no part.";
      findings.nodes.emplace_back().host = host;
    }
    results::Results results =
        check::as_results(findings.nodes, rows_of(findings, request_.tests.level, baseline_));
    results.complete = findings.complete;
    results.command = cluster::command_line();
    results.started = started_;
    results.options = {
        {"level", kLevels.at(static_cast<std::size_t>(request_.tests.level))},
        {"duration", request_.burn_seconds ? fmt::to_string(*request_.burn_seconds) : ""},
        {"model", request_.tests.model},
        {"baseline", request_.baseline},
        {"select-gpus", fmt::to_string(fmt::join(request_.tests.select_gpus, ","))}};
    std::erase_if(results.options, [](const auto& option) { return option.second.empty(); });
    results.system.commit = embedded::commit();
    for (results::Probe& probe : results.probes) analysis::set_peaks(probe);
    return results;
  }

  [[nodiscard]] bool others_have_reported() const {
    if (!results::looks_like_hdf5(request_.output.path)) return false;
    try {
      const results::Results saved = results::load(request_.output.path);
      return saved.complete && saved.started == started_;
    } catch (const InputError&) {
      return false;
    }
  }

  // Gives the error, if any. A rank that has taken over cannot have the lock, which is rank 0's. If
  // it is outnumbered, the others may still be writing the output.
  std::string save(const results::Results& results, bool outnumbered) {
    std::filesystem::path path = request_.output.path;
    if (path.empty()) return "";
    try {
      if (file_) {
        file_->save(results);
        return "";
      }
      if (outnumbered) {
        path.replace_extension(
            fmt::format("{}{}", cluster::host_name(), path.extension().string()));
        print_notices({"most nodes do not answer, so the results go to " + path.string()});
      }
      results::save(results, path);
      return "";
    } catch (const std::system_error& error) {
      return error.what();
    }
  }

  [[nodiscard]] std::string printed(const results::Results& results,
                                    const check::Findings& findings) const {
    if (request_.format == CheckFormat::prometheus) {
      return check::as_prometheus(results.checks, std::time(nullptr));
    }
    if (request_.format == CheckFormat::json) {
      return render(report::full_table({&results, 1}, report::View::check), report::Format::json);
    }
    return report::check_text(results, report::Format::table, findings.nodes.size() > 1).substr(1);
  }

  [[nodiscard]] ExitCode conclude(const results::Results& results) const {
    if (!results.alarms.empty()) {
      for (const results::Warning& failure : results.alarms) {
        if (request_.format != CheckFormat::table) print_notices({failure.text});
      }
      return fail(ExitCode::gate, fmt::format("{} of {} checks failed", results.alarms.size(),
                                              results.checks.size()));
    }
    if (!request_.baseline.empty() && check::went_unused(results)) {
      return fail(ExitCode::bad_input,
                  fmt::format("--baseline: no rate in {} is of a case that this check measured",
                              request_.baseline));
    }
    if (checks_anything(results)) return ExitCode::success;
    print_notices({"nothing could be checked. " + results.checks.back().message});
    return ExitCode::failure;
  }

  const CheckRequest& request_;
  std::string started_;
  std::optional<measure::OutputFile> file_;  // on rank 0
  results::Results baseline_;
  ExitCode code_ = ExitCode::success;
};

void require_agreement(const CheckRequest& request, cluster::Group& world) {
  const std::string own_work =
      fmt::format("{} {} {} {}", static_cast<int>(request.tests.level), request.tests.model,
                  device::name_of(request.job.device), embedded::commit());
  const bool agreed = world.broadcast(own_work, 0) == own_work;
  cluster::together(world, [&] {
    if (agreed) return;
    throw InputError(
        "the nodes differ in --level, --model, --device or the build; give each the same command "
        "and program");
  });
}

// Collective. A node's first task checks all its GPUs, and the other tasks get no name.
std::vector<std::string> hosts_by_rank(cluster::Session& session) {
  cluster::Group& world = session.world();
  const int rank = session.post().rank();
  const auto launched = world.split(0, rank);
  const std::string own = session.node() == rank ? cluster::host_name() : "";
  return cluster::unpack(launched->broadcast(cluster::pack(launched->gather(own)), 0));
}

ExitCode check_nodes(const CheckRequest& request, const check::Sizes& sizes,
                     cluster::Session& session) {
  cluster::Watchdog& watchdog = session.watchdog();
  watchdog.enter({"checking the input", "The file system may be down"});
  require_agreement(request, session.world());
  Recorder recorder(request, session.world());
  const std::vector<std::string> hosts = hosts_by_rank(session);
  if (!hosts[session.post().rank()].empty()) cluster::widen_binding({});

  // The watchdog would end the whole job for one frozen node.
  const auto enter_checking = [&] {
    watchdog.enter({"checking the GPUs"});
    if (hosts.size() > 1) watchdog.rest();
  };
  enter_checking();
  const check::Leading leading{
      .say = [](const std::string& stage) { print_notices({stage}); },
      .approve =
          [&](const check::Findings& surveyed) {
            if (request.baseline.empty()) return;
            print_notices(
                require_fit(recorder.baseline(), request.baseline, surveyed, request.tests, sizes));
          },
      .record =
          [&](const check::Findings& findings) {
            watchdog.enter({"saving the results", "The file system may be down"});
            recorder.record(findings);
            enter_checking();
          }};
  const check::InspectionEnd end = check::inspect(
      session.post(), hosts, request.job.timeout_seconds + kGraceSeconds,
      {worker_for(request.job.device), request.job.timeout_seconds, [&] { watchdog.progress(); }},
      request.tests, leading);
  watchdog.enter({"ending the check"});
  cluster::print_on_interruption("");

  const ExitCode code =
      end.refusal.empty() ? recorder.code() : fail(ExitCode::bad_input, end.refusal);
  if (!end.ranks_lost) return code;
  std::this_thread::sleep_for(kOutputPause);
  cluster::abort_job_with(static_cast<int>(code),
                          "ending the job, as some of its tasks do not answer");
}

ExitCode check_hardware(CheckRequest& request, const check::MakeMachine& make_machine) {
  if (request.worker) {
    check::serve(*make_machine(request.job.device));
    return ExitCode::success;
  }
  if (request.tests.level == check::Level::burn_in) {
    request.burn_seconds = request.burn_seconds.value_or(kBurnSeconds);
  } else if (request.burn_seconds) {
    throw InputError("--duration is the length of a burn-in; add --level burn-in");
  }
  request.tests.burn_seconds = request.burn_seconds.value_or(0);
  request.tests.select_gpus = request.job.select_gpus;
  const check::Sizes sizes = make_machine(request.job.device)->sizes();
  return in_session(request.job.timeout_seconds + kGraceSeconds, [&](cluster::Session& session) {
    return check_nodes(request, sizes, session);
  });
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
