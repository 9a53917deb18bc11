// Preloaded into scalebench, it frees a test from the speed and the load of the machine. The
// program's work and its messages stay real. Each setting is an environment variable:
//
// SCRIPTED_GFLOPS, SCRIPTED_MBIT  A list with a rate for each rank. The main thread's clock then
//                                 advances only by what it multiplies and by what it sends.
// PAUSE_ONCE_THERE                A file. The process stops itself soon after that file exists.
// WATCHDOG_TICKS                  A file. Timed waits do not end until it exists, and each that
//                                 ends adds a line with its process's id.

#include <cblas.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <mpi.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>

namespace {

constexpr long kBillion = 1'000'000'000;
constexpr double kLatencySeconds = 100e-6;
constexpr useconds_t kYieldMicroseconds = 20;

std::atomic<long long> scripted_nanoseconds = 0;

template <typename Function>
Function* original(Function* /*replacement*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

// The entry for this rank, or else the last. 0 if there is no list.
double own_setting(const char* name) {
  char* list = std::getenv(name);
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  double value = 0;
  for (long left = rank == nullptr ? 0 : std::strtol(rank, nullptr, 10);
       list != nullptr && *list != '\0' && left >= 0; --left) {
    value = std::strtod(list, &list);
  }
  return value;
}

void spend(double seconds) { scripted_nanoseconds += static_cast<long long>(1e9 * seconds); }

void spend_on_floats(int count, MPI_Datatype type, double latency) {
  static const double mbit = own_setting("SCRIPTED_MBIT");
  if (mbit > 0 && type == MPI_FLOAT) spend(latency + 32.0 * count / (1e6 * mbit));
}

void pause_if_asked() {
  static const char* file = std::getenv("PAUSE_ONCE_THERE");
  if (file == nullptr || access(file, F_OK) != 0) return;
  file = nullptr;
  std::raise(SIGSTOP);
}

}  // namespace

std::chrono::steady_clock::time_point std::chrono::steady_clock::now() noexcept {
  static const bool scripted = own_setting("SCRIPTED_GFLOPS") > 0;
  if (gettid() == getpid()) {
    pause_if_asked();
    if (scripted) {
      usleep(kYieldMicroseconds);  // a rank that waits would otherwise never sleep
      return time_point(nanoseconds(scripted_nanoseconds));
    }
  }
  timespec real{};
  clock_gettime(CLOCK_MONOTONIC, &real);
  return time_point(seconds(real.tv_sec) + nanoseconds(real.tv_nsec));
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

void cblas_sgemm(CBLAS_ORDER order, CBLAS_TRANSPOSE a_form, CBLAS_TRANSPOSE b_form, int m, int n,
                 int k, float alpha, const float* a, int lda, const float* b, int ldb, float beta,
                 float* c, int ldc) {
  static const double gflops = own_setting("SCRIPTED_GFLOPS");
  static const auto multiply = original(cblas_sgemm, "cblas_sgemm");
  if (gflops > 0) spend(2.0 * m * n * k / (1e9 * gflops));
  multiply(order, a_form, b_form, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}

int MPI_Isend(const void* values, int count, MPI_Datatype type, int peer, int tag, MPI_Comm group,
              MPI_Request* request) {
  spend_on_floats(count, type, 0);
  return PMPI_Isend(values, count, type, peer, tag, group, request);
}

int MPI_Iallreduce(const void* input, void* output, int count, MPI_Datatype type, MPI_Op operation,
                   MPI_Comm group, MPI_Request* request) {
  spend_on_floats(count, type, kLatencySeconds);
  return PMPI_Iallreduce(input, output, count, type, operation, group, request);
}

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const timespec* until) {
  static const auto wait = original(pthread_cond_clockwait, "pthread_cond_clockwait");
  static const char* ticks = std::getenv("WATCHDOG_TICKS");
  int result = wait(condition, mutex, clock, until);
  while (result == ETIMEDOUT && ticks != nullptr) {
    if (const int file = open(ticks, O_WRONLY | O_APPEND); file >= 0) {
      dprintf(file, "%d\n", getpid());
      close(file);
      break;
    }
    timespec later{};
    clock_gettime(clock, &later);
    const long nanoseconds = later.tv_nsec + kBillion / 10;
    later = {later.tv_sec + nanoseconds / kBillion, nanoseconds % kBillion};
    result = wait(condition, mutex, clock, &later);
  }
  return result;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
