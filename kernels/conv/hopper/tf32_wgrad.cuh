#pragma once

#include "kernels/conv/hopper/tf32_wgrad.hpp"
#include "kernels/conv/hopper/tile_prologue.cuh"

// What the TF32 wgrads share. A wgrad sums over pixels, so both factors arrive transposed, and
// wgmma cannot transpose TF32. So x is the left factor, which threads load into registers in any
// order. dy is the right factor, which three warps beside the producer transpose in shared memory.
// With a prologue, they form dy from g on the way.
//
// One wgmma takes a block of 8 pixels. It takes them in the order 0, 2, 4, 6, 1, 3, 5, 7, and takes
// channels in the same way, so that the loads of x are wide and have no bank conflicts.
namespace scalebench::kernels::hopper::tf32_wgrad {

inline constexpr int kBlockPixels = 8;
inline constexpr int kBoxChannels = kRowBytes / sizeof(float);  // of x
inline constexpr int kWarpChannels = 16;

struct alignas(1024) XBlock {
  // The warp's left factor, from the first or the second 16 channels.
  __device__ void load(unsigned (&factor)[4], int half) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int odd = 0; odd < 2; ++odd) {
      const int pixel = lane % 4 * 2 + odd;
      const uint2 pair = pairs[pixel][(half * 8 + lane / 4) ^ pixel * 2];
      factor[2 * odd] = pair.x;
      factor[2 * odd + 1] = pair.y;
    }
  }

  uint2 pairs[kBlockPixels][kBoxChannels / 2];  // swizzled
};

// It arrives as pixels x filters.
template <int Filters>
struct alignas(1024) DyBlock {
  // By one warp, in place, into wgmma's matrices of 8 filters x 4 pixels. change(filter, column)
  // may change the values of one filter on the way.
  template <class Change>
  __device__ void transpose(Change change) {
    const int lane = threadIdx.x % 32;
    float own[Filters / 32][kBlockPixels];
#pragma unroll
    for (int i = 0; i < Filters / 32; ++i) {
#pragma unroll
      for (int pixel = 0; pixel < kBlockPixels; ++pixel) {
        own[i][pixel] = values[pixel * Filters + 32 * i + lane];
      }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Filters / 32; ++i) {
      change(32 * i + lane, own[i]);
#pragma unroll
      for (int odd = 0; odd < 2; ++odd) {
        reinterpret_cast<float4*>(values)[64 * i + lane / 8 * 16 + odd * 8 + lane % 8] = {
            own[i][odd], own[i][2 + odd], own[i][4 + odd], own[i][6 + odd]};
      }
    }
  }

  // A wider right factor continues in the next blocks.
  __device__ std::uint64_t descriptor() const {
    return plain_descriptor(ptx::cvta_shared(values), 128, 256);
  }

  float values[kBlockPixels * Filters];
};

// Where the pixels of a DyBlock lie in memory.
struct BlockPlace {
  int index, pitch;  // of the block's first filter in its first pixel, and to the next pixel
  int pixels;        // that lie inside the tensor
  bool kept;         // this block of threads stores them
};

// A slot has `dy`, which holds g if there is a prologue. Then it also has `norm_x`. The slots pass
// through the helpers on their way to the consumers.
template <class Slot, int Slots>
struct TransposingRing {
  static constexpr int kBlocks = std::extent_v<decltype(Slot::dy)>;
  static constexpr int kFilters = sizeof(Slot::dy) / kBlocks / kBlockPixels / sizeof(float);

  __device__ void initialize(int consumer_warps) {
    transposed.initialize();
    ring.initialize(consumer_warps);
  }

  __device__ void transpose(Cursor<Slots>& at) {
    for_own_blocks(at, [&](Slot& slot, int block) {
      slot.dy[block].transpose([](int /*filter*/, float* /*column*/) {});
    });
  }

  // By all helpers, before `form`.
  __device__ void take_filters(const NormalizeGradient& norm, int first, bool leads) {
    make_terms<float>(norm, terms, kFilters, first, leads, threadIdx.x - 32, kHelperThreads);
    sync_helpers();
  }

  // `filters` of the block's lie inside the tensor. wgmma would only cut an f32 short, so dy is
  // rounded to TF32 after it is stored.
  template <class PlaceOf>
  __device__ void form(const NormalizeGradient& norm, Cursor<Slots>& at, int filters,
                       PlaceOf place_of) {
    for_own_blocks(at, [&](Slot& slot, int block) {
      const BlockPlace place = place_of(block);
      slot.dy[block].transpose([&](int filter, float* column) {
        const Terms<NormalizeGradient, 1> own(terms, kFilters, filter);
        const int pixels = filter < filters ? place.pixels : 0;
        float x[kBlockPixels];
#pragma unroll
        for (int pixel = 0; pixel < kBlockPixels; ++pixel) {
          x[pixel] = slot.norm_x[block].values[pixel * kFilters + filter];
        }
        const int kept = place.kept ? pixels : 0;
#pragma unroll
        for (int pixel = 0; pixel < kBlockPixels; ++pixel) {
          float dy[1];
          form_gradient_run<1, const float*>(own, column + pixel, x + pixel, ~0U, dy);
          keep_run<float>(norm, place.index + filter + pixel * place.pitch, dy, pixel < kept);
          column[pixel] =
              pixel < pixels ? __uint_as_float(ptx::cvt_tf32(__float_as_uint(dy[0]))) : 0;
        }
      });
    });
  }

  template <class Use>
  __device__ void for_own_blocks(Cursor<Slots>& at, Use use) {
    ring.await(at);
#pragma unroll 1
    for (int block = threadIdx.x / 32 - 1; block < kBlocks; block += kHelperWarps) {
      use(slots[at.slot], block);
    }
    transposed.give(at);
  }

  __device__ const Slot& take(Cursor<Slots>& at) {
    ring.await(at);
    transposed.await(at);
    const Slot& slot = slots[at.slot];
    at.advance();
    return slot;
  }

  Slot slots[Slots];
  float terms[kTermsOf<NormalizeGradient> * kFilters];
  Ring<Slots> ring;
  Handover<Slots> transposed;
};

// A prologue needs g as it is, and rounds dy itself.
inline CUtensorMapDataType dy_type(const NormalizeGradient& prologue) {
  return prologue.g ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32 : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
}

// Adds a warp's 16 channels x Filters sums of one tap to dw, with atomics.
template <int Filters>
__device__ void add_to_dw(const View& dw, const float* sums, int first_filter, int tap,
                          int first_channel) {
  const int lane = threadIdx.x % 32;
  const int channel = first_channel + lane / 4 * 2;
  if (channel >= dw.c) return;
#pragma unroll
  for (int i = 0; i < Filters / 4; ++i) {
    const int filter = first_filter + i / 2 * 8 + lane % 4 * 2 + i % 2;
    const float pair[] = {sums[i / 2 * 4 + i % 2], sums[i / 2 * 4 + i % 2 + 2]};
    if (filter < dw.n) {
      ptx::red_add<2>(dw.as<float>() + (filter * dw.h * dw.w + tap) * dw.c + channel, pair);
    }
  }
}

}  // namespace scalebench::kernels::hopper::tf32_wgrad
