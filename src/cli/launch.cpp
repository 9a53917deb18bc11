#include "cli/launch.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <system_error>
#include <thread>

#include "analysis/diagnosis/diagnosis.hpp"
#include "cluster/collectives.hpp"
#include "cluster/host.hpp"
#include "cluster/session.hpp"
#include "error/error.hpp"
#include "job/job_start.hpp"
#include "job/launch_checks.hpp"

namespace scalebench::cli {
namespace {

// Any other error is one rank's alone, and the rest may be waiting for that rank.
ExitCode reporting_errors(cluster::Group& world, const std::function<ExitCode()>& work) {
  const auto report = [&](const std::exception& error, ExitCode code) {
    if (world.rank() == 0) fmt::print(stderr, "scalebench: {}\n", error.what());
    return code;
  };
  try {
    return work();
  } catch (const InputError& error) {
    return report(error, ExitCode::bad_input);
  } catch (const cluster::SharedFailure& error) {
    return report(error, ExitCode::failure);
  } catch (const std::exception& error) {
    const std::string text = measure::with_fix(error.what());
    if (world.size() == 1) return report(std::runtime_error(text), ExitCode::failure);
    cluster::abort_job(fmt::format("rank {} on {}: {}", world.rank(), cluster::host_name(), text));
  }
}

}  // namespace

ExitCode in_session(double timeout_seconds,
                    const std::function<ExitCode(cluster::Session&)>& work) {
  const cluster::Launcher launcher = cluster::find_launcher(cluster::current_environment());
  try {
    cluster::Session session(launcher, timeout_seconds);
    const ExitCode own = reporting_errors(session.world(), [&] { return work(session); });
    return static_cast<ExitCode>(static_cast<int>(
        cluster::reduce(session.world(), static_cast<int>(own), cluster::Reduction::max)));
  } catch (const InputError& error) {
    // The tasks know nothing of each other, and the first to exit may get the speaker killed.
    if (launcher.task > 0) std::this_thread::sleep_for(std::chrono::seconds(1));
    if (launcher.task == 0) fmt::print(stderr, "scalebench: {}\n", error.what());
    return ExitCode::bad_input;
  }
}

ExitCode launch(const measure::JobOptions& options,
                const std::function<ExitCode(measure::Job&)>& work,
                const std::function<void(const cluster::Group& world)>& check_input) {
  return in_session(options.timeout_seconds, [&](cluster::Session& session) {
    session.watchdog().enter({"checking the input", "The file system may be down"});
    cluster::together(session.world(), [&] {
      if (check_input) check_input(session.world());
    });
    ExitCode code = ExitCode::failure;
    measure::with_job(session, options, [&](measure::Job& job) { code = work(job); });
    return code;
  });
}

ExitCode fail(ExitCode code, const std::string& why) {
  fmt::print(stderr, "scalebench: {}\n", why);
  return code;
}

// A reader that has left, as `head` does, needs no message.
ExitCode output_failure(int cause) {
  // The write that failed may be long past, and its errno with it.
  pollfd output{.fd = STDOUT_FILENO};
  if (poll(&output, 1, 0) == 1 && (output.revents & POLLERR) != 0) cause = EPIPE;
  if (cause != EPIPE) {
    std::fprintf(
        stderr, "scalebench: cannot write to standard output: %s\n",
        cause == 0 ? "the disk may be full" : std::generic_category().message(cause).c_str());
  }
  return ExitCode::failure;
}

ExitCode strict_gate(const results::Results& results) {
  const bool warned = measure::has_hardware_warning(results) ||
                      std::ranges::any_of(analysis::diagnose(results), &analysis::Finding::alarm);
  return warned ? fail(ExitCode::gate, "--strict: there are warnings about the hardware")
                : ExitCode::success;
}

// It meets launch's first collective, so a config that is missing on one node stops all in order.
ExitCode refuse_launch(const std::string& message) {
  return in_session(measure::kDefaultTimeoutSeconds, [&](cluster::Session& session) {
    cluster::together(session.world(), [&] { throw InputError(message); });
    return ExitCode::bad_input;
  });
}

}  // namespace scalebench::cli
