#pragma once

#include "kernels/conv/hopper/conv1x1_epilogue.cuh"

// The consumer warps of the fused 1x1 convolution: the main loop, and then the epilogue.
namespace scalebench::kernels::hopper::conv1x1 {

template <class S>
class Consumer {
  using T = typename S::T;
  using Next = typename TileEpilogue<S>::Next;

 public:
  // As members, the feed and the epilogue that refers to it would end up in local memory.
  __device__ Consumer(const Maps& maps, const FusedConv1x1& a, Feed& feed,
                      TileEpilogue<S>& epilogue, int left)
      : maps_(maps), a_(a), shared_(feed.shared), left_(left), feed_(feed), epilogue_(epilogue) {}

  __device__ void run() {
    epilogue_.load_terms();
    if (holds_weights()) ptx::mbarrier_wait(shared_.weights_arrived, 0);
    for (int top = feed_.next_tile(); top != kNoTile; top = feed_.next_tile()) {
      run_row(top + feed_.warp * kWarpRows);
    }
    epilogue_.finish_block();
  }

 private:
  __device__ bool holds_weights() const { return S::kNextChannels == 0 && maps_.held_slots > 0; }

  __device__ void run_row(int top) {
    if (a_.addend_stride > 1) epilogue_.locate_sparse_addend(top);
    Next next;
    if constexpr (S::kNextChannels == 0) {
      run_tile(top, left_, next);
    } else {
#pragma unroll 1
      for (int left = 0; left < a_.y.c; left += S::kColumns) run_tile(top, left, next);
      epilogue_.finish_next_y(next, top);
    }
  }

  __device__ void run_tile(int top, int left, Next& next) {
    typename TileEpilogue<S>::MaskWords bits;
    epilogue_.load_relu_mask(bits, top, left);
    float v[S::kColumns / 2] = {};
    bool add = false;
    int held_slot = feed_.at.slots;
#pragma unroll 1
    for (bool extra = static_cast<bool>(a_.extra_x);; extra = false, add = true) {
      run_main_loop(v, extra ? a_.extra_x.c : a_.x.c, add, held_slot);
      if (!extra) break;
#pragma unroll
      for (float& value : v) value *= a_.extra_factor;
    }

    epilogue_.finish_tile(v, bits, top, left, next);
  }

  __device__ void run_main_loop(float (&v)[S::kColumns / 2], int depth, bool add, int& held_slot) {
    Cursor<kSlots> used = feed_.at;
    const auto release_step = [&] {
      shared_.ring.release(used);
      if (holds_weights()) return;
#pragma unroll
      for (int i = 0; i < S::kWeightSlots; ++i) shared_.ring.release(used);
    };
    ptx::fence_operand(v);
    for (int k = 0; k < depth; k += S::kChunk) {
      const std::uint64_t x = swizzled_descriptor(feed_.take() + feed_.warp / 4 * (kSlotBytes / 2));
      std::uint64_t weights[S::kWeightSlots];
#pragma unroll
      for (std::uint64_t& part : weights) {
        part = swizzled_descriptor(holds_weights() ? shared_.slots[held_slot++] : feed_.take());
      }
      ptx::wgmma_fence();
#pragma unroll
      for (int unit = 0; unit < kRowBytes / 16; unit += 2) {
#pragma unroll
        for (int i = 0; i < S::kWeightSlots; ++i) {
          ptx::wgmma_ss<T, S::kWgmmaColumns>(v + 64 * i, x + unit, weights[i] + unit,
                                             add || k > 0 || unit > 0);
        }
      }
      ptx::wgmma_commit_group();
      ptx::wgmma_wait_group<1>();
      if (k > 0) release_step();
    }
    ptx::wgmma_wait_group<0>();
    ptx::fence_operand(v);
    release_step();
  }

  const Maps& maps_;
  const FusedConv1x1& a_;
  Shared& shared_;
  const int left_;
  Feed& feed_;
  TileEpilogue<S>& epilogue_;
};

}  // namespace scalebench::kernels::hopper::conv1x1
