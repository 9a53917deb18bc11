#pragma once

#include "kernels/common/pack.cuh"
#include "kernels/common/reduce.cuh"
#include "kernels/transformer/hopper/pingpong_gemm.cuh"

// Stores a warp's 32 x 128 values as an Fp8Copy and as its transpose, through the warp's last box.
namespace scalebench::kernels::pingpong {

struct Fp8Outputs {
  explicit Fp8Outputs(const GeluOutputs& outputs)
      : map(tile_map(outputs.copy.y, kWarpRows, false)),
        copy(outputs.copy),
        transposed(outputs.transposed) {}

  CUtensorMap map;
  Fp8Copy copy;
  View transposed;
};

template <Type Format>
class Fp8Tile {
 public:
  static constexpr int kBox = 2;

  __device__ explicit Fp8Tile(const Fp8Outputs& outputs) : outputs_(outputs) {}

  // Of the values that have already been divided by the scale.
  __device__ void put(const Warp& warp, int m, int j, float first, float second) {
    largest_ = fmaxf(largest_, fmaxf(fabsf(first), fabsf(second)));
    const int g = warp.lane / 4;
    char* to = warp.boxes[kBox] + (8 * m + g) * kRowBytes + (j / 2 ^ g) * 16 + j % 2 * 8;
    reinterpret_cast<std::uint16_t*>(to)[warp.lane % 4] =
        Format == Type::e4m3 ? ptx::cvt_e4m3x2(second, first) : ptx::cvt_e5m2x2(second, first);
  }

  __device__ void store(const Warp& warp) const {
    store_tile(warp.boxes[kBox], outputs_.map, warp.left, warp.top);
    __syncwarp();
    // ldmatrix transposes pairs of channels. It gives lane 4g + q the tokens 8q to 8q + 7 of pair
    // g. Each q takes its tokens in another order, which avoids bank conflicts.
    const int q = warp.lane % 4;
    const int run = warp.lane % 8 / 2;
    const int row = 8 * run + 2 * (warp.lane / 8 ^ run) + warp.lane % 2;
    const unsigned from = ptx::cvta_shared(warp.boxes[kBox]) + row * kRowBytes;
    const int pitch = outputs_.transposed.c;
    const int token = warp.top + 8 * q;
    auto* to = outputs_.transposed.as<char>() + (warp.left + warp.lane / 4 * 2) * pitch + token;
#pragma unroll
    for (int piece = 0; piece < kRowBytes / 16; ++piece) {
      unsigned pairs[4];
      ptx::ldmatrix<true>(pairs, from + (piece ^ row % 8) * 16);
#pragma unroll
      for (int which = 0; which < 2; ++which) {
        const unsigned selector = (q % 2 == 0 ? 0x6420 : 0x2064) + which * 0x1111;
        const unsigned one = __byte_perm(pairs[0], pairs[1], selector);
        const unsigned other = __byte_perm(pairs[2], pairs[3], selector);
        if (token >= pitch) continue;
        *reinterpret_cast<uint2*>(to + (16 * piece + which) * pitch) =
            q < 2 ? uint2{one, other} : uint2{other, one};
      }
    }
  }

  __device__ void finish_block() const {
    const float largest = warp_reduce(largest_, Largest{}) * *outputs_.copy.scale;
    if (threadIdx.x % kWarpSize != 0) return;
    // Floats that are not negative have the order of their bits.
    atomicMax(reinterpret_cast<unsigned*>(outputs_.copy.largest), __float_as_uint(largest));
  }

 private:
  const Fp8Outputs& outputs_;
  float largest_ = 0;
};

}  // namespace scalebench::kernels::pingpong
