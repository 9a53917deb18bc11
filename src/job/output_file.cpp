#include "job/output_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <chrono>
#include <thread>

#include "cluster/interruption.hpp"
#include "error/error.hpp"
#include "posix/atomic_write.hpp"
#include "posix/descriptor.hpp"
#include "results/file.hpp"

namespace scalebench::measure {
namespace {

namespace fs = std::filesystem;

// The ranks of a job that has just been killed can outlive its launcher by a second or two.
constexpr std::chrono::seconds kLockPatience{3};
constexpr std::chrono::milliseconds kLockRetry{100};

// Such as nvidia-h100-20250314-092653.
std::string default_stem(const results::Results& results) {
  std::string stem;
  for (const unsigned char letter : results.system.ranks.front().gpu + " ") {
    if (std::isalnum(letter) != 0) {
      stem += static_cast<char>(std::tolower(letter));
    } else if (!stem.empty() && stem.back() != '-') {
      stem += '-';
    }
  }
  for (const char letter : results.started) {
    if (letter == 'T') stem += '-';
    if (letter >= '0' && letter <= '9') stem += letter;
  }
  return stem;
}

}  // namespace

// The lock is on a file beside the output, because every save replaces the output itself. Linux
// frees the lock when its process dies, so a lock file that is left behind does no harm.
class OutputFile::Lock {
 public:
  explicit Lock(const fs::path& output) : path_(path_for(output)) {}
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    if (file_) cluster::remove_leftover();
  }

  // False only if another job has it.
  bool take() {
    auto file = std::make_unique<posix::Descriptor>(
        open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, DEFFILEMODE));
    if (file->get() < 0) return true;
    if (flock(file->get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
    // Its last holder may have removed it between our open and our lock.
    struct stat held{};
    struct stat named{};
    if (fstat(file->get(), &held) != 0 || stat(path_.c_str(), &named) != 0) return false;
    if (held.st_ino != named.st_ino) return false;
    file_ = std::move(file);
    cluster::set_leftover(path_.c_str());
    return true;
  }

 private:
  static fs::path path_for(const fs::path& output) {
    const fs::path target = posix::link_target(output);
    return target.parent_path() / ("." + target.filename().string() + ".lock");
  }

  fs::path path_;
  std::unique_ptr<posix::Descriptor> file_;
};

OutputFile::OutputFile(fs::path path, bool overwrite, const std::vector<std::string>& inputs)
    : path_(std::move(path)) {
  if (path_.empty()) {
    results::check_output("new results file", true);
    return;
  }
  for (const std::string& input : inputs) {
    std::error_code error;
    if (fs::equivalent(input, path_, error)) {
      throw InputError(path_.string() + " is also an input; choose another name with -o");
    }
  }
  results::check_output(path_, overwrite);
  lock_ = std::make_unique<Lock>(path_);
  const auto deadline = std::chrono::steady_clock::now() + kLockPatience;
  while (!lock_->take()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw InputError(
          fmt::format("another job is writing {}; wait for it, or choose another name with -o",
                      path_.string()));
    }
    std::this_thread::sleep_for(kLockRetry);
  }
  left_as_ = identity();
  if (left_as_) results::check_output(path_, overwrite);  // it may have come while we waited
}

OutputFile::~OutputFile() = default;

OutputFile::Identity OutputFile::identity() const {
  struct stat status{};
  if (stat(path_.c_str(), &status) != 0) return std::nullopt;
  return std::pair(status.st_ino, status.st_mtim.tv_sec * std::nano::den + status.st_mtim.tv_nsec);
}

void OutputFile::claim_new_name(const std::string& stem, const std::string& extension) {
  for (int number = 1;; ++number) {
    path_ = number == 1 ? stem + extension : fmt::format("{}-{}{}", stem, number, extension);
    lock_ = std::make_unique<Lock>(path_);
    if (lock_->take() && !identity()) break;
  }
  left_as_.reset();
}

results::Results OutputFile::resume() {
  results::Results earlier = results::load(path_);
  if (!earlier.complete) additions_ = results::additions_to(earlier, path_);
  return earlier;
}

void OutputFile::replace(const std::function<void()>& write_to_path) {
  if (const Identity found = identity(); found && found != left_as_) {
    claim_new_name(fs::path(path_).replace_extension().string(), path_.extension().string());
  }
  write_to_path();
  left_as_ = identity();
}

void OutputFile::save(const results::Results& results) {
  const bool unnamed = path_.empty();
  if (unnamed) claim_new_name(default_stem(results), ".h5");
  replace([&] { results::save(results, additions_, path_); });
  if (unnamed) lock_.reset();  // no other job makes up a name that exists
}

void OutputFile::write(std::string_view bytes) {
  replace([&] { posix::write_atomically(path_, bytes); });
}

}  // namespace scalebench::measure
