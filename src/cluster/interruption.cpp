#include "cluster/interruption.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <string_view>

namespace scalebench::cluster {
namespace {

std::atomic<const char*> leftover = nullptr;

// A launcher allows as little as 2 ms after its signal, so nothing is saved here.
void leave(int /*signal*/) {
  remove_leftover();
  _exit(1);
}

void say_so_and_leave(int signal) {
  constexpr std::string_view kText =
      "scalebench: interrupted; any results already saved are kept\n";
  [[maybe_unused]] const auto written = write(STDERR_FILENO, kText.data(), kText.size());
  leave(signal);
}

void clean_up_and_die(int signal) {
  remove_leftover();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

void exit_on_interruption(bool aloud) {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, aloud ? say_so_and_leave : leave);
}

void set_leftover(const char* path) {
  leftover = path;
  // Commands that start no job have no handlers yet.
  for (const int signal : {SIGINT, SIGTERM}) {
    struct sigaction earlier{};
    sigaction(signal, nullptr, &earlier);
    if (earlier.sa_handler == SIG_DFL) std::signal(signal, clean_up_and_die);
  }
}

void remove_leftover() {
  if (const char* path = leftover.exchange(nullptr)) unlink(path);
}

}  // namespace scalebench::cluster
