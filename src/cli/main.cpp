#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <exception>
#include <new>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "cli/commands.hpp"
#include "cli/launch.hpp"
#include "cli/manual.hpp"
#include "cli/parser.hpp"
#include "cli/values.hpp"
#include "error/error.hpp"
#include "posix/memory.hpp"
#include "report/version.hpp"

namespace scalebench::cli {
namespace {

// While it is loaded, OpenBLAS starts a thread for each CPU. Each thread takes 128 MiB of address
// space, and tries for ever if it cannot. So under a limit, OpenBLAS is shown only one CPU. The
// environment cannot be changed that early.
cpu_set_t hidden_cpus;

void hide_cpus(int /*argc*/, char** /*argv*/, char** /*environment*/) {
  rlimit space{};
  rlimit data{};
  getrlimit(RLIMIT_AS, &space);
  getrlimit(RLIMIT_DATA, &data);
  if (space.rlim_cur == RLIM_INFINITY && data.rlim_cur == RLIM_INFINITY) return;
  if (sched_getaffinity(0, sizeof hidden_cpus, &hidden_cpus) != 0) return;
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
}

// It runs before any library's constructor.
[[gnu::used, gnu::section(".preinit_array")]] const auto kHideCpus = &hide_cpus;

void restore_cpus() {
  if (CPU_COUNT(&hidden_cpus) > 0) sched_setaffinity(0, sizeof hidden_cpus, &hidden_cpus);
}

// Takes the command's name, if there is one, off the words.
const Command& choose_command(const std::vector<Command>& commands,
                              std::vector<std::string>& words) {
  if (words.empty() || words.front().starts_with('-')) return commands.front();
  std::vector<std::string> names(commands.size());
  std::ranges::transform(commands, names.begin(), &Command::name);
  const std::string name = to_choice(words.front(), names);
  words.erase(words.begin());
  return *std::ranges::find(commands, name, &Command::name);
}

ExitCode dispatch(std::vector<std::string> words) {
  if (std::ranges::count(words, "--version") > 0) {
    fmt::print("{}", report::version_text());
    return ExitCode::success;
  }
  const std::vector<Command> commands = all_commands();
  const bool named = !words.empty() && !words.front().starts_with('-');
  const Command* command = &commands.front();
  try {
    command = &choose_command(commands, words);
    if (const auto help = parse(*command, words)) {
      if (!named) fmt::print("{}\n", command_list(commands));
      fmt::print("{}", *help);
      return ExitCode::success;
    }
    return command->run();
  } catch (const InputError& error) {
    if (command->uses_mpi) return refuse_launch(error.what());
    std::fprintf(stderr, "scalebench: %s\n", error.what());
    return ExitCode::bad_input;
  }
}

ExitCode run_program(std::vector<std::string> words) {
  try {
    const ExitCode code = dispatch(std::move(words));
    errno = 0;
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return code;
    return std::max(code, output_failure(errno));  // a failed gate is the greater news
  } catch (const std::exception& error) {
    const auto* failed_call = dynamic_cast<const std::system_error*>(&error);
    if (failed_call != nullptr && std::ferror(stdout) != 0) {
      return output_failure(failed_call->code().value());
    }
    std::fprintf(stderr, "scalebench: %s\n", error.what());
    return ExitCode::failure;
  }
}

}  // namespace
}  // namespace scalebench::cli

int main(int argc, char** argv) {
  scalebench::cli::restore_cpus();
  // A write past a file size limit, or to a closed pipe, should fail and not kill the run.
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGPIPE, SIG_IGN);
  std::set_new_handler([] { throw scalebench::posix::LackOfMemory(); });
  return static_cast<int>(scalebench::cli::run_program({argv + 1, argv + argc}));
}
