#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <string>

#include "cluster/collective_kind.hpp"
#include "error/error.hpp"
#include "plan/ir/operations.hpp"

namespace scalebench::device {

// Sums gradients over the ranks of one point. It must outlive every Executable that uses it.
class Communicator {
 public:
  virtual ~Communicator() = default;

  // In place, in the device's memory. On a GPU this only enqueues, on `stream` (a cudaStream_t,
  // perhaps under capture); on the CPU it may only start the sum.
  virtual void allreduce(void* values, std::size_t count, plan::DataType type, void* stream) = 0;

  // Starts a Plan's collective, whose values lie at this address.
  void start(const plan::Collective& collective, void* values, void* stream) {
    switch (collective.kind) {
      case plan::Collective::Kind::allreduce:
        allreduce(values, collective.values.elements(), collective.values.type, stream);
    }
  }

  // Starts a probe's collective, as `allreduce` starts a sum. In place, the two arrays are one.
  virtual void start_probe(const cluster::CollectiveCall& /*call*/, const float* /*input*/,
                           float* /*output*/, void* /*stream*/) {
    throw Unsupported("this link only sums gradients");
  }

  // Called again and again while the host waits. Makes progress, throws if communication has
  // failed, and says whether the host's share of every sum is done.
  virtual bool poll() = 0;

  // What has carried this rank's sums so far, such as P2P, SHM, NET/IB or NET/Socket, if known.
  [[nodiscard]] virtual std::set<std::string> transports() const { return {}; }

  // Whether all of this rank's routes over a network use GPUDirect RDMA, if it is known to have
  // any.
  [[nodiscard]] virtual std::optional<bool> gpu_direct_rdma() const { return {}; }

  // Whether NVSwitches may do its sums.
  [[nodiscard]] virtual bool nvlink_sharp() const { return false; }
};

}  // namespace scalebench::device
