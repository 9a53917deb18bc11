#include "cluster/interruption.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>
#include <limits>
#include <string_view>
#include <utility>

namespace scalebench::cluster {
namespace {

std::atomic<const char*> leftover = nullptr;
std::atomic<int> exit_code = 1;
std::atomic<const std::string*> last_words = nullptr;
std::atomic<std::time_t> last_words_until = std::numeric_limits<std::time_t>::max();

// A launcher allows as little as 2 ms after its signal, so nothing is saved here.
void leave(int /*signal*/) {
  remove_leftover();
  const std::string* words = last_words.exchange(nullptr);
  if (words != nullptr && std::time(nullptr) <= last_words_until) {
    [[maybe_unused]] const auto written = write(STDOUT_FILENO, words->data(), words->size());
  }
  _exit(exit_code);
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

void exit_on_interruption(bool aloud, int code) {
  exit_code = code;
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, aloud ? say_so_and_leave : leave);
}

void renew_interruption_text(double seconds) {
  const std::time_t now = std::time(nullptr);
  if (now > last_words_until) print_on_interruption("");
  last_words_until = now + static_cast<std::time_t>(seconds);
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

void print_on_interruption(std::string text) {
  // A handler on another thread owns the text that it has taken, so this never frees that one.
  delete last_words.exchange(text.empty() ? nullptr : new std::string(std::move(text)));
}

void remove_leftover() {
  if (const char* path = leftover.exchange(nullptr)) unlink(path);
}

}  // namespace scalebench::cluster
