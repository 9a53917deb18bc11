#include "device/prober.hpp"

#include <gtest/gtest.h>

#include "device/cuda/cuda_device.hpp"
#include "device/cuda/on_gpu.hpp"
#include "error/error.hpp"

namespace scalebench::device {
namespace {

class GpuProber : public testing::Test {
 protected:
  void SetUp() override {
    std::optional<DeviceInfo> found;
    test::find_gpu(found);
    if (!found) return;
    gpu = *found;
    open_cuda_device(gpu.uuid);
    prober = open_cuda_prober();
  }

  static void expect_right_only_once_run(const std::unique_ptr<Trial>& trial) {
    EXPECT_FALSE(trial->correct());
    EXPECT_GT(trial->time(2), 0);
    EXPECT_TRUE(trial->correct());
  }

  DeviceInfo gpu;
  std::unique_ptr<Prober> prober;
};

TEST_F(GpuProber, EveryKernelPassesItsCheckAndAnUntouchedResultDoesNot) {
  constexpr std::size_t kBytes = 1'000'000;
  for (const plan::DataType type :
       {plan::DataType::f64, plan::DataType::f32, plan::DataType::f16}) {
    expect_right_only_once_run(prober->fma(type));
  }
  for (const Traffic traffic : {Traffic::read, Traffic::write, Traffic::copy, Traffic::triad}) {
    expect_right_only_once_run(prober->memory(traffic, kBytes));
  }
  for (const Warmth warmth : {Warmth::first_launch, Warmth::cold, Warmth::warm}) {
    expect_right_only_once_run(prober->complex_multiply(warmth, kBytes));
  }
  expect_right_only_once_run(prober->occupancy(prober->limits().shared_bytes));
  expect_right_only_once_run(prober->host_transfer(Direction::to_gpu, kBytes));
  expect_right_only_once_run(prober->host_transfer(Direction::to_host, kBytes));
  expect_right_only_once_run(prober->peer_transfer(visible_gpus().back().uuid, kBytes));
}

TEST_F(GpuProber, TheFp8ProductIsRightWhereTheCardHasIt) {
  if (gpu.compute_capability < 89) {
    EXPECT_THROW(prober->gemm(plan::Precision::fp8, 1024), Unsupported);
    return;
  }
  for (const int order : {1024, 7168}) {
    expect_right_only_once_run(prober->gemm(plan::Precision::fp8, order));
  }
}

TEST_F(GpuProber, WhatTheCardLacksIsRefusedWithoutHarm) {
  EXPECT_THROW(prober->peer_transfer("GPU-absent", 1024), Unsupported);
  EXPECT_THROW(prober->memory(Traffic::copy, 4 * gpu.memory_bytes), OutOfMemory);
  EXPECT_TRUE(prober->gemm(plan::Precision::fp32, 333)->correct());
}

}  // namespace
}  // namespace scalebench::device
