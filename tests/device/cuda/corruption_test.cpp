#include <cuda_runtime_api.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "check/tampered_step.hpp"
#include "check/worker/replay.hpp"
#include "device/cuda/on_gpu.hpp"
#include "device/pattern_memory.hpp"
#include "device/training.hpp"
#include "model/catalogue.hpp"

namespace scalebench::test {
namespace {

using GpuCorruption = OnGpu;

TEST_F(GpuCorruption, ThePatternTestLocatesOneFlippedBit) {
  constexpr std::size_t kWords = 50'000'001;
  const auto memory = device::allocate_cuda_words(kWords);
  for (const kernels::Pattern pattern : {kernels::Pattern{0}, kernels::Pattern{~0ULL, true}}) {
    memory->write(pattern);
    EXPECT_EQ(memory->compare(pattern).words, 0);
    const std::uint64_t flipped = pattern_word(pattern, kWords - 1) ^ (1ULL << 40);
    ASSERT_EQ(cudaMemcpy(memory->words() + kWords - 1, &flipped, sizeof flipped, cudaMemcpyDefault),
              cudaSuccess);
    ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    const kernels::PatternErrors errors = memory->compare(pattern);
    EXPECT_EQ(errors.words, 1);
    EXPECT_EQ(errors.first_word, kWords - 1);
    EXPECT_EQ(errors.bits, 1ULL << 40);
  }
}

TEST_F(GpuCorruption, AReplayLocatesOneFlippedBitAndNothingElse) {
  const plan::Workload workload{
      .precision = plan::Precision::fp16, .kernels = plan::Kernels::portable, .batch_size = 32};
  TamperedStep step(gpu->load(plan::make_plan(model::make_model("resnet50"), workload,
                                              gpu->abilities(workload), {}),
                              nullptr),
                    flip_in_dgrad("layer2.1.conv2", 6, 123'456, 0));
  device::settle_loss_scale(step, no_progress);
  EXPECT_GE(check::replayed_share(step.plan()), 0.6);
  EXPECT_THAT(check::replay_step(step, no_progress).differences, testing::IsEmpty());
  EXPECT_THAT(check::replay_step(step, no_progress).differences,
              testing::ElementsAre(testing::HasSubstr("layer2.1.conv2 conv_data_gradient")));

  // Whole words, a tail, and no alignment.
  plan::Tensor view = step.plan().state.weights;
  view.type = plan::DataType::u8;
  for (const int offset : {0, 8, 3}) {
    view.offset += offset;
    view.c = view.stored_channels = 10'000'000 + offset % 8 + offset / 2;
    EXPECT_EQ(step.checksum(view), step.Executable::checksum(view));
  }
}

TEST_F(GpuCorruption, ATransformersReplayFindsNothing) {
  const plan::Workload workload{
      .precision = plan::Precision::fp16, .kernels = plan::Kernels::portable, .batch_size = 8};
  for (const char* name : {"gpt2", "vit_b_16"}) {
    const auto step = gpu->load(
        plan::make_plan(model::make_model(name), workload, gpu->abilities(workload), {}), nullptr);
    device::settle_loss_scale(*step, no_progress);
    EXPECT_GE(check::replayed_share(step->plan()), 0.6) << name;
    EXPECT_THAT(check::replay_step(*step, no_progress).differences, testing::IsEmpty()) << name;
  }
}

}  // namespace
}  // namespace scalebench::test
