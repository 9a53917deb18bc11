#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cluster/host.hpp"
#include "cluster/placement.hpp"
#include "device/device.hpp"
#include "device/sensors.hpp"
#include "results/records.hpp"

// What can be wrong with how a job was started, and with its surroundings. These are pure
// functions.
namespace scalebench::measure {

using Settings = std::map<std::string, std::string>;

// One rank's view of its node.
struct Surroundings {
  std::string host;
  std::string uuid;
  int nodes = 1;
  int ranks_on_node = 1;
  int ranks_on_gpu = 1;
  std::size_t cpus = 0;
  cluster::HostLimits limits;
  bool rdma = false;  // it has a port for InfiniBand or the like
  device::Condition condition;
  bool peer_hidden = false;  // another rank's GPU on this node cannot be seen at all
};

// Such as a card that only drives a display. If all are too old they stay, and opening one says so.
std::vector<results::Warning> leave_out_old_gpus(std::vector<device::DeviceInfo>& gpus,
                                                 const std::string& host);

std::vector<results::Warning> surroundings_warnings(const Surroundings& here);

// A warning if others compute on the GPU.
std::optional<results::Warning> busy_warning(const std::string& host, const std::string& uuid,
                                             std::optional<int> other_processes);
std::optional<int> other_processes(const device::Condition& condition, int ranks_on_gpu);

// A warning if the GPUs in use are of different models. With no --select-gpus, it also looks at the
// unused GPUs that a rank could have got.
std::optional<results::Warning> mixed_warning(const std::vector<cluster::RankView>& views,
                                              const std::vector<results::RankRecord>& ranks,
                                              bool selected);

// Such as "seed is 1 in the file but 2 now", for each key whose values differ.
std::vector<std::string> differences(const Settings& first, const std::string& first_place,
                                     const Settings& second, const std::string& second_place);

// The differences between rank 0 and the first rank that has any; empty if all agree.
std::string first_disagreement(const std::vector<Settings>& settings,
                               const std::vector<cluster::RankView>& views);

// The warnings without repeats, and only a few of each kind. The last one of a kind says how many
// were left out.
std::vector<results::Warning> abridged(const std::vector<results::Warning>& warnings);

// A library's error, followed by its fix if that is known.
std::string with_fix(const std::string& error);
std::string_view fix_for(const std::string& error);  // the fix alone; empty if none is known

}  // namespace scalebench::measure
