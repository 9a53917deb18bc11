#include "device/cuda/nccl_communicator.hpp"

#include <fmt/format.h>
#include <nccl.h>

#include <cstdlib>
#include <exception>
#include <stdexcept>
#include <string>

#include "cluster/collectives.hpp"
#include "cluster/launcher.hpp"
#include "device/cuda/runtime.hpp"
#include "device/cuda/type_dispatch.hpp"
#include "device/nccl_log.hpp"

namespace scalebench::device {
namespace {

void check(ncclResult_t result, const char* call) {
  if (result == ncclSuccess) return;
  cuda::gpu_may_be_stuck = true;
  throw std::runtime_error(
      fmt::format("{}: {}. {}", call, ncclGetErrorString(result), ncclGetLastError(nullptr)));
}

ncclDataType_t nccl_type(plan::DataType type) {
  if (type == plan::DataType::f64) return ncclFloat64;
  return cuda::by_storage_type(type, ncclFloat32, ncclFloat16, ncclBfloat16);
}

// NCCL reads its log's settings once a process, and may write to it until the process ends.
NcclLog& nccl_log() {
  static NcclLog* const log = [] {
    auto* made = new NcclLog(cluster::current_environment());
    for (const auto& [name, value] : made->settings()) setenv(name.c_str(), value.c_str(), 1);
    return made;
  }();
  return *log;
}

// The user's own settings win. docs/clusters.md gives the reasons.
void set_defaults() {
  int driver = 0;
  cuda::check(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  if (driver < 13000) setenv("NCCL_CUMEM_HOST_ENABLE", "0", 0);
  setenv("NCCL_GRAPH_REGISTER", "0", 0);
}

class NcclCommunicator final : public Communicator {
 public:
  explicit NcclCommunicator(cluster::Group& group) {
    nccl_log().forget();
    std::vector<ncclUniqueId> id(1);
    cluster::together(group, [&] {
      if (group.rank() == 0) check(ncclGetUniqueId(id.data()), "ncclGetUniqueId");
    });
    id = cluster::from_bytes<ncclUniqueId>(group.broadcast(cluster::to_bytes(id), 0));
    check(ncclCommInitRank(&communicator_, group.size(), id.at(0), group.rank()),
          "ncclCommInitRank");
  }

  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  // After a failure the peers may be gone, and both destroying and aborting can then hang. The
  // process is about to end, which frees the communicator.
  ~NcclCommunicator() override {
    if (std::uncaught_exceptions() == 0) ncclCommDestroy(communicator_);
  }

  void allreduce(void* values, std::size_t count, plan::DataType type, void* stream) override {
    check(ncclAllReduce(values, values, count, nccl_type(type), ncclSum, communicator_,
                        static_cast<cudaStream_t>(stream)),
          "ncclAllReduce");
  }

  void start_probe(const cluster::CollectiveCall& call, const float* input, float* output,
                   void* any_stream) override {
    auto* stream = static_cast<cudaStream_t>(any_stream);
    const std::size_t part = call.part();
    const auto send_and_receive = [&](std::size_t first, int to, int from) {
      check(ncclSend(input + first, part, ncclFloat32, to, communicator_, stream), "ncclSend");
      check(ncclRecv(output + first, part, ncclFloat32, from, communicator_, stream), "ncclRecv");
    };
    switch (call.kind) {
      case cluster::CollectiveKind::allreduce:
        return allreduce(output, part, plan::DataType::f32, stream);
      case cluster::CollectiveKind::allgather:
        return check(ncclAllGather(input, output, part, ncclFloat32, communicator_, stream),
                     "ncclAllGather");
      case cluster::CollectiveKind::reduce_scatter:
        return check(
            ncclReduceScatter(input, output, part, ncclFloat32, ncclSum, communicator_, stream),
            "ncclReduceScatter");
      case cluster::CollectiveKind::broadcast:
        return check(ncclBroadcast(input, output, part, ncclFloat32, 0, communicator_, stream),
                     "ncclBroadcast");
      case cluster::CollectiveKind::alltoall:
        check(ncclGroupStart(), "ncclGroupStart");
        for (int peer = 0; peer < call.ranks; ++peer) send_and_receive(peer * part, peer, peer);
        return check(ncclGroupEnd(), "ncclGroupEnd");
      case cluster::CollectiveKind::sendrecv:
        check(ncclGroupStart(), "ncclGroupStart");
        send_and_receive(0, call.next_rank(), call.previous_rank());
        return check(ncclGroupEnd(), "ncclGroupEnd");
    }
  }

  bool poll() override {
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(communicator_, &state), "ncclCommGetAsyncError");
    if (state != ncclInProgress) check(state, "NCCL communication");
    return true;
  }

  [[nodiscard]] std::set<std::string> transports() const override {
    return nccl_log().routes().transports;
  }

  [[nodiscard]] std::optional<bool> gpu_direct_rdma() const override {
    return nccl_log().routes().gpu_direct_rdma;
  }

  [[nodiscard]] bool nvlink_sharp() const override { return nccl_log().routes().nvlink_sharp; }

 private:
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<Communicator> connect_nccl(cluster::Group& group) {
  set_defaults();
  return std::make_unique<NcclCommunicator>(group);
}

}  // namespace scalebench::device
