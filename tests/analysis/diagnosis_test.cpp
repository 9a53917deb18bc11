#include "analysis/diagnosis/diagnosis.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "cards/gpu_catalogue.hpp"
#include "results/roofline.hpp"

namespace scalebench::analysis {
namespace {

using namespace results;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

TEST(GpuCatalogue, MatchesNamesAsDriversAndPeopleWriteThem) {
  for (const auto& [written, name] :
       std::map<std::string, std::string>{{"NVIDIA GeForce GTX 1080 Ti", "GTX 1080 Ti"},
                                          {"1080ti", "GTX 1080 Ti"},
                                          {"gtx_1080", "GTX 1080"},
                                          {"NVIDIA TITAN V", "Titan V"},
                                          {"TITAN X (Pascal)", "Titan X Pascal"},
                                          {"Tesla K20m", "Tesla K20"},
                                          {"Tesla P100-PCIE-16GB", "P100 PCIe"},
                                          {"Tesla V100-SXM2-32GB", "V100 SXM2 32GB"},
                                          {"NVIDIA A100-SXM4-80GB", "A100 SXM4 80GB"},
                                          {"NVIDIA H100 80GB HBM3", "H100 SXM"},
                                          {"NVIDIA H100 PCIe", "H100 PCIe"}}) {
    ASSERT_NE(find_gpu(written), nullptr) << written;
    EXPECT_EQ(find_gpu(written)->name, name);
  }
}

TEST(GpuCatalogue, NeverTakesAVariantForItsNamesake) {
  for (const char* name :
       {"", "NVIDIA", "GeForce GTX TITAN X", "RTX 4090 Laptop GPU", "RTX 3080 Ti",
        "NVIDIA H100 80GB HBM3 MIG 1g.10gb", "mixed: GTX 1080 Ti + Titan V"}) {
    EXPECT_EQ(find_gpu(name), nullptr) << name;
  }
}

TEST(GpuCatalogue, EveryCardIsSourcedPlausibleAndFoundByEachOfItsNames) {
  for (const GpuSpec& gpu : gpu_catalogue()) {
    SCOPED_TRACE(gpu.name);
    EXPECT_EQ(find_gpu(gpu.name), &gpu);
    for (const std::string& alias : gpu.aliases) EXPECT_EQ(find_gpu(alias), &gpu);
    EXPECT_FALSE(gpu.source.empty() || gpu.architecture.empty());
    EXPECT_GT(gpu.bandwidth_gb_per_sec * gpu.memory_gb * gpu.power_w, 0);
    const double ghz = gpu.fp32_tflops * 1e3 / 2 / gpu.cores;
    EXPECT_TRUE(ghz > 0.6 && ghz < 2.7) << ghz;
  }
}

TEST(GpuCatalogue, APriceIsNotInheritedAndPascalComputesFp16InFp32) {
  EXPECT_TRUE(std::isnan(find_gpu("H200")->launch_price_usd));
  EXPECT_EQ(peak_tflops(*find_gpu("1080ti"), "fp16"), 11.34);
  EXPECT_EQ(peak_tflops(*find_gpu("titan v"), "fp16"), 119.2);
  EXPECT_TRUE(std::isnan(peak_tflops(*find_gpu("titan v"), "bf16")));
}

// A healthy cluster of four nodes with a Titan V each, which tests then spoil.
class Diagnosis : public testing::Test {
 protected:
  Diagnosis() {
    for (int rank = 0; rank < 4; ++rank) {
      const std::string number = std::to_string(rank);
      results.system.ranks.push_back({.host = "node" + number,
                                      .gpu = "NVIDIA TITAN V",
                                      .uuid = "GPU-" + number,
                                      .node = rank,
                                      .compute_capability = 70});
      const double spread = 1 - 0.03 * rank;
      set("fma", "fp32", rank, 14 * spread);
      set("fma", "fp64", rank, 7 * spread);
      set("gemm", "fp32", rank, 13 * spread);
      set("gemm", "fp16", rank, 90 * spread);
      set("memory", "copy", rank, 600 * spread);
      set("transfer", "host-to-gpu", rank, 12 * spread);
      set("transfer", "gpu-to-gpu", rank, 10 * spread).peer = (rank + 1) % 4;
      set("allreduce", "node", rank, 10 * spread);
      set("allreduce", "pair", rank, 11 * spread).peer = (rank + 1) % 4;
    }
  }

  ProbeCase& set(const std::string& name, const std::string& variant, int rank, double rate) {
    auto probe = std::ranges::find(results.probes, name, &Probe::name);
    if (probe == results.probes.end()) probe = results.probes.insert(probe, {.name = name});
    auto found = std::ranges::find_if(probe->cases, [&](const ProbeCase& one) {
      return one.variant == variant && one.rank == rank;
    });
    if (found == probe->cases.end()) {
      found = probe->cases.insert(found, {.variant = variant, .size = 1e9, .rank = rank});
    }
    found->rate = {rate, 0.99 * rate, 1.01 * rate};
    return *found;
  }

  Curve& add_curve(const std::string& precision, double rate, double tensor_core_share) {
    const Point one{.batch_size = 32,
                    .status = Status::ok,
                    .images_per_sec = {rate},
                    .efficiency = 1,
                    .tensor_core_share = tensor_core_share};
    return results.curves.emplace_back(Curve{.model = "resnet50",
                                             .precision = precision,
                                             .allreduce_precision = precision,
                                             .overlap = true,
                                             .points = {one}});
  }

  Curve& add_scaling(const LostTime& lost) {
    Curve& curve = add_curve("fp32", 300, 0);
    Point& four = curve.points.emplace_back(curve.points.front());
    four.gpus = 4;
    four.lost = lost;
    four.allreduce_bytes = 1e8;
    four.efficiency = lost.ideal_ms / (lost.ideal_ms + lost.slower_gpus_ms + lost.stragglers_ms +
                                       lost.communication_ms);
    return curve;
  }

  static LayerRecord layer(Limit limit, double milliseconds, double flops = 0) {
    return {.flops = flops,
            .bytes = 1e9,
            .milliseconds = milliseconds,
            .of_roofline = 0.5,
            .limit = limit};
  }

  [[nodiscard]] std::string said(const std::string& rule) const {
    std::string text;
    for (const Finding& finding : diagnose(results)) {
      if (finding.rule == rule) text += finding.text;
    }
    return text;
  }

  [[nodiscard]] std::ptrdiff_t alarms() const {
    return std::ranges::count_if(diagnose(results), &Finding::alarm);
  }

  Results results;
};

TEST_F(Diagnosis, AHealthySystemRaisesNoAlarmAndNoEvidenceGivesNoWords) {
  add_scaling({100, 1, 1, 1});
  EXPECT_TRUE(diagnose(results).empty());
  EXPECT_TRUE(diagnose({}).empty());
}

TEST_F(Diagnosis, NamesWhatBoundsAProfiledStep) {
  Point& point = add_curve("fp16", 600, 1).points[0];
  EXPECT_EQ(said("bound"), "");
  point.layers = {layer(Limit::memory, 6), layer(Limit::arithmetic, 3, 1e11),
                  layer(Limit::launch, 1)};
  EXPECT_THAT(said("bound"), AllOf(HasSubstr("mostly by memory"), HasSubstr("take 60%"),
                                   HasSubstr("50% of their rooflines")));
  point.layers.push_back(layer(Limit::arithmetic, 10, 1e11));
  EXPECT_THAT(said("bound"), HasSubstr("mostly by arithmetic"));
  point.layers.push_back(layer(Limit::launch, 20));
  EXPECT_THAT(said("bound"), HasSubstr("mostly by launches"));
  point.layers.push_back(layer(Limit::latency, 40));
  EXPECT_THAT(said("bound"), HasSubstr("mostly by latency"));
  point.layers[0].of_roofline = kNoFigure;
  EXPECT_EQ(said("bound"), "");
}

TEST_F(Diagnosis, NamesTheSystemOnlyWhereThereAreSeveral) {
  for (const char* label : {"old", "new"}) {
    add_scaling({90, 0, 1, 60}).label = label;
    Curve& fp16 = add_curve("fp16", 330, 0);
    fp16.label = label;
    fp16.points[0].layers = {layer(Limit::memory, 6), layer(Limit::arithmetic, 3, 1e11)};
    for (const char* rule : {"bound", "fp16-gain", "scaling-loss"}) {
      const std::string text = said(rule);
      const bool several = results.curves.size() > 2;
      EXPECT_THAT(text, HasSubstr("resnet50")) << rule;
      EXPECT_EQ(text.find("old, ") != std::string::npos, several) << text;
      EXPECT_EQ(text.find("new, ") != std::string::npos, several) << text;
    }
  }
}

TEST_F(Diagnosis, SaysWhenFp16HadNoTensorCores) {
  add_curve("fp16", 330, 0);
  EXPECT_EQ(said("fp16-gain"), "");
  add_curve("fp32", 300, 0);
  EXPECT_THAT(said("fp16-gain"), AllOf(HasSubstr("1.10 times"), HasSubstr("no tensor cores")));
  results.curves[1].points[0].batch_size = 64;
  EXPECT_EQ(said("fp16-gain"), "");
}

TEST_F(Diagnosis, SaysWhenLayersAreTooThinForTensorCores) {
  add_curve("fp32", 300, 0).points[0].layers = {layer(Limit::arithmetic, 8, 3e10),
                                                layer(Limit::memory, 4)};
  Point& fp16 = add_curve("fp16", 600, 1).points[0];
  EXPECT_EQ(said("fp16-gain"), "");
  fp16.ceilings = {90, 600};
  fp16.layers = {layer(Limit::memory, 4, 3e10), layer(Limit::memory, 2)};
  EXPECT_THAT(said("fp16-gain"),
              AllOf(HasSubstr("from 8.00 to 4.00 ms"), HasSubstr("30 FLOPs a byte"),
                    HasSubstr("need 150"), HasSubstr("too thin")));
  fp16.layers[0].flops = 2e11;
  EXPECT_THAT(said("fp16-gain"), AllOf(HasSubstr("200 FLOPs a byte"), Not(HasSubstr("too thin"))));
}

TEST_F(Diagnosis, GivesTheBatchAndPrecisionThatWouldHideTheAllreduce) {
  Curve& curve = add_scaling({90, 0, 1, 60});
  EXPECT_THAT(said("scaling-loss"),
              AllOf(HasSubstr("60.00 ms to communication"), HasSubstr("batch of about 64"),
                    HasSubstr("--allreduce-precision fp16")));
  ProbeCase& probed = set("allreduce", "all", 0, 1);
  probed.gpus = 4;
  probed.algorithm_gb_per_sec = 0.5;
  EXPECT_THAT(said("scaling-loss"), HasSubstr("batch of about 112"));
  curve.label = "another cluster";
  EXPECT_THAT(said("scaling-loss"), HasSubstr("batch of about 64"));
  curve.overlap = false;
  EXPECT_THAT(said("scaling-loss"), HasSubstr("--no-overlap"));
  curve.source = Source::shared_gpu;
  EXPECT_EQ(said("scaling-loss"), "");
}

TEST_F(Diagnosis, SaysWhatWouldReachNinetyPercent) {
  // With 7 passes, 630 / (7 * 91 + 60) is 90.4%. With 6 it is 89.1%.
  Curve& curve = add_scaling({90, 0, 1, 60});
  EXPECT_THAT(said("scaling-loss"),
              AllOf(HasSubstr("--accumulate 7 would reach 90%"), HasSubstr("alone gives about 84%"),
                    HasSubstr("--bucket-mb auto")));
  curve.bucket_auto = true;
  curve.accumulate = 2;
  EXPECT_THAT(said("scaling-loss"),
              AllOf(HasSubstr("--accumulate 14 "), Not(HasSubstr("--bucket-mb"))));

  results.curves.clear();
  add_scaling({90, 0, 0, 15});
  EXPECT_THAT(said("scaling-loss"), HasSubstr("alone would reach 90%"));
  results.curves.clear();
  add_scaling({90, 15, 0, 60});
  EXPECT_THAT(said("scaling-loss"), HasSubstr("would not reach 90%"));
  results.curves.clear();
  add_scaling({90, 0, 0, 6});
  EXPECT_THAT(said("scaling-loss"), AllOf(HasSubstr("--bucket-mb auto"), Not(HasSubstr("90%"))));
}

TEST_F(Diagnosis, NamesSocketsWithinANodeInPlaceOfALargerBatch) {
  Point& point = add_scaling({90, 0, 1, 600}).points.back();
  point.link = "nvlink4+socket";
  point.nodes = 1;
  EXPECT_THAT(said("scaling-loss"), AllOf(HasSubstr("TCP sockets"), Not(HasSubstr("batch of"))));
}

TEST_F(Diagnosis, DoesNotBlameTheLinkForAStraggler) {
  add_scaling({100, 0, 30, 2});
  EXPECT_THAT(said("scaling-loss"),
              AllOf(HasSubstr("30.00 to stragglers"), Not(HasSubstr("batch of")),
                    Not(HasSubstr("--accumulate"))));
}

TEST_F(Diagnosis, NamesASlowGpuOnceButNotAnotherModelOrANoisySample) {
  set("fma", "fp32", 2, 9);
  set("gemm", "fp32", 2, 8);
  EXPECT_THAT(said("slow-gpu"), HasSubstr("GPU-2 on node2"));
  EXPECT_EQ(alarms(), 1);
  set("fma", "fp32", 2, 9).rate.high = 13;
  set("gemm", "fp32", 2, 8).rate.high = 13;
  EXPECT_EQ(alarms(), 0);
  set("fma", "fp32", 2, 9);
  results.system.ranks[2].gpu = "GeForce GTX 1080 Ti";
  EXPECT_EQ(alarms(), 0);
}

TEST_F(Diagnosis, NamesSlowLinksButNotPairsWithoutPeerAccess) {
  set("transfer", "gpu-to-gpu", 3, 2).note = "no peer access";
  EXPECT_EQ(said("slow-link"), "");
  set("transfer", "gpu-to-gpu", 3, 2).note = "";
  set("transfer", "host-to-gpu", 1, 6).link = "PCIe 3 x8";
  EXPECT_THAT(said("slow-link"), Not(HasSubstr("GPU-1"))) << "its link is not like the others'";
  set("transfer", "host-to-gpu", 1, 6).link = "";
  EXPECT_THAT(said("slow-link"),
              AllOf(HasSubstr("GPU-1"), HasSubstr("GPU-3"), HasSubstr("rank 0")));
}

TEST_F(Diagnosis, SetsKnownCardsAgainstTheirRatings) {
  for (int rank = 0; rank < 4; ++rank) set("memory", "copy", rank, 326.4);
  EXPECT_THAT(said("below-rating"),
              AllOf(HasSubstr("reaches 326.4"), HasSubstr("80% of the catalogue's rating")));
  for (RankRecord& rank : results.system.ranks) rank.gpu = "Unknown 9000";
  EXPECT_EQ(alarms(), 0);
}

TEST_F(Diagnosis, NamesANodeOnlyIfItIsSlowWithBothPartnersOrByItself) {
  set("allreduce", "pair", 1, 5);
  EXPECT_EQ(alarms(), 0);
  set("allreduce", "pair", 2, 5);
  EXPECT_THAT(said("slow-node"), HasSubstr("node2 is slow with each of its 2"));
  EXPECT_EQ(alarms(), 1);
  set("allreduce", "node", 3, 4);
  EXPECT_THAT(said("slow-node"), HasSubstr("node3 sums among its own GPUs"));
}

TEST_F(Diagnosis, NamesTwoOppositeNodesOnceTheOthersHaveMet) {
  for (int rank = 0; rank < 4; ++rank) set("allreduce", "pair", rank, 5);
  EXPECT_EQ(alarms(), 0);
  const auto pair = [](int rank, double rate) {
    return ProbeCase{
        .variant = "pair", .size = 1e9, .rank = rank, .peer = rank + 2, .rate = {rate, rate, rate}};
  };
  results.probes.push_back({.name = "allreduce", .cases = {pair(0, 11), pair(1, 5)}});
  EXPECT_THAT(said("slow-node"), AllOf(HasSubstr("node1 is slow"), HasSubstr("node3 is slow")));
  EXPECT_EQ(alarms(), 2);
}

TEST_F(Diagnosis, HeatIsAnAlarmAndThePowerLimitIsNot) {
  std::vector<GpuRecord>& telemetry = add_curve("fp16", 600, 1).points[0].telemetry;
  telemetry = {{.sm_clock_mhz = 1200, .max_sm_clock_mhz = 1900, .throttled_share = 0}};
  EXPECT_EQ(said("throttling"), "");
  telemetry[0].throttled_share = 0.9;
  telemetry[0].throttle_reasons = "power_cap";
  EXPECT_THAT(said("throttling"), HasSubstr("1200 of its 1900 MHz"));
  EXPECT_EQ(alarms(), 0);
  telemetry[0].throttle_reasons = "thermal";
  EXPECT_EQ(alarms(), 1);
  telemetry[0].throttle_reasons = "power_cap,thermal";
  EXPECT_EQ(alarms(), 0) << "the run saw too little heat to warn";
  results.curves[0].points[0].warnings = {{.kind = "throttling", .hardware = true}};
  EXPECT_EQ(alarms(), 1);
}

TEST_F(Diagnosis, AdvisesAHigherPowerLimitOnlyBelowTheRatedOne) {
  std::vector<GpuRecord>& telemetry = add_curve("fp16", 600, 1).points[0].telemetry;
  telemetry = {{.name = "Titan V",
                .sm_clock_mhz = 1200,
                .max_sm_clock_mhz = 1900,
                .power_limit_w = 250,
                .throttled_share = 1,
                .throttle_reasons = "power_cap"}};
  EXPECT_THAT(said("throttling"), AllOf(HasSubstr("normal"), Not(HasSubstr("nvidia-smi"))));
  telemetry[0].power_limit_w = 150;
  EXPECT_THAT(said("throttling"), HasSubstr("below its rated 250 W; nvidia-smi"));
}

TEST_F(Diagnosis, NeverSaysThatAStepLosesNegativeTime) {
  add_scaling({100, -16, 0, 40});
  EXPECT_THAT(said("scaling-loss"), AllOf(HasSubstr("wins back 16.00 ms"), Not(HasSubstr("-16"))));
}

TEST_F(Diagnosis, TheRooflineIsAtTheStepsClockAndMayBePassed) {
  set("gemm", "fp16", 0, 90).sm_clock_mhz = 1200;
  set("memory", "read", 0, 2000).size = 1e6;
  Point point{.tensor_core_share = 1, .telemetry = {{.sm_clock_mhz = 1600}}};
  point.layers = {{.flops = 60e9, .bytes = 1e6, .milliseconds = 1},
                  {.flops = 0, .bytes = 660e6, .milliseconds = 1},
                  {.flops = 0, .bytes = 60e6, .milliseconds = 1}};
  set_roofline(point, "fp16", ProbeRates(results.probes));
  EXPECT_DOUBLE_EQ(point.ceilings.tflops, 120);
  EXPECT_DOUBLE_EQ(point.layers[0].of_roofline, 0.5);
  EXPECT_DOUBLE_EQ(point.layers[1].of_roofline, 1.1);
  EXPECT_EQ(point.layers[0].limit, Limit::arithmetic);
  EXPECT_EQ(point.layers[1].limit, Limit::memory);
  EXPECT_EQ(point.layers[2].limit, Limit::latency);
}

TEST_F(Diagnosis, AttentionInAnFp8StepIsLimitedByTheRateOfBf16) {
  set("gemm", "fp8", 0, 240);
  Point point{.tensor_core_share = 1};
  for (const char* operation : {"attention", "linear_forward"}) {
    point.layers.push_back(
        {.operation = operation, .flops = 60e9, .bytes = 1e6, .milliseconds = 1});
  }
  set_roofline(point, "fp8", ProbeRates(results.probes));
  EXPECT_DOUBLE_EQ(point.layers[0].of_roofline, 0.25);
  EXPECT_EQ(point.layers[0].limit, Limit::arithmetic);
  EXPECT_EQ(point.layers[1].limit, Limit::latency);
}

TEST_F(Diagnosis, GivesTheFp64Ratio) {
  set("fma", "fp64", 0, 14.0 / 32);
  EXPECT_THAT(said("fp64"), HasSubstr("1/32"));
  set("fma", "fp64", 0, 1).status = Status::unsupported;
  EXPECT_EQ(said("fp64"), "");
}

TEST_F(Diagnosis, IgnoresRanksThatTheFileDoesNotHave) {
  set("fma", "fp32", 99, 1);
  set("allreduce", "pair", 0, 1).peer = -5;
  EXPECT_EQ(alarms(), 0);
}

TEST_F(Diagnosis, TheStoredFloorMindsTheCacheTheLaunchAndTheClock) {
  set("memory", "read", 0, 2000).size = 1e6;
  set("complex-multiply", "launch", 0, 1).milliseconds = 0.002;
  const auto floor_of = [&](double flops, double bytes, LayerRecord record = {},
                            bool winograd = false) {
    record.flops = flops;
    record.bytes = bytes;
    set_floor(record, "fp16", ProbeRates(results.probes), 5e6, winograd);
    return std::pair(record.bound, record.floor_ms);
  };
  using testing::DoubleEq;
  using testing::Pair;
  EXPECT_THAT(floor_of(0, 605e6), Pair("memory", DoubleEq(1)));
  EXPECT_THAT(floor_of(0, 4e6), Pair("memory", DoubleEq(0.002)));
  EXPECT_THAT(floor_of(0, 1e3), Pair("launch", DoubleEq(5e-7)));
  EXPECT_THAT(floor_of(14e9, 1e6), Pair("arithmetic", DoubleEq(1)));
  EXPECT_THAT(floor_of(90e9, 1e6, {.tensor_cores = true}), Pair("arithmetic", DoubleEq(1)));
  EXPECT_THAT(floor_of(56e9, 1e6, {}, /*winograd=*/true), Pair("arithmetic", DoubleEq(1)));
  EXPECT_THAT(floor_of(14e9, 1e6, {.milliseconds = 4}), Pair("latency", DoubleEq(1)));
  set("gemm", "fp16", 0, 90).ceiling = 120;
  EXPECT_THAT(floor_of(90e9, 1e6, {.tensor_cores = true}), Pair("arithmetic", DoubleEq(0.75)));
  results.probes.clear();
  EXPECT_THAT(floor_of(1e9, 1e9), Pair("", testing::IsNan()));
}

}  // namespace
}  // namespace scalebench::analysis
