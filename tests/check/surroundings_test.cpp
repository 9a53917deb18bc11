#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>

#include "check/worker/gpu_machine.hpp"
#include "device/driver/kernel_log.hpp"
#include "device/nccl_log.hpp"
#include "text/text.hpp"

namespace scalebench::check {
namespace {

namespace fs = std::filesystem;
using device::logged_xids, device::nvidia_gpus_on_bus, device::pci_path_of, device::PciPath;
using testing::ElementsAre;
using XidSet = decltype(device::Xids::logged);

class Surroundings : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder / "bus/pci/devices"); }
  void TearDown() override { fs::remove_all(folder); }

  static void write(const fs::path& path, const std::string& bytes) {
    fs::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << bytes;
  }

  fs::path add_device(const fs::path& below, const std::string& type, const std::string& driver,
                      const std::string& config = "\xde\x10") {
    fs::path device = folder / below;
    write(device / "vendor", "0x10de\n");
    write(device / "class", type + "\n");
    write(device / "config", config);
    if (!driver.empty()) fs::create_symlink("../drivers/" + driver, device / "driver");
    fs::create_symlink(device, folder / "bus/pci/devices" / device.filename());
    return device;
  }

  const fs::path folder =
      fs::path(testing::TempDir()) / ("surroundings" + std::to_string(getpid()));
};

TEST_F(Surroundings, OnlyAGpusOwnRecentXidsCount) {
  write(folder / "kmsg",
        "4,1,5000000,-;NVRM: Xid (PCI:0000:3b:00): 48, pid=1, too old\n"
        "4,2,20000000,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=2, GPU has fallen off the bus.\n"
        " SUBSYSTEM=pci\n"
        "4,3,20000000,-;NVRM: Xid (PCI:0000:5e:00): 74, another GPU\n"
        "6,4,20000000,-;app[7]: segfault in NVRM: Xid (PCI:0000:3b:00): 95\n"
        "4,5,20000000,-,caller=T1;NVRM: Xid (PCI:0000:3b:00): 13, Graphics Exception\n");
  EXPECT_EQ(logged_xids(folder / "kmsg", "0000:3b:00.0", 10).value().logged,
            XidSet{}.set(79).set(13));
  EXPECT_EQ(logged_xids(folder / "kmsg", "0000:86:00.0", 10).value().logged, XidSet{});
  EXPECT_EQ(logged_xids(folder / "absent", "0000:3b:00.0", 10), std::nullopt);
  write(folder / "empty", "");
  EXPECT_EQ(logged_xids(folder / "empty", "0000:3b:00.0", 10), std::nullopt);
}

TEST_F(Surroundings, AnXidIsFatalOnlyIfTheDriverSaysSo) {
  const auto xids_of = [&](const std::string& messages) {
    write(folder / "kmsg", "4,1,20000000,-;" + text::replaced(messages, "\n", "\n4,2,20000000,-;"));
    return logged_xids(folder / "kmsg", "0000:3b:00.0", 10).value();
  };
  const std::string xid = "NVRM: Xid (PCI:0000:3b:00): ";
  EXPECT_EQ(xids_of(xid + "149, NETIR_LINK_EVT Fatal   XC0 i0 Link 08").fatal, XidSet{}.set(149));
  EXPECT_EQ(xids_of(xid + "149, NETIR_BER_EVENT Nonfatal XC0 i0 Link 01").fatal, XidSet{});
  EXPECT_EQ(xids_of(xid + "31, pid=7, name=Fatal, MMU Fault").fatal, XidSet{});
  const std::string change = xid + "154, GPU recovery action changed from ";
  const std::string asked = change + "0x0 (None) to 0x2 (Node Reboot Required)";
  EXPECT_EQ(xids_of(asked).fatal, XidSet{}.set(154));
  EXPECT_EQ(xids_of(asked + "\n" + change + "0x2 (Node Reboot Required) to 0x0 (None)").logged,
            XidSet{});
  const std::string sxid = "nvidia-nvswitch3: SXid (PCI:0000:05:00.0): ";
  EXPECT_EQ(xids_of(sxid + "20034, Fatal, Link 30 LTSSM Fault Up").fatal_switch_error, 20034);
  EXPECT_EQ(xids_of(sxid + "12028, Non-fatal, Link 32 egress").fatal_switch_error, std::nullopt);
}

TEST(NcclRoutes, ANetworksNameMayHaveSpacesAndSharpNeedsChannels) {
  device::Routes routes;
  routes.read(
      "a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 8[0] [send] via NET/AWS Libfabric/0/GDRDMA\n");
  EXPECT_THAT(routes.transports, ElementsAre("NET/AWS Libfabric"));
  EXPECT_EQ(routes.gpu_direct_rdma, true);
  for (const int channels : {0, 10, 16}) {
    routes.read("a:1:2 [0] NCCL INFO 24 coll channels, 0 collnet channels, " +
                std::to_string(channels) + " nvls channels, 32 p2p channels\n");
    EXPECT_EQ(routes.nvlink_sharp, channels > 0);
  }
}

TEST_F(Surroundings, AGpuIsLostIfItIsSilentOrHasNoDriverButNotIfItIsAnothers) {
  add_device("0000:01:00.0", "0x030200", "nvidia");
  add_device("0000:01:00.1", "0x040300", "");  // its audio
  add_device("0000:02:00.0", "0x030200", "nvidia");
  add_device("0000:03:00.0", "0x030200", "nvidia", "\xff\xff");
  add_device("0000:04:00.0", "0x030000", "");
  add_device("0000:05:00.0", "0x030200", "vfio-pci");
  const std::vector<Gpu> listed{{"H100", "GPU-1", "0000:01:00.0"}, {.error = "GPU 2 is lost"}};
  const Survey survey = survey_of(listed, nvidia_gpus_on_bus(folder));
  EXPECT_EQ(survey.installed, 4);
  EXPECT_EQ(survey.gpus.size(), 1);
  EXPECT_THAT(survey.lost, ElementsAre("the GPU at 0000:03:00.0 has fallen off the bus",
                                       "the GPU at 0000:04:00.0 has no driver"));
  EXPECT_THAT(survey_of(listed, nvidia_gpus_on_bus(folder / "absent")).lost,
              ElementsAre("GPU 2 is lost"));
}

TEST_F(Surroundings, AcsAndTheIommuAreFoundOnTheWayToAGpu) {
  const fs::path gpu = add_device("root/switch/0000:01:00.0", "0x030200", "nvidia");
  for (const bool on : {false, true}) {
    std::string config(4096, '\0');
    config.replace(0x100, 4, {0x01, 0, 0x01, 0x14});  // another capability, and the next at 0x140
    config[0x140] = 0x0d;
    config[0x144] = 0x1f;
    config[0x146] = on ? 0x1d : 0x01;
    write(folder / "root" / "switch" / "config", config);
    write(gpu / "iommu_group" / "type", on ? "DMA-FQ\n" : "identity\n");
    const PciPath path = pci_path_of(folder, "0000:01:00.0");
    EXPECT_EQ(path.acs, on);
    EXPECT_EQ(path.iommu, on);
  }
}

TEST_F(Surroundings, NcclsRoutesAreFoundAndTheUserStillGetsTheirLog) {
  const std::string info =
      "a:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM\n"
      "a:1:2 [0] NCCL INFO Channel 00/0 : 1[1] -> 8[0] [send] via NET/IB/0/GDRDMA\n";
  const std::string warning = "a:1:2 [0] net.cc:7 NCCL WARN a port is down\n";
  for (const auto& [level, passed_on] : {std::pair{"", std::string()}, std::pair{"WARN", warning},
                                         std::pair{"info", info + warning}}) {
    device::NcclLog log({{"NCCL_DEBUG", level},
                         {"NCCL_DEBUG_SUBSYS", "NET"},
                         {"NCCL_DEBUG_FILE", folder / "nccl.%p"}});
    EXPECT_THAT(log.settings().at("NCCL_DEBUG_SUBSYS"), testing::EndsWith("INIT"));
    std::ofstream nccl(log.settings().at("NCCL_DEBUG_FILE"));
    nccl << info << warning << std::flush;
    EXPECT_THAT(log.routes().transports, ElementsAre("NET/IB", "P2P"));
    EXPECT_EQ(log.routes().gpu_direct_rdma, true);
    std::ifstream users(folder / ("nccl." + std::to_string(getpid())));
    EXPECT_EQ(std::string(std::istreambuf_iterator(users), {}), passed_on);
    nccl << "a:1:2 [0] NCCL INFO Channel 01/0 : 8[0] -> 1[1] [receive] via NET/IB/1\n"
         << std::flush;
    EXPECT_EQ(log.routes().gpu_direct_rdma, false);
    log.forget();
    EXPECT_EQ(log.routes().gpu_direct_rdma, std::nullopt);
  }
}

}  // namespace
}  // namespace scalebench::check
