#pragma once

#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "analysis/import/rows.hpp"

// One run of nccl-tests, from its text or its JSON.
namespace scalebench::analysis {

struct NcclDevice {
  int rank = 0;
  int group = 0;
  std::string host;
  std::string gpu;
};

// The out-of-place figures at one size.
struct NcclRow {
  double bytes = 0;
  std::string type;
  std::string reduction;  // empty if the collective has none
  bool has_root = false;
  double milliseconds = 0;
  double algorithm_gb_per_sec = 0;
  double bus_gb_per_sec = 0;
  bool wrong = false;
  bool checked = false;
  bool in_place_unchecked = false;

  [[nodiscard]] bool has_figures() const;
};

// What NCCL's own log says of the paths that it chose.
class NcclTransports {
 public:
  void read(std::string_view line);
  void describe(results::ProbeCase& entry) const;

 private:
  void add_network(std::string_view name);

  std::set<std::string> names_;
  std::optional<bool> routes_use_rdma_;
  bool rdma_enabled_ = false;
  bool rdma_disabled_ = false;
};

struct NcclRun {
  std::string program;  // such as all_reduce_perf, if it is known
  std::optional<int> launched_ranks;
  std::vector<NcclDevice> devices;
  bool devices_shortened = false;  // a person put "..." in the list
  bool columns_trimmed = false;    // or took columns out of the table
  std::vector<NcclRow> rows;
  std::size_t broken_rows = 0;
  std::size_t endings = 0;
  bool wrong_values = false;
  NcclTransports transports;
};

// Adds the run's probes, and notices for what is left out.
void conclude(const NcclRun& run, const ImportOptions& options, Imported& imported);

}  // namespace scalebench::analysis
