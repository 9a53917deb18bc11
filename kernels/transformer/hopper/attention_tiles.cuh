#pragma once

#include "kernels/common/pack.cuh"
#include "kernels/conv/epilogue.cuh"
#include "kernels/conv/hopper/pipeline.cuh"
#include "kernels/transformer/hopper/attention_gradient.hpp"

// What the warpgroups of attention's gradient share.
namespace scalebench::kernels::attention {

using namespace hopper;

inline constexpr int kHeadSize = 64;
inline constexpr int kKeys = 128;    // of a step
inline constexpr int kQueries = 64;  // of a step
inline constexpr int kQuerySlots = 4;
inline constexpr int kWarpRows = 16;
inline constexpr int kKeyWarps = 8;
inline constexpr int kQueryWarps = 4;
inline constexpr float kScale = 0.125F;  // 1 / sqrt(kHeadSize)

enum Part : std::uint8_t { kOfQueries, kOfKeys, kOfValues };

// A warpgroup's 64 x 64 values, as wgmma accumulates them.
using Tile = float[32];

struct Shared {
  struct Keys {
    char k[kKeys * kRowBytes], v[kKeys * kRowBytes];
  } keys[2];
  struct Queries {
    char q[kQueries * kRowBytes], dy[kQueries * kRowBytes], y[kQueries * kRowBytes];
  } queries[kQuerySlots];
  char ds[2][kKeys * kRowBytes];  // a row for each key
  char staging[kKeyWarps + kQueryWarps][kWarpRows * kRowBytes];
  struct alignas(8) Terms {
    float log2_sums[kQueries], means[kQueries];  // a mean is dy . y
  } terms[kQuerySlots];
  Ring<2> key_ring, ds_ring;
  Ring<kQuerySlots> query_ring, terms_ring;
};

// A block's steps, in the order in which all its warpgroups take them.
struct Arguments {
  __device__ int heads() const { return of.y.n * of.heads; }
  __device__ int first_queries(int j) const { return of.causal ? j * kKeys / kQueries : 0; }
  __device__ int last_keys(int i) const { return of.causal ? i * kQueries / kKeys : key_steps - 1; }
  __device__ int first_channel(int head, int part) const {
    return part * of.y.c + head % of.heads * kHeadSize;
  }

  CUtensorMap keys, queries, y, dy;
  AttentionGradient of;
  float* partial_dq;  // for each block and query
  float* means;       // the same
  int tokens, key_steps, query_steps;
};

__device__ inline int lane() { return threadIdx.x % 32; }

// For stmatrix: the columns 16k to 16k + 15 of 16 rows.
__device__ inline unsigned address_in(const char* rows, int k) {
  return ptx::cvta_shared(rows) + lane() % 16 * kRowBytes +
         ((2 * k + lane() / 16) ^ lane() % 8) * 16;
}

// Stores a warp's 16 rows of one part of dqkv, and keeps their sums until the head ends.
template <class T, Part kPart>
class Rows {
 public:
  __device__ void store(const Arguments& a, const Tile& v, int head, int top, char* staging) {
    constexpr float kFactor = kPart == kOfValues ? 1 : kScale;
    __syncwarp();
#pragma unroll
    for (int k = 0; k < kHeadSize / 16; ++k) {
      unsigned words[4];
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        words[n] = word_of<T>(kFactor * v[8 * k + 2 * n], kFactor * v[8 * k + 2 * n + 1]);
      }
      ptx::stmatrix(address_in(staging, k), words);
    }
    __syncwarp();
    const int pitch = a.of.dqkv.c;
    const int corner = (head / a.of.heads * a.tokens + top) * pitch + a.first_channel(head, kPart);
#pragma unroll
    for (int first = 0; first < kWarpRows; first += 4) {
      const int row = first + lane() / 8;
      const auto piece =
          *reinterpret_cast<const uint4*>(staging + row * kRowBytes + (lane() ^ row) % 8 * 16);
      if (top + row >= a.tokens) continue;
      *reinterpret_cast<uint4*>(a.of.dqkv.as<T>() + corner + row * pitch + lane() % 8 * 8) = piece;
    }

    if (a.of.dqkv_sums == nullptr) return;
    float columns[kHeadSize / 4];
#pragma unroll
    for (int n = 0; n < kHeadSize / 4; ++n) {
      columns[n] = kFactor * (v[n / 2 * 4 + n % 2] + v[n / 2 * 4 + n % 2 + 2]);
    }
    add_over_rows(columns, sums_);
  }

  __device__ void add_sums(const Arguments& a, int head) const {
    if (a.of.dqkv_sums == nullptr) return;
    double* sums = a.of.dqkv_sums + a.first_channel(head, kPart) + 2 * lane();
    atomicAdd(sums, double{sums_[0]});
    atomicAdd(sums + 1, double{sums_[1]});
  }

 private:
  float sums_[2]{};
};

}  // namespace scalebench::kernels::attention
