#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <tuple>
#include <utility>

#include "check/output.hpp"
#include "check/scripted_machine.hpp"

namespace scalebench::test {
namespace {

using check::Check;
using check::Level;
using check::Status;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

ScriptedCheck cluster_of(int nodes, int gpus, Level level = Level::quick) {
  return {.nodes = std::vector(nodes, CheckedNode{.gpus = std::vector<CheckedGpu>(gpus)}),
          .level = level};
}

TEST(Check, AHealthyClusterPassesEveryCheckThatRuns) {
  ScriptedCheck script = cluster_of(3, 2, Level::standard);
  EXPECT_THAT(script.run(), IsEmpty());
  for (const check::Row& row : script.rows) {
    const bool trains = row.check == Check::training_step || row.check == Check::training_rate;
    EXPECT_EQ(row.outcome.status, trains ? Status::skip : Status::pass) << failure_text(row);
  }
}

TEST(Check, AGpuAtFourFifthsFailsAloneAndAmongSiblings) {
  for (const auto& [name, gpus, source] :
       {std::tuple{"NVIDIA H100 80GB HBM3", 1, "an H100 measured by scalebench"},
        std::tuple{"Unlisted", 2, "the median of 2 like GPUs"}}) {
    ScriptedCheck script = cluster_of(1, gpus);
    for (CheckedGpu& gpu : script.nodes[0].gpus) gpu.name = name;
    script.nodes[0].gpus[0].speed = 0.8;
    EXPECT_THAT(script.run(),
                ElementsAre("GPU-0-0 arithmetic", "GPU-0-0 bandwidth", "GPU-0-0 gemm"));
    EXPECT_EQ(script.outcome("GPU-0-0", Check::gemm).source, source);
    EXPECT_THAT(script.outcome("GPU-0-0", Check::gemm).message,
                AllOf(HasSubstr("80% of"), HasSubstr(source), HasSubstr("nvidia-smi")));
    script.nodes[0].gpus[0].speed = 0.9;
    EXPECT_THAT(script.run(), IsEmpty());
  }
}

TEST(Check, WhatCannotBeJudgedIsSkippedUntilThereIsABaseline) {
  ScriptedCheck script;
  script.nodes[0].gpus = {{.name = "Unlisted",
                           .other_processes = {},
                           .ecc_errors = {},
                           .xids = {},
                           .health = {},
                           .reading = {}}};
  script.run();
  for (const check::Row& row : script.rows) {
    const bool known = row.check == Check::gpus || row.check == Check::start;
    EXPECT_EQ(row.outcome.status, known ? Status::pass : Status::skip) << failure_text(row);
  }
  script.baseline = check::as_results(script.evidence, script.rows);
  script.nodes[0].gpus[0].link_speed = 0.5;
  EXPECT_THAT(script.run(), ElementsAre("GPU-0-0 gpu-to-host", "GPU-0-0 host-to-gpu"));
  EXPECT_EQ(script.outcome("GPU-0-0", Check::gemm).status, Status::pass);
  EXPECT_EQ(script.outcome("GPU-0-0", Check::gemm).source, "the baseline");
}

TEST(Check, ARatingDoesNotFailACardAtItsUsualPowerLimit) {
  ScriptedCheck script;
  CheckedGpu& gpu = script.nodes[0].gpus[0];
  gpu.name = "NVIDIA H100 PCIe";
  gpu.speed = 0.6;
  gpu.reading.throttle_reasons->insert("power_cap");
  EXPECT_THAT(script.run(), IsEmpty());
  EXPECT_EQ(script.outcome("GPU-0-0", Check::arithmetic).status, Status::skip);
  gpu.reading.power_limit_w = 200;
  EXPECT_THAT(script.run(),
              ElementsAre("GPU-0-0 arithmetic", "GPU-0-0 gemm", "GPU-0-0 throttling"));
  EXPECT_THAT(script.outcome("GPU-0-0", Check::arithmetic).message, HasSubstr("limit is 200 W"));
}

TEST(Check, EachFaultOfTheSensorsFailsItsCheckOnItsGpu) {
  const std::vector<std::pair<std::set<std::string>, std::function<void(CheckedGpu&)>>> faults{
      {{"xid"}, [](auto& gpu) { gpu.xids->logged.set(79).set(13); }},
      {{}, [](auto& gpu) { gpu.xids->logged.set(13).set(31).set(43); }},
      {{}, [](auto& gpu) { gpu.xids->logged.set(8); }},
      {{"ecc"}, [](auto& gpu) { gpu.ecc_errors = 1; }},
      {{"remapped-rows"}, [](auto& gpu) { gpu.health.repair_pending = true; }},
      {{"remapped-rows"}, [](auto& gpu) { gpu.health.repair_failed = true; }},
      {{}, [](auto& gpu) { gpu.health.remapped_rows = 2; }},
      {{"nvlinks"}, [](auto& gpu) { gpu.health.nvlinks_up = 17; }},
      {{"nvlinks"}, [](auto& gpu) { gpu.health.nvlinks_up = 0; }},
      {{}, [](auto& gpu) { gpu.health.nvlink_recoveries = 1; }},
      {{"nvlink-errors", "pcie-replays"}, [](auto& gpu) { gpu.new_replays = 32; }},
      {{}, [](auto& gpu) { gpu.health.pcie_replays = 1000; }},
      {{"pcie-width"}, [](auto& gpu) { gpu.reading.pcie_width = 8; }},
      {{"pcie-generation"}, [](auto& gpu) { gpu.reading.pcie_generation = 3; }},
      {{"throttling"}, [](auto& gpu) { gpu.reading.throttle_reasons->insert("thermal"); }},
      {{"throttling"}, [](auto& gpu) { gpu.reading.throttle_reasons->insert("hardware"); }},
      {{}, [](auto& gpu) { gpu.reading.throttle_reasons->insert("power_cap"); }},
  };
  for (const auto& [checks, plant] : faults) {
    ScriptedCheck script = cluster_of(1, 2);
    plant(script.nodes[0].gpus[1]);
    std::set<std::string> expected;
    for (const std::string& name : checks) expected.insert("GPU-0-1 " + name);
    EXPECT_EQ(script.run(), expected);
  }
}

TEST(Check, GpusThatHangCrashOrAreMissingFailAndTheOthersAreStillChecked) {
  ScriptedCheck script = cluster_of(1, 6, Level::standard);
  script.timeout_seconds = 2;
  CheckedNode& node = script.nodes[0];
  node.lost = {"the GPU at 0000:3b:00.0 has fallen off the bus"};
  node.gpus[0].in_gemm = Trouble::hangs;
  node.gpus[1].in_gemm = Trouble::crashes;
  node.gpus[2].in_gemm = Trouble::throws;
  node.gpus[3].in_gemm = Trouble::is_wrong;
  EXPECT_THAT(script.run(), ElementsAre("GPU-0-0 gemm", "GPU-0-1 gemm", "GPU-0-2 gemm",
                                        "GPU-0-3 gemm", "node0 gpus"));
  EXPECT_THAT(script.outcome("GPU-0-0", Check::gemm).message, HasSubstr("no progress for 2 s"));
  EXPECT_THAT(script.outcome("GPU-0-2", Check::gemm).message, HasSubstr("illegal memory access"));
  EXPECT_THAT(script.outcome("node0", Check::gpus).message, HasSubstr("0000:3b:00.0"));
  EXPECT_EQ(script.outcome("GPU-0-0", Check::bandwidth).status, Status::pass);
  EXPECT_EQ(script.outcome("GPU-0-0", Check::memory_pattern).status, Status::skip);
  EXPECT_EQ(script.outcome("GPU-0-5", Check::peer_copy).status, Status::pass);
}

TEST(Check, ANodeWithFewerGpusThanInTheBaselineFailsButASelectionDoesNot) {
  ScriptedCheck script = cluster_of(1, 3);
  script.run();
  script.baseline = check::as_results(script.evidence, script.rows);
  script.select_gpus = {"GPU-0-1"};
  EXPECT_THAT(script.run(), IsEmpty());
  EXPECT_EQ(script.evidence.at(0).gpus.size(), 1);
  script.nodes[0].gpus.pop_back();
  EXPECT_THAT(script.run(), ElementsAre("node0 gpus"));
}

TEST(Check, ABusyGpuGetsNoLoadButItsSensorsAreRead) {
  ScriptedCheck script = cluster_of(1, 3, Level::standard);
  std::vector<CheckedGpu>& gpus = script.nodes[0].gpus;
  gpus[0] = {.other_processes = 1, .ecc_errors = 2};
  gpus[0].reading.pcie_generation = 1;
  gpus[1] = {.speed = 0.5, .job_arrives = true};
  EXPECT_THAT(script.run(), ElementsAre("GPU-0-0 ecc"));
  for (const std::string gpu : {"GPU-0-0", "GPU-0-1"}) {
    EXPECT_EQ(script.outcome(gpu, Check::bandwidth).status, Status::skip);
    EXPECT_THAT(script.outcome(gpu, Check::bandwidth).message, HasSubstr("Another process"));
  }
  EXPECT_EQ(script.outcome("GPU-0-2", Check::bandwidth).status, Status::pass);
}

TEST(Check, ABurnInLocatesOneFlippedBitAndFindsHeatAndFading) {
  ScriptedCheck script = cluster_of(1, 3, Level::burn_in);
  std::vector<CheckedGpu>& gpus = script.nodes[0].gpus;
  for (CheckedGpu& gpu : gpus) gpu.trains = true;
  gpus[0].flipped_word = 1000;
  gpus[0].after_operation = flip_in_dgrad("layer2.1.conv2", 7, 400, 0);
  gpus[1].slowing = 1.05;
  gpus[1].reading.temperature_c = 93;
  // The top bit of an exponent, in the first convolution of the step that the oracle checks.
  gpus[1].after_operation = [](device::Executable& step, std::size_t index) {
    const plan::Operation& operation = step.plan().operations[index];
    const auto* forward = std::get_if<plan::ConvForward>(&operation.action);
    if (forward != nullptr && forward->x.n > 1 && operation.layer == "conv1") {
      flip_bit(step, forward->y, 3, 6);
    }
  };
  EXPECT_THAT(script.run(), UnorderedElementsAre("GPU-0-0 memory-pattern",
                                                 "GPU-0-0 silent-corruption", "GPU-0-1 fading",
                                                 "GPU-0-1 temperature", "GPU-0-1 training-step"));
  EXPECT_THAT(script.outcome("GPU-0-0", Check::memory_pattern).message,
              AllOf(HasSubstr("at byte 8000 "), HasSubstr("0x0000000000000020")));
  EXPECT_THAT(script.outcome("GPU-0-0", Check::silent_corruption).message,
              AllOf(HasSubstr("dx of operation"), HasSubstr("layer2.1.conv2 conv_data_gradient")));
  EXPECT_EQ(script.outcome("GPU-0-0", Check::silent_corruption).measured, 1);
  EXPECT_THAT(script.outcome("GPU-0-2", Check::silent_corruption).message,
              HasSubstr("100% of the step's FLOPs"));
  EXPECT_EQ(script.outcome("GPU-0-2", Check::training_rate).status, Status::pass);
}

// Flips a bit of the output in the n-th run of an attention with this many sequences.
TamperedStep::Hook flip_in_attention(int sequences, int nth, std::size_t byte, int bit) {
  return [=, runs = 0](device::Executable& step, std::size_t index) mutable {
    const auto* attention = std::get_if<plan::Attention>(&step.plan().operations[index].action);
    if (attention != nullptr && attention->y.n == sequences && ++runs == nth) {
      flip_bit(step, attention->y, byte, bit);
    }
  };
}

TEST(Check, ATransformersBurnInFindsItsFaults) {
  for (const auto& [model, batch_size] : {std::pair{"gpt2:layers=1:width=64:vocab=100", 3},
                                          std::pair{"vit_b_16:layers=1:width=64:patch=56", 1}}) {
    ScriptedCheck script = cluster_of(1, 4, Level::burn_in);
    script.model = model;
    std::vector<CheckedGpu>& gpus = script.nodes[0].gpus;
    for (CheckedGpu& gpu : gpus) gpu.trains = true;
    gpus[0].after_operation = flip_in_attention(batch_size, 7, 0, 0);
    gpus[1].after_operation = flip_in_attention(2, 1, 3, 6);  // in the step that the oracle checks
    gpus[2].slowing = 1.05;
    EXPECT_THAT(script.run(), ElementsAre("GPU-0-0 silent-corruption", "GPU-0-1 training-step",
                                          "GPU-0-2 fading"));
    EXPECT_THAT(script.outcome("GPU-0-0", Check::silent_corruption).message,
                AllOf(HasSubstr("y of operation"), HasSubstr(" attention)")));
    EXPECT_EQ(script.outcome("GPU-0-3", Check::silent_corruption).status, Status::pass);
  }
}

TEST(Check, ALanguageModelsRateIsInTokensAndHasItsOwnBaseline) {
  ScriptedCheck script = cluster_of(1, 1, Level::standard);
  script.model = "gpt2:layers=1:width=64:vocab=100";
  CheckedGpu& gpu = script.nodes[0].gpus[0];
  gpu.trains = true;
  script.run();
  const check::Outcome rate = script.outcome("GPU-0-0", Check::training_rate);
  EXPECT_DOUBLE_EQ(rate.measured, 3 * 8 / 0.1) << "3 sequences of 8 tokens take 100 ms";
  EXPECT_EQ(rate.unit, "tokens/s");

  script.baseline = check::as_results(script.evidence, script.rows);
  gpu.speed = 0.8;
  EXPECT_THAT(script.run(), testing::Contains("GPU-0-0 training-rate"));
  script.model = "gpt2:layers=2:width=64:vocab=100";
  script.run();
  EXPECT_EQ(script.outcome("GPU-0-0", Check::training_rate).status, Status::skip);
}

TEST(Check, ASlowLinkWithinANodeIsGivenItsCauses) {
  ScriptedCheck script = cluster_of(2, 2, Level::standard);
  CheckedNode& node = script.nodes[1];
  node.acs = node.iommu = true;
  node.gpus[1].peer_access = false;
  node.gpus[1].health.nvlinks_up = 12;
  EXPECT_THAT(script.run(),
              testing::IsSupersetOf({"GPU-1-1 peer-copy", "node1 allreduce", "node1 alltoall"}));
  EXPECT_THAT(script.outcome("node1", Check::allreduce).message,
              AllOf(HasSubstr("no peer access"), HasSubstr("ACS is on"), HasSubstr("IOMMU"),
                    HasSubstr("NVLink of GPU-1-1 is down")));
  EXPECT_EQ(script.outcome("node0", Check::allreduce).status, Status::pass);
}

TEST(Check, SlowAndDeadNodesAreFoundByChangingPartners) {
  ScriptedCheck script = cluster_of(8, 1, Level::standard);
  script.nodes[1].network_speed = 0.4;
  script.nodes[1].gpu_direct_rdma = false;
  script.nodes[2].network_speed = 0.05;
  script.nodes[2].transports = {"NET/Socket"};
  script.nodes[6].in_network = Trouble::throws;
  script.nodes[7].gpus[0].other_processes = 1;
  EXPECT_THAT(script.run(), ElementsAre("node1 network", "node2 network", "node6 network"));
  EXPECT_THAT(script.outcome("node1", Check::network).message, HasSubstr("GPUDirect RDMA is off"));
  EXPECT_THAT(script.outcome("node2", Check::network).message, HasSubstr("TCP sockets"));
  EXPECT_EQ(script.outcome("node5", Check::network).status, Status::pass);
  EXPECT_EQ(script.outcome("node7", Check::network).status, Status::skip);
}

TEST(Check, ANodeThatHangsOnTheNetworkDoesNotTakeItsPartnersWithIt) {
  ScriptedCheck script = cluster_of(3, 1, Level::standard);
  script.timeout_seconds = 1.5;
  script.nodes[0].in_network = Trouble::hangs;
  EXPECT_THAT(script.run(), ElementsAre("node0 network"));
  EXPECT_THAT(script.outcome("node0", Check::network).message, HasSubstr("no progress"));
}

}  // namespace
}  // namespace scalebench::test
