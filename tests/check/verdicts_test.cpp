// Verdicts that were wrong on machines that people own, and the limits beside them.

#include <gmock/gmock.h>

#include "analysis/diagnosis/diagnosis.hpp"
#include "check/described_check.hpp"
#include "check/output.hpp"
#include "check/worker/rig.hpp"
#include "model/catalogue.hpp"
#include "results/file.hpp"
#include "rules/network.hpp"
#include "rules/rates.hpp"

namespace scalebench::test {
namespace {

using check::Check;
using check::Status;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using Lines = NodeDescription::Lines;

NodeDescription changed(const std::string& name,
                        const std::map<std::string, NodeDescription::Value>& changes) {
  NodeDescription node = name.empty() ? NodeDescription() : node_named(name);
  if (changes.contains("gpus")) node.set("gpus", changes.at("gpus"));
  for (const auto& [key, value] : changes) node.set(key, value);
  return node;
}

auto is(Status status, const std::string& words) {
  return AllOf(testing::Field(&check::Outcome::status, status),
               testing::Field(&check::Outcome::message, HasSubstr(words)));
}

TEST(Verdicts, ANarrowSlotIsAFindingAndItsCopiesAreJudgedByItsLanes) {
  ScriptedCheck desktop = check_of({node_named("healthy/four-1080ti")});
  desktop.run();
  EXPECT_THAT(desktop.outcome("GPU-0-1", Check::pcie_width),
              is(Status::pass, "wired with 8 lanes"));
  EXPECT_THAT(desktop.outcome("GPU-0-1", Check::host_to_gpu), is(Status::pass, "PCIe 3 x8"));
  ScriptedCheck cloud = check_of({node_named("healthy/eight-lanes")});
  cloud.run();
  EXPECT_THAT(cloud.outcome("GPU-0-0", Check::pcie_width), is(Status::skip, "the board's design"));
  EXPECT_THAT(check_of({node_named("faulty/badly-seated")}).run(),
              ElementsAre("GPU-0-2 pcie-width"));
}

TEST(Verdicts, ABaselineFindsLanesThatAVirtualMachineHasLost) {
  ScriptedCheck before = check_of({node_named("healthy/cloud-a10g")});
  before.run();
  ScriptedCheck after =
      check_of({changed("healthy/cloud-a10g", {{"pcie_width", 4.}, {"h2d", 6.5}, {"d2h", 6.5}})});
  EXPECT_THAT(after.run(), IsEmpty());
  after.baseline = check::as_results(before.evidence, before.rows);
  EXPECT_THAT(after.run(), ElementsAre("GPU-0-0 gpu-to-host", "GPU-0-0 host-to-gpu"));
}

TEST(Verdicts, APairIsJudgedByTheLinksBetweenItsTwoGpus) {
  ScriptedCheck script = check_of({node_named("healthy/four-gpu-board")});
  script.run();
  EXPECT_THAT(script.outcome("GPU-0-0", Check::peer_copy), is(Status::pass, "of 6 NVLinks"));
  EXPECT_THAT(script.outcome("node0", Check::allreduce), is(Status::pass, "of 18 NVLinks"));
  EXPECT_THAT(check_of({changed("healthy/four-gpu-board", {{"nvswitch", 1.}})}).run(),
              Contains("GPU-0-0 peer-copy"));
  ScriptedCheck two = check_of({changed("healthy/four-gpu-board", {{"allreduce", 115.}})});
  EXPECT_THAT(two.run(), ElementsAre("node0 allreduce"));
  two.select_gpus = {"GPU-0-0", "GPU-0-1"};
  EXPECT_THAT(two.run(), IsEmpty());
}

TEST(Verdicts, AReferenceIsOnlyForTheSameCard) {
  for (const auto& [memory, peak] : std::vector<std::pair<double, NodeDescription::Value>>{
           {64, 1632.}, {64, "none"}, {80, 1632.}}) {
    const NodeDescription node =
        changed("healthy/h100-hbm2e",
                {{"memory_gb", memory}, {"bandwidth", 1470.}, {"bandwidth_peak", peak}});
    EXPECT_THAT(check_of({node}).run(), IsEmpty());
  }
  EXPECT_THAT(check_of({changed("", {{"bandwidth", 2400.}, {"bandwidth_peak", 3352.}})}).run(),
              ElementsAre("GPU-0-0 bandwidth"));
}

TEST(Verdicts, TheLinksOfAGpuInMigModeAreNotJudged) {
  ScriptedCheck script = check_of({node_named("healthy/some-mig")});
  script.run();
  EXPECT_THAT(script.outcome("GPU-0-7", Check::nvlinks), is(Status::skip, "MIG"));
  EXPECT_EQ(script.outcome("GPU-0-6", Check::nvlinks).status, Status::pass);
}

TEST(Verdicts, UnlistedCardsWithNoLinkUpFailOnlyIfTheyAreModules) {
  for (const auto& [name, failures] : {std::pair{"NVIDIA H20", 8},
                                       {"NVIDIA A800-SXM4-80GB", 8},
                                       {"NVIDIA H200 NVL", 0},
                                       {"NVIDIA H800 PCIe", 0}}) {
    ScriptedCheck script =
        check_of({changed("faulty/nvlinks-down", {{"name", name}})}, check::Level::quick);
    EXPECT_THAT(script.run(), testing::SizeIs(failures)) << name;
  }
}

TEST(Verdicts, ARingIsExpectedOnlyIfNcclDidNotUseSharp) {
  ScriptedCheck script = check_of({node_named("healthy/no-nvls")});
  script.run();
  EXPECT_THAT(script.outcome("node0", Check::allreduce), is(Status::pass, "NVLink SHARP"));
  for (const char* key : {"nvls", "allreduce"}) {
    EXPECT_THAT(check_of({changed("healthy/no-nvls", {{key, 300.}})}).run(),
                ElementsAre("node0 allreduce"));
  }
}

TEST(Verdicts, SocketsFailOnlyBesideAnInfinibandPortThatIsUp) {
  NodeDescription node = changed("healthy/server-eight-l40s", {{"gpus", 2.}});
  ScriptedCheck script = check_of({node, node});
  EXPECT_THAT(script.run(), IsEmpty());
  EXPECT_EQ(script.outcome("node0", Check::network).status, Status::pass);
  node.set("ports", Lines{"RoCE 25", "InfiniBand 200"});
  script = check_of({node, node});
  EXPECT_THAT(script.run(), ElementsAre("node0 network", "node1 network"));
  EXPECT_THAT(script.outcome("node0", Check::network).message, HasSubstr("TCP sockets"));
}

TEST(Verdicts, AwsNetworkHasGpuDirectRdma) {
  const NodeDescription node =
      changed("healthy/board-eight-h200", {{"gpus", 2.}, {"network", 90.}});
  ScriptedCheck script = check_of({node, node});
  EXPECT_THAT(script.run(), IsEmpty());
  EXPECT_THAT(script.outcome("node0", Check::network),
              AllOf(is(Status::pass, "90%"), Not(is(Status::pass, "RDMA"))));
}

TEST(Verdicts, ThreeSlowNodesOfFourDoNotPass) {
  const auto node = [](double rate, const Lines& ports) {
    return changed("", {{"network", rate}, {"ports", ports}});
  };
  const NodeDescription healthy = node(45, {"InfiniBand 400"});
  const auto beside = [&](const NodeDescription& slow) {
    return check_of({slow, healthy, slow, slow});
  };
  EXPECT_THAT(beside(healthy).run(), IsEmpty());
  ScriptedCheck script = beside(node(4.5, {"InfiniBand 40"}));
  EXPECT_THAT(script.run(), ElementsAre("node0 network", "node2 network", "node3 network"));
  EXPECT_EQ(script.outcome("node1", Check::network).status, Status::skip);
  EXPECT_EQ(analysis::alarms_of(check::as_results(script.evidence, script.rows)).size(), 3);

  script = beside(node(4.5, {"InfiniBand 400"}));
  EXPECT_EQ(script.run().size(), 4) << "nothing tells the nodes apart";
  EXPECT_THAT(script.outcome("node1", Check::network).message, HasSubstr("may be another node's"));

  script = check_of(std::vector(4, node(4.5, {})));
  EXPECT_THAT(script.run(), IsEmpty());
  EXPECT_THAT(script.outcome("node0", Check::network), is(Status::skip, "Give --baseline"));
}

TEST(Verdicts, ANetworkIsNotBlamedForTheLinksWithinItsNodes) {
  const NodeDescription node =
      changed("healthy/desktop-four-4090", {{"network", 3.}, {"ports", Lines{"InfiniBand 200"}}});
  EXPECT_THAT(check_of({node, node}).run(), IsEmpty());
}

TEST(Verdicts, WithoutPersistenceModeAResetCountProvesNothing) {
  ScriptedCheck script =
      check_of({changed("", {{"gpus", 2.}, {"persistence", 0.}, {"gpu1.ecc_aggregate", 2.}})});
  EXPECT_THAT(script.run(), IsEmpty());
  EXPECT_EQ(script.outcome("GPU-0-0", Check::ecc).status, Status::pass) << "it never had an error";
  EXPECT_THAT(script.outcome("GPU-0-1", Check::ecc), is(Status::skip, "Persistence mode is off"));
}

TEST(Verdicts, TheDriversStartIsNotAHang) {
  ScriptedCheck script =
      check_of({changed("", {{"gpus", 2.}, {"driver_start_seconds", 1.25}})}, check::Level::quick);
  script.timeout_seconds = 2;
  EXPECT_THAT(script.run(), IsEmpty());
}

TEST(Verdicts, PcieReplaysAreAllowedByTheMinuteAndTheGeneration) {
  const auto status = [](int generation, double minutes, double replays) {
    return rules::judge_pcie_replays(
               {.health = {.pcie_replays = 500}},
               {.health = {.pcie_replays = 500 + replays}, .seconds = 60 * minutes},
               {.pcie_generation = generation, .pcie_width = 16})
        .status;
  };
  for (const auto& [generation, allowed] : {std::pair{3, 8}, {4, 16}, {5, 31}}) {
    for (const double minutes : {0.1, 1.0, 600.0}) {
      EXPECT_EQ(status(generation, minutes, allowed * std::max(minutes, 1.0)), Status::pass);
      EXPECT_EQ(status(generation, minutes, allowed * std::max(minutes, 1.0) + 1), Status::fail);
    }
  }
}

TEST(Verdicts, TheStepLeavesAnElevenGigabyteCardRoomForItsLibraries) {
  const model::Graph graph = model::make_model("resnet50");
  const auto batch_on = [&](const NodeDescription& node) {
    VirtualMachine machine(node, "", true);
    return check::batch_that_fits(*machine.open({.uuid = "GPU-0-0"}, {}), graph, 256);
  };
  EXPECT_EQ(batch_on({}), 256);
  const int batch_size = batch_on(node_named("healthy/four-1080ti"));
  const auto bytes = [&](int size) {
    return plan::make_plan(graph, {.precision = plan::Precision::fp32, .batch_size = size}, {}, {})
        .arena_bytes;
  };
  EXPECT_LT(bytes(batch_size), std::size_t{9} << 30);
  EXPECT_GT(bytes(2 * batch_size), std::size_t{9} << 30);
}

TEST(Verdicts, GeForceCardsAreNeverToldToTurnOffTheIommu) {
  ScriptedCheck script = check_of({changed("healthy/desktop-four-4090", {{"allreduce", 0.1}})});
  EXPECT_THAT(script.run(), ElementsAre("node0 allreduce"));
  for (const check::Row& row : script.rows)
    EXPECT_THAT(row.outcome.message, Not(HasSubstr("IOMMU")));
}

TEST(Verdicts, SocketsWithinANodeAreNamed) {
  ScriptedCheck script =
      check_of({changed("", {{"gpus", 4.}, {"allreduce", 1.9}, {"transport", "NET/Socket/0"}})});
  EXPECT_THAT(script.run(), ElementsAre("node0 allreduce"));
  EXPECT_THAT(script.outcome("node0", Check::allreduce).message, HasSubstr("TCP sockets"));
}

TEST(Verdicts, FaultyNodesFailWhereTheyShould) {
  const auto failures = [](const char* name) {
    return check_of({node_named(std::string("faulty/") + name)}).run();
  };
  EXPECT_THAT(failures("fatal-xid"), ElementsAre("GPU-0-1 xid"));
  EXPECT_THAT(failures("nvlinks-down"),
              AllOf(testing::SizeIs(8), testing::Each(testing::EndsWith(" nvlinks"))));
  EXPECT_THAT(failures("false-power-cap"),
              ElementsAre("GPU-0-0 arithmetic", "GPU-0-0 gemm", "GPU-0-0 throttling"));
  EXPECT_THAT(failures("sram-threshold"), ElementsAre("GPU-0-0 ecc"));
}

TEST(Verdicts, CudaThatCannotStartFailsUnlessItIsTheUsersMistake) {
  for (const char* visible : {"0,1", "none"}) {
    ScriptedCheck script =
        check_of({changed("faulty/cuda-cannot-start", {{"visible_devices", visible}})});
    EXPECT_THAT(script.run(), ElementsAre("GPU-0-0 start", "GPU-0-1 start"));
    EXPECT_THAT(script.outcome("GPU-0-0", Check::start).message,
                AllOf(HasSubstr("fabric manager"), Not(HasSubstr("Reset"))));
  }
  for (const double error : {35., 100., 101.}) {
    EXPECT_THAT(check_of({changed("faulty/cuda-cannot-start", {{"cuda_error", error}})}).run(),
                IsEmpty());
  }
}

TEST(Verdicts, ARealH100StillPasses) {
  const results::Results probed =
      results::load(SCALEBENCH_SOURCE_DIR "/tests/fixtures/h100-probe.h5");
  EXPECT_THAT(analysis::alarms_of(probed), IsEmpty());
  results::Results slower = probed;
  for (results::Probe& probe : slower.probes) {
    for (results::ProbeCase& one : probe.cases) {
      if (probe.name == "memory") one.rate = {0.82 * one.rate.value, 0, 0.82 * one.rate.high};
    }
  }
  EXPECT_EQ(analysis::alarms_of(slower).size(), 1) << "a card at 82% fails `check` too";
}

}  // namespace
}  // namespace scalebench::test
