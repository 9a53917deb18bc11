// Every healthy node of tests/check/nodes, as it is and with each kind of fault.

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <random>

#include "analysis/diagnosis/diagnosis.hpp"
#include "check/described_check.hpp"
#include "check/output.hpp"
#include "job/hardware_warnings.hpp"
#include "job/telemetry.hpp"
#include "probe/probes.hpp"
#include "support/thread_group.hpp"
#include "text/text.hpp"

namespace scalebench::test {
namespace {

// One GPU of a node, to plant a fault in.
struct Victim {
  NodeDescription node;
  int gpu;
  std::mt19937& random;

  [[nodiscard]] double operator[](const char* key) const { return node.number(key, gpu); }
  [[nodiscard]] bool has(const char* key) const { return node.reported(key, gpu).has_value(); }
  [[nodiscard]] bool named(const char* part) const {
    return text::contains(node.text("name", gpu), part);
  }
  [[nodiscard]] int links() const { return node.links_up(gpu); }
  [[nodiscard]] bool is_on_board() const {
    return links() > 0 && !node.on("bridged") && node.gpus() > 1;
  }
  [[nodiscard]] bool has_pcie() const { return !named("GH200"); }

  template <typename Value>
  Value one_of(std::initializer_list<Value> values) {
    return values.begin()[random() % values.size()];
  }

  // These give true, so that a fault is one expression: where it can occur, and then the change.
  bool set(const char* key, NodeDescription::Value value) {
    node.set(fmt::format("gpu{}.{}", gpu, key), std::move(value));
    return true;
  }
  bool set_all(const char* key, NodeDescription::Value value) {
    node.set(key, std::move(value));
    return true;
  }
  bool scale(std::initializer_list<const char*> keys, double factor) {
    for (const char* key : keys) set(key, (*this)[key] * factor);
    return true;
  }
  bool slow_clock(double reasons) {
    return set("reasons", reasons) && set("clock", 600.0) && set("max_clock", 2000.0) &&
           scale({"fp32", "gemm"}, 0.4);
  }
  bool log(const std::string& xid) {
    const std::string bus = NodeDescription::pci_address(gpu).substr(0, 10);
    return set_all("kernel_log",
                   NodeDescription::Lines{fmt::format("NVRM: Xid (PCI:{}): {}", bus, xid)});
  }
};

// Who has the evidence, besides `check`.
enum class Seen : std::uint8_t { by_check_alone, by_probe, by_run_and_probe };

// Whom `check` must name.
enum class Blame : std::uint8_t { gpu, gpu_and_peers, node };

struct Fault {
  const char* name;
  const char* check;
  Seen seen;
  std::function<bool(Victim&)> plant;  // false where it cannot occur, or looks like a design
  Blame blame = Blame::gpu;
};

bool is_whole_board(const Victim& v) {
  return v.is_on_board() && (v["nvswitch"] != 0 || v.node.gpus() <= 4);
}

std::vector<Fault> faults() {
  using enum Seen;
  return {
      {"a fatal Xid", "xid", by_run_and_probe,
       [](Victim& v) {
         return v.log(v.one_of(
             {"48, pid=1, DBE", "119, Timeout", "149, NETIR_LINK_EVT Fatal XC0",
              "154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)"}));
       }},
      {"a recovery action, with a log that cannot be read", "xid", by_run_and_probe,
       [](Victim& v) {
         return v.set_all("kernel_log", "none") && v.set("recovery_action", v.one_of({1., 2., 4.}));
       }},
      {"an ECC error", "ecc", by_run_and_probe,
       [](Victim& v) {
         return v.has("ecc_volatile") && v.set("ecc_volatile", v.one_of({1., 70.}));
       }},
      {"the SRAM threshold", "ecc", by_run_and_probe,
       [](Victim& v) { return v.has("ecc_volatile") && v.set("sram_threshold_exceeded", 1.0); }},
      {"a bad row", "remapped-rows", by_run_and_probe,
       [](Victim& v) {
         return v.has("remap_pending") && v.set(v.one_of({"remap_pending", "remap_failed"}), 1.0);
       }},
      {"one NVLink down", "nvlinks", by_run_and_probe,
       [](Victim& v) { return v.links() > 1 && v.set("nvlinks_up", v.links() - 1.0); }},
      {"a GPU's NVLinks down", "nvlinks", by_run_and_probe,
       [](Victim& v) { return v.is_on_board() && v.set("nvlinks_up", 0.0); }},
      {"a board's NVLinks down", "nvlinks", by_run_and_probe,
       [](Victim& v) { return v.is_on_board() && v.set_all("nvlinks_up", 0.0); },
       Blame::gpu_and_peers},
      {"NVLink replays", "nvlink-errors", by_check_alone,
       [](Victim& v) { return v.links() > 0 && v.set("nvlink_replays", 3.0); }},
      {"PCIe replays", "pcie-replays", by_check_alone,
       [](Victim& v) { return v.set("pcie_replays", 200.0); }},
      {"lost lanes", "pcie-width", by_run_and_probe,
       [](Victim& v) {
         const bool slot_known = v.has("slot_width") && v["virtual_machine"] == 0;
         const bool wired_alike = v.is_on_board() && v["nvswitch"] != 0;
         return v.has_pcie() && (slot_known || wired_alike) &&
                v.scale({"pcie_width", "h2d", "d2h"}, v.one_of({0.5, 0.25}));
       }},
      {"PCIe generation 1", "pcie-generation", by_run_and_probe,
       [](Victim& v) {
         return v.has_pcie() &&
                v.scale({"h2d", "d2h"}, std::ldexp(1, 1 - static_cast<int>(v["pcie_gen"]))) &&
                v.set("max_pcie_gen", v["pcie_gen"]) && v.set("pcie_gen", 1.0);
       }},
      {"heat or a brake", "throttling", by_run_and_probe,
       [](Victim& v) { return v.slow_clock(v.one_of<double>({0x8, 0x20, 0x40, 0x80})); }},
      {"a cap far below the limit", "throttling", by_run_and_probe,
       [](Victim& v) { return v.slow_clock(4) && v.set("power", v["power_limit"] / 2); }},
      {"half the power limit", "throttling", by_run_and_probe,
       [](Victim& v) {
         return v.slow_clock(4) && v.set("default_power_limit", v["power_limit"]) &&
                v.scale({"power_limit"}, 0.5) && v.set("power", v["power_limit"]);
       }},
      {"a locked clock", "arithmetic", by_probe, [](Victim& v) { return v.slow_clock(0); }},
      {"slow memory", "bandwidth", by_probe, [](Victim& v) { return v.scale({"bandwidth"}, 0.7); }},
      {"slow copies from the host", "host-to-gpu", by_probe,
       [](Victim& v) { return v.has_pcie() && v.scale({"h2d"}, 0.5); }},
      {"slow copies to peers", "peer-copy", by_probe,
       [](Victim& v) { return v.node.gpus() > 1 && v.scale({"peer"}, v.links() > 0 ? 0.2 : 0.05); },
       Blame::gpu_and_peers},
      {"a slow allreduce", "allreduce", by_probe,
       [](Victim& v) {
         return v.node.gpus() > 1 && v.scale({"allreduce"}, is_whole_board(v) ? 0.2 : 0.005);
       },
       Blame::node},
      {"sockets within the node", "allreduce", by_probe,
       [](Victim& v) { return v.node.gpus() > 1 && v.set_all("transport", "NET/Socket/0"); },
       Blame::node},
      {"CUDA cannot start", "start", by_check_alone,
       [](Victim& v) { return v.set("cuda_error", v.one_of({3., 802., 999.})); }},
      {"a lost GPU", "gpus", by_check_alone, [](Victim& v) { return v.set("lost", 1.0); },
       Blame::node},
  };
}

// The GPUs that --strict names, with "" for a node. `run` has only the sensors, and `probe` has the
// rates too.
struct Strict {
  std::set<std::string> run, probe;
};

void add_failures(std::set<std::string>& named, const std::vector<results::Warning>& warnings) {
  for (const results::Warning& warning : warnings) {
    if (warning.hardware) named.insert(warning.uuid);
  }
}

Strict strict_on(const NodeDescription& node, const std::vector<std::string>& probes) {
  const NodeFolder folder(node);
  results::Results results;
  std::vector<check::Gpu> gpus;
  for (const auto& gpu : VirtualMachine(node, folder.path(), false).visible_gpus()) {
    if (node.on("mig", node.gpu_with(gpu.uuid))) continue;
    gpus.push_back({gpu.name, gpu.uuid});
    results.system.ranks.push_back({.gpu = gpu.name,
                                    .uuid = gpu.uuid,
                                    .memory_bytes = static_cast<double>(gpu.memory_bytes),
                                    .compute_capability = gpu.compute_capability});
  }
  const int ranks = static_cast<int>(gpus.size());
  std::vector<std::vector<results::Warning>> at_start(ranks);
  std::vector<std::vector<results::Warning>> in_steps(ranks);
  on_ranks(ranks, [&](cluster::Group& world) {
    VirtualMachine machine(node, folder.path(), false);
    const int rank = world.rank();
    const auto sensors = machine.sensors(gpus[rank]);
    const auto device = machine.open(gpus[rank], gpus);
    const results::RankRecord& own = results.system.ranks[rank];
    at_start[rank] = measure::health_warnings(own, measure::sense(*sensors), sensors->board());
    in_steps[rank] =
        measure::load_warnings(own, measure::load_of({{0, sensors->read()}}), sensors->board());
    measure::Job job{.world = world,
                     .device = *device,
                     .sensors = *sensors,
                     .system = results.system,
                     .enter = [](auto&, auto&) {},
                     .progress = [] {},
                     .say = [](auto&) {}};
    for (const std::string& name : probes) {
      results::Probe probe = run_probe(job, *machine.prober(), name, {ranks}, "");
      if (rank == 0) results.probes.push_back(std::move(probe));
    }
    if (rank == 0) results.warnings = job.warnings;
  });
  Strict strict;
  for (int rank = 0; rank < ranks; ++rank) {
    add_failures(strict.run, at_start[rank]);
    add_failures(strict.run, in_steps[rank]);
    add_failures(strict.probe, at_start[rank]);
  }
  add_failures(strict.probe, results.warnings);
  for (const results::Warning& alarm : analysis::alarm_records(results)) {
    strict.probe.insert(alarm.kind == "slow-node" ? "" : alarm.uuid);
  }
  return strict;
}

std::vector<std::string> probes_for(std::string_view check) {
  if (check == "allreduce") return {"allreduce"};
  if (check == "peer-copy" || check == "host-to-gpu") return {"transfer"};
  if (check == "bandwidth") return {"memory"};
  return {"gemm", "fma"};
}

class HealthyNode : public testing::TestWithParam<std::string> {
 protected:
  const NodeDescription node = node_named("healthy/" + GetParam());
};

TEST_P(HealthyNode, FailsNowhereAndIsToldToRepairNothing) {
  ScriptedCheck script = check_of({node});
  EXPECT_THAT(script.run(), testing::IsEmpty());
  for (const check::Row& row : script.rows) {
    for (const char* repair : {"Reseat", "Reset", "eplace", "Check ", "turn it off", "Reboot"}) {
      EXPECT_THAT(row.outcome.message, testing::Not(testing::HasSubstr(repair)));
    }
  }
  const Strict strict = strict_on(node, {"gemm", "fma", "memory", "allreduce", "transfer"});
  EXPECT_THAT(strict.run, testing::IsEmpty());
  EXPECT_THAT(strict.probe, testing::IsEmpty());

  script.baseline = check::as_results(script.evidence, script.rows);
  EXPECT_THAT(analysis::alarms_of(script.baseline), testing::IsEmpty());
  EXPECT_THAT(script.run(), testing::IsEmpty()) << "against itself";
}

TEST_P(HealthyNode, HasEachFaultNamedByEveryCommandThatSeesIt) {
  std::seed_seq seed(GetParam().begin(), GetParam().end());
  std::mt19937 random(seed);
  for (const Fault& fault : faults()) {
    Victim victim{node, static_cast<int>(random() % node.gpus()), random};
    if (victim["mig"] != 0) victim.gpu = 0;
    if (!fault.plant(victim)) continue;
    SCOPED_TRACE(fmt::format("{}, in GPU {}", fault.name, victim.gpu));
    const auto definition =
        std::ranges::find(check::all_checks(), fault.check, &check::Definition::name);
    ScriptedCheck script = check_of({victim.node}, definition->level);
    const std::string uuid = fault.blame == Blame::node ? "" : node.uuid(victim.gpu);
    EXPECT_THAT(script.run(),
                testing::Contains((uuid.empty() ? "node0" : uuid) + " " + fault.check));
    std::set<std::string> named;
    for (const check::Row& row : script.rows) {
      if (row.outcome.status == check::Status::fail) named.insert(row.uuid);
    }
    // A copy between two GPUs cannot say which of them is at fault.
    const bool has_one_peer = node.gpus() == 2 || victim["bridged"] != 0;
    if (fault.blame != Blame::gpu_and_peers ||
        (definition->check == check::Check::peer_copy && !has_one_peer)) {
      EXPECT_THAT(named, testing::ElementsAre(uuid));
    }
    if (fault.seen == Seen::by_check_alone) continue;
    const Strict strict = strict_on(victim.node, probes_for(fault.check));
    EXPECT_EQ(strict.probe, named);
    EXPECT_EQ(strict.run, fault.seen == Seen::by_probe ? std::set<std::string>{} : named);
  }
}

std::set<std::string> healthy_nodes() {
  std::set<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(kNodes / "healthy")) {
    names.insert(file.path().stem());
  }
  return names;
}

INSTANTIATE_TEST_SUITE_P(Corpus, HealthyNode, testing::ValuesIn(healthy_nodes()),
                         [](const auto& test) { return text::replaced(test.param, "-", "_"); });

}  // namespace
}  // namespace scalebench::test
