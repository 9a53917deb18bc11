#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "check/checks.hpp"
#include "device/sensors.hpp"
#include "results/node_pairs.hpp"
#include "results/records.hpp"
#include "rules/load.hpp"

// What the workers are asked, and what they find. Judging it comes later, when the evidence of all
// GPUs is in one place.
namespace scalebench::check {

using Gpu = device::ListedGpu;
using rules::Load;
using rules::Sensed;

// A node's GPUs.
struct Survey {
  std::vector<Gpu> gpus;          // those to check
  std::vector<std::string> lost;  // a clause about each
  int installed = 0;              // with those that are lost, or hidden from this process
  bool infiniband = false;
  bool rehearsal = false;  // the CPU stands in for a GPU
  std::string error;       // why there are no GPUs to check
  bool broken = false;     // that error is a fault of the node
};

struct Measurements {
  std::map<Check, results::ProbeCase> rates;
  std::map<Check, Outcome> outcomes;  // of checks that need no comparison, or that broke off
};

// What has carried a node's collectives.
struct Paths {
  bool sockets = false;
  bool host_memory = false;  // between the GPUs of a node
  bool no_gpu_direct_rdma = false;
  bool no_peer_access = false;
};

struct GpuEvidence : Measurements {
  Gpu gpu;
  double memory_bytes = results::kNoFigure;
  int compute_capability = 0;
  int multiprocessors = 0;
  Check current = Check::start;  // to be blamed if the worker ends now
  std::string stopped;           // why the remaining checks did not run
  std::optional<Sensed> before, after;
  Load load;
  std::optional<Load> burn;
  Paths paths;
  device::Board board;
};

// An allreduce with another node. One that failed has the rate 0.
struct Meeting {
  results::NodePair pair;  // by place among the nodes
  results::ProbeCase measured;
  Paths paths;
};

struct NodeEvidence : Measurements {
  std::string host;
  Survey survey;
  std::vector<GpuEvidence> gpus;
  Paths paths;
  std::vector<Meeting> meetings;
};

enum class Stage : std::uint8_t { survey, alone, node, pair };

struct Task {
  Stage stage = Stage::survey;
  Level level = Level::quick;
  double burn_seconds = 0;
  std::string model{};        // to train; empty for the machine's own choice
  double seconds_so_far = 0;  // of the whole check
  Gpu gpu{};
  // These three are for the stages that communicate.
  std::vector<Gpu> neighbours{};  // on this node, with itself
  int rank = 0;
  int ranks = 1;
};

// As bytes, between processes of one build. Record is Survey, GpuEvidence, NodeEvidence or Task.
template <typename Record>
std::string pack(const Record& record);
template <typename Record>
Record unpack(std::string_view bytes);

}  // namespace scalebench::check
