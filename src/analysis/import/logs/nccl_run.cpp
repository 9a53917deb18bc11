#include "analysis/import/logs/nccl_run.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <utility>

#include "analysis/import/logs/lines.hpp"
#include "cluster/collective_kind.hpp"
#include "results/naming.hpp"
#include "text/text.hpp"

namespace scalebench::analysis {
namespace {

using cluster::CollectiveKind;
using results::counted;
using results::ProbeCase;
using text::contains;

constexpr std::size_t kMostTransports = 8;
constexpr double kRounding = 0.01;  // of a bandwidth as it is printed, with room to spare
constexpr double kSlack = 0.003;    // of the ratio of the bandwidths, where the ranks are stated

constexpr std::string_view kOtherCollective =
    "is of a collective other than allreduce, allgather, reduce-scatter, alltoall, broadcast and "
    "sendrecv, and is skipped";

// What the list of devices shows.
struct Layout {
  int ranks = 0;  // 0 if there is no list
  std::optional<int> nodes;
  std::size_t groups = 1;
  std::vector<std::string> gpus;  // one for each copy of the program
};

// Built without MPI, each process is a copy with its own rank 0. With split groups, the figures are
// those of the first rank's group.
Layout layout_of(const std::vector<NcclDevice>& devices) {
  if (devices.empty()) return {.gpus = {""}};
  const NcclDevice& first = *std::ranges::min_element(devices, {}, &NcclDevice::rank);
  Layout layout;
  std::set<int> ranks;
  std::set<int> groups;
  std::set<std::string_view> hosts;
  for (const NcclDevice& device : devices) {
    groups.insert(device.group);
    if (device.rank == first.rank) layout.gpus.push_back(device.gpu);
    if (device.group != first.group) continue;
    ranks.insert(device.rank);
    hosts.insert(device.host);
  }
  layout.groups = groups.size();
  layout.ranks = groups.size() > 1 ? static_cast<int>(ranks.size()) : *ranks.rbegin() + 1;
  // A shortened list may leave out whole hosts.
  if (std::cmp_equal(ranks.size(), layout.ranks) || (hosts.size() == 1 && first.rank == 0)) {
    layout.nodes = static_cast<int>(std::max<std::size_t>(1, hosts.size() / layout.gpus.size()));
  }
  return layout;
}

// Bus bandwidth over algorithm bandwidth, as far as the printed digits tell it. It follows from the
// collective and the number of ranks.
class BandwidthRatio {
 public:
  explicit BandwidthRatio(const std::vector<NcclRow>& rows) {
    const NcclRow& row = *std::ranges::max_element(rows, {}, &NcclRow::algorithm_gb_per_sec);
    const double algorithm = row.algorithm_gb_per_sec;
    low_ = (row.bus_gb_per_sec - kRounding) / (algorithm + kRounding);
    high_ = (row.bus_gb_per_sec + kRounding) / std::max(algorithm - kRounding, 1e-9);
  }

  [[nodiscard]] bool fits(CollectiveKind kind, int ranks) const {
    const double ratio = bus_share(kind, ranks);
    return ratio >= low_ - kSlack && ratio <= high_ + kSlack;
  }

  // As (n - 1) / n is, for two ranks or more.
  [[nodiscard]] bool is_a_share() const { return high_ >= 0.5 && high_ < 1; }

  // If the printed digits allow only one count.
  [[nodiscard]] std::optional<int> ranks(CollectiveKind kind) const {
    const double limit = kind == CollectiveKind::allreduce ? 2 : 1;
    if (!shows_ranks(kind) || high_ >= limit) return std::nullopt;
    const double most = std::floor(limit / (limit - high_));
    if (most != std::ceil(limit / (limit - low_)) || most > results::kMaxGpus) return std::nullopt;
    return static_cast<int>(most);
  }

  static bool shows_ranks(CollectiveKind kind) { return bus_share(kind, 1) == 0; }

 private:
  double low_;
  double high_;
};

// Nothing for a collective that has no probe, such as reduce or alltoallv.
std::optional<CollectiveKind> kind_of_program(std::string_view program) {
  const std::string name = text::squeezed(program);
  if (contains(name, "alltoallv")) return std::nullopt;
  for (const CollectiveKind kind : cluster::kCollectiveKinds) {
    if (contains(name, text::squeezed(name_of(kind)))) return kind;
  }
  return std::nullopt;
}

// Older logs do not name their program. Only alltoall and sendrecv leave their in-place result
// unchecked. Nothing, and a notice, if the rows are of another collective or do not tell which.
std::optional<CollectiveKind> kind_of(const NcclRun& run, Imported& imported) {
  const auto any_row = [&](auto holds) { return std::ranges::any_of(run.rows, holds); };
  const bool reduces = !run.rows.front().reduction.empty();
  const bool out_of_place =
      any_row([](auto& row) { return row.checked && row.in_place_unchecked; });
  const BandwidthRatio ratio(run.rows);
  std::optional<CollectiveKind> kind;
  if (!run.program.empty()) {
    kind = kind_of_program(run.program);
  } else if (any_row(&NcclRow::has_root)) {
    if (!reduces && ratio.fits(CollectiveKind::broadcast, 2)) kind = CollectiveKind::broadcast;
  } else if (reduces) {
    kind = ratio.is_a_share() ? CollectiveKind::reduce_scatter : CollectiveKind::allreduce;
    if (out_of_place) kind = CollectiveKind::sendrecv;
  } else if (any_row(&NcclRow::checked)) {
    kind = out_of_place ? CollectiveKind::alltoall : CollectiveKind::allgather;
  } else {
    imported.notify(
        "has no checks, so an allgather and an alltoall look the same, and it is skipped; paste "
        "the "
        "command line above the log to settle it");
    return std::nullopt;
  }
  if (!kind) imported.notify(std::string(kOtherCollective));
  return kind;
}

// The sums or copies of floats, or else of the first type.
std::vector<NcclRow> sums_among(const std::vector<NcclRow>& rows) {
  std::vector<NcclRow> sums;
  std::ranges::copy_if(rows, std::back_inserter(sums), [](const NcclRow& row) {
    return row.reduction == "sum" || row.reduction.empty();
  });
  if (sums.empty()) return sums;
  const bool floats = std::ranges::count(sums, "float", &NcclRow::type) > 0;
  const std::string type = floats ? "float" : sums.front().type;
  std::erase_if(sums, [&](const NcclRow& row) { return row.type != type; });
  return sums;
}

// The count that the bandwidths agree with. Nothing, and a notice, if there is none.
std::optional<int> ranks_of(const NcclRun& run, CollectiveKind kind, const Layout& layout,
                            const BandwidthRatio& ratio, const ImportOptions& options,
                            Imported& imported) {
  const auto fits = [&](int ranks) { return ratio.fits(kind, ranks); };
  if (layout.ranks > 0 && fits(layout.ranks) && !run.devices_shortened) return layout.ranks;
  const auto shown = ratio.ranks(kind);
  if (shown > 1 && shown >= layout.ranks && (layout.ranks == 0 || run.devices_shortened))
    return shown;
  // A shortened list may lack its last rank, and only the bandwidths could show that.
  const int listed = BandwidthRatio::shows_ranks(kind) ? layout.ranks : 0;
  for (const auto stated : {run.launched_ranks, options.gpus, std::optional(listed)}) {
    if (stated > 0 && stated >= layout.ranks && fits(*stated)) return stated;
  }
  if (layout.ranks == 0 && fits(1) && !fits(2)) return 1;
  if (!BandwidthRatio::shows_ranks(kind) && !fits(2)) {
    imported.notify(
        fmt::format("does not have the bus bandwidth of a {}, and is skipped", name_of(kind)));
  } else if (listed == 0) {
    imported.notify(
        "does not list all its devices, and its bandwidths do not show the number of ranks; give a "
        "number that "
        "fits them with import --gpus");
  } else {
    imported.notify(fmt::format(
        "lists {}, but its bus bandwidth is that of {}, so it is skipped; if the list is "
        "shortened, "
        "give the number with import --gpus",
        counted(layout.ranks, "rank"), shown ? std::to_string(*shown) : "another number"));
  }
  return std::nullopt;
}

const char* what_is_read(CollectiveKind kind) {
  return kind == CollectiveKind::allreduce || kind == CollectiveKind::reduce_scatter ? "sums"
                                                                                     : "copies";
}

ProbeCase case_of(const NcclRow& row, bool wrong_values) {
  ProbeCase entry{.variant = "all", .size = row.bytes, .unit = "GB/s"};
  if (wrong_values) {
    entry.status = results::Status::invalid;
    entry.reason = "nccl-tests found wrong values";
  } else {
    entry.rate.value = row.bus_gb_per_sec;
    entry.algorithm_gb_per_sec = row.algorithm_gb_per_sec;
    entry.milliseconds = row.milliseconds;
  }
  return entry;
}

void add_probes(const NcclRun& run, CollectiveKind kind, const Layout& layout,
                const std::vector<NcclRow>& rows, Imported& imported) {
  std::vector<std::string> notes;
  if (rows.front().type != "float")
    notes.push_back(fmt::format("{} of {}", what_is_read(kind), rows.front().type));
  if (layout.groups > 1) notes.push_back(fmt::format("one of {} groups at once", layout.groups));
  const bool wrong_values = run.wrong_values || std::ranges::any_of(rows, &NcclRow::wrong);

  std::vector<std::vector<ProbeCase>> copies(layout.gpus.size());
  std::map<double, std::size_t> seen;  // by size
  for (const NcclRow& row : rows) {
    ProbeCase& entry =
        copies[seen[row.bytes]++ % copies.size()].emplace_back(case_of(row, wrong_values));
    entry.gpus = layout.ranks;
    entry.nodes = layout.nodes;
    entry.note = fmt::format("{}", fmt::join(notes, "; "));
    run.transports.describe(entry);
  }
  for (std::size_t copy = 0; copy < copies.size() && !copies[copy].empty(); ++copy) {
    imported.add({.name = std::string(name_of(kind)),
                  .gpu = layout.gpus[copy],
                  .source = results::Source::imported,
                  .cases = std::move(copies[copy])});
  }
}

}  // namespace

bool NcclRow::has_figures() const {
  return milliseconds > 0 && algorithm_gb_per_sec >= 0 && bus_gb_per_sec >= 0 &&
         std::isfinite(bytes + milliseconds + algorithm_gb_per_sec + bus_gb_per_sec);
}

void NcclTransports::add_network(std::string_view name) {
  if (!name.empty() && names_.size() < kMostTransports) names_.insert("NET/" + name_in_log(name));
}

void NcclTransports::read(std::string_view line) {
  add_network(after(line, "Using network "));
  const std::string_view route = after(line, " via ");
  if (route.starts_with("P2P") || route.starts_with("SHM")) names_.emplace(route.substr(0, 3));
  if (route.starts_with("NET/")) {
    add_network(before(route.substr(4), "/"));
    routes_use_rdma_ = routes_use_rdma_.value_or(true) && contains(route, "/GDRDMA");
  }
  rdma_enabled_ = rdma_enabled_ || contains(line, "GPU Direct RDMA Enabled");
  // A healthy node also disables it between each GPU and the adapters that are far from that GPU.
  rdma_disabled_ = rdma_disabled_ ||
                   (contains(line, "GPU Direct RDMA Disabled") && !contains(line, "(distance"));
}

void NcclTransports::describe(ProbeCase& entry) const {
  entry.transports = fmt::format("{}", fmt::join(names_, ","));
  if (rdma_enabled_ || rdma_disabled_) entry.gpu_direct_rdma = !rdma_disabled_;
  if (routes_use_rdma_) entry.gpu_direct_rdma = routes_use_rdma_;
}

void conclude(const NcclRun& run, const ImportOptions& options, Imported& imported) {
  if (run.broken_rows > 0) {
    imported.notify(fmt::format("has {} whose figures cannot be read, left out",
                                counted(run.broken_rows, "row")));
  }
  if (run.rows.empty() && run.columns_trimmed) {
    return imported.notify(
        "lacks columns that nccl-tests prints, such as the type and the checks; give the table as "
        "it was printed");
  }
  if (run.endings == 0) return imported.lose("is cut short: its last lines are missing");
  if (run.rows.empty()) return imported.notify("has no rows of figures");
  const std::optional<CollectiveKind> kind = kind_of(run, imported);
  if (!kind) return;
  const std::vector<NcclRow> rows = sums_among(run.rows);
  if (rows.empty()) return imported.notify("has no sums, only other reductions, and is skipped");

  Layout layout = layout_of(run.devices);
  // A note may quote the last lines, so only rows that repeat show another run.
  std::set<double> sizes;
  for (const NcclRow& row : rows) sizes.insert(row.bytes);
  if (run.endings > layout.gpus.size() && rows.size() > sizes.size() * layout.gpus.size()) {
    return imported.notify(
        "mixes the rows of several runs, and is skipped; give each run its own log, or tag the "
        "lines, as mpirun --tag-output does");
  }
  if (layout.gpus.size() > 1) {
    imported.notify(fmt::format(
        "repeats its rank numbers, so it holds {} unrelated runs, and no figure for the network "
        "between them; build nccl-tests with MPI=1. Its rows go to the runs in the order printed",
        layout.gpus.size()));
  }
  const auto ranks = ranks_of(run, *kind, layout, BandwidthRatio(rows), options, imported);
  if (!ranks) return;
  if (ranks == 1) return imported.notify("is of one rank, which sends nothing, and is skipped");
  if (ranks != layout.ranks) layout.nodes.reset();
  layout.ranks = *ranks;

  if (rows.size() < run.rows.size() || rows.front().type != "float") {
    imported.notify(
        fmt::format("has other types or reductions than float {1}; its {0} {1} are read",
                    rows.front().type, what_is_read(*kind)));
  }
  if (kind == CollectiveKind::allreduce && ranks == 2 && run.program.empty() &&
      rows.front().in_place_unchecked) {
    imported.notify(
        "is read as an allreduce, but with 2 ranks and no checks a sendrecv looks the same; paste "
        "the command line above the log to settle it");
  }
  add_probes(run, *kind, layout, rows, imported);
}

}  // namespace scalebench::analysis
