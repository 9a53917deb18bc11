#pragma once

#include <memory>
#include <string>

#include "cluster/group.hpp"
#include "cluster/launcher.hpp"
#include "cluster/mailbox.hpp"
#include "cluster/post.hpp"

namespace scalebench::cluster {

// MPI, from its start to its end. Groups split from the world must not outlive it.
class MpiWorld {
 public:
  virtual ~MpiWorld() = default;

  virtual Group& group() = 0;
  virtual Mailbox& mailbox() = 0;
  virtual Post& post() = 0;

  // The lowest rank that shares memory with this one. Host names can be alike on two nodes.
  [[nodiscard]] virtual int node() const = 0;
};

// Throws InputError, on each task alone, if the launcher cannot make one world of them.
std::unique_ptr<MpiWorld> start_mpi(const Launcher& launcher);

std::string mpi_version();

// Prints the message and ends every rank with exit code 1, from any thread, even if MPI hangs.
[[noreturn]] void abort_job(const std::string& message);
[[noreturn]] void abort_job_with(int code, const std::string& message);

}  // namespace scalebench::cluster
