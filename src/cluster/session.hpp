#pragma once

#include <memory>
#include <vector>

#include "cluster/group.hpp"
#include "cluster/launcher.hpp"
#include "cluster/mpi_world.hpp"
#include "cluster/watchdog.hpp"

namespace scalebench::cluster {

// This process as a rank. A watchdog runs from before MPI starts until after MPI ends. The world is
// ordered so that its first ranks fill nodes in turn. An interruption ends the process with exit
// code 1.
class Session {
 public:
  // Throws as start_mpi does.
  Session(const Launcher& launcher, double timeout_seconds);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  Group& world() { return *world_; }
  // Its ranks are the launcher's, which may be in another order than the world's.
  Post& post() { return mpi_ ? mpi_->post() : no_post_; }

  Watchdog& watchdog() { return watchdog_; }

  // The same on the ranks of one node, and different on any other.
  [[nodiscard]] int node() const { return mpi_ ? mpi_->node() : 0; }

 private:
  Watchdog watchdog_;
  std::unique_ptr<MpiWorld> mpi_;  // null for a lone process
  std::unique_ptr<Group> world_;
  NoPost no_post_;
};

}  // namespace scalebench::cluster
