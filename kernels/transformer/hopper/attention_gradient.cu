#include "kernels/transformer/hopper/attention_gradient.hpp"

#include <algorithm>

#include "kernels/common/pack.cuh"
#include "kernels/conv/epilogue.cuh"
#include "kernels/conv/hopper/pipeline.cuh"

// Attention's gradient as one persistent kernel, by the method of FlashAttention-3 (Shah and
// others, 2024). It overwrites dqkv, and adds to the sums with atomics.
//
// A block owns whole heads, so dq needs no atomics, and no passes before or after. It takes 128
// keys at a time, and sets them against each 128 queries that see them:
//
//                      128 queries
//                    +-------------+
//   warpgroup 0's 64 | transpose(p)|   dv += transpose(p) . dy and dk += transpose(ds) . q
//   keys, and 1's    | and of ds   |   stay in registers. ds goes through shared memory, and each
//                    +-------------+   warpgroup finds ds . k for 64 of the queries.
//
// Between two groups of keys, each thread keeps its part of dq in the workspace.
namespace scalebench::kernels {
namespace {

using namespace hopper;
using ptx::kLog2OfE;

constexpr int kHeadSize = 64;
constexpr int kGroup = 128;  // of keys, or of queries
constexpr int kMostTokens = 2048;
constexpr int kTileBytes = kGroup * kRowBytes;
constexpr int kWarpRows = 16;
constexpr int kConsumers = 2 * kWarpgroup;
constexpr float kScale = 0.125F;  // 1 / sqrt(kHeadSize)

enum Part : std::uint8_t { kQueries, kKeys, kValues };

struct Shared {
  struct {
    char k[kTileBytes], v[kTileBytes];
  } keys[2];
  struct {
    char q[kTileBytes], dy[kTileBytes], y[kTileBytes];
  } queries[2];
  char ds[2][kTileBytes];  // a row for each key, in two halves of the queries
  char staging[kConsumerWarps][kWarpRows * kRowBytes];
  float log2_sums[kMostTokens];
  float means[kMostTokens];  // dy . y
  Ring<2> key_ring, query_ring;
  Ring<1> ds_ring;  // only says when ds has been read
};

struct Arguments {
  CUtensorMap qkv, y, dy;
  AttentionGradient of;
  float4* partial_dq;
  int tokens, groups;
};

__device__ void produce(const Arguments& a, Shared& shared) {
  Cursor<2> keys, queries;
  for (int head = blockIdx.x; head < a.of.y.n * a.of.heads; head += gridDim.x) {
    const auto load = [&](char* to, const CUtensorMap& map, Part part, int group, Mbarrier& full) {
      ptx::tma_load_3d(ptx::cvta_shared(to), map, part * a.of.y.c + head % a.of.heads * kHeadSize,
                       group * kGroup, head / a.of.heads, full);
    };
    for (int j = 0; j < a.groups; ++j, keys.advance()) {
      Mbarrier& of_keys = shared.key_ring.claim(keys);
      ptx::mbarrier_arrive_expect_tx(of_keys, 2 * kTileBytes);
      load(shared.keys[keys.slot].k, a.qkv, kKeys, j, of_keys);
      load(shared.keys[keys.slot].v, a.qkv, kValues, j, of_keys);
      for (int i = a.of.causal ? j : 0; i < a.groups; ++i, queries.advance()) {
        Mbarrier& full = shared.query_ring.claim(queries);
        ptx::mbarrier_arrive_expect_tx(full, (j == 0 ? 3 : 2) * kTileBytes);
        load(shared.queries[queries.slot].q, a.qkv, kQueries, i, full);
        load(shared.queries[queries.slot].dy, a.dy, kQueries, i, full);
        if (j == 0) load(shared.queries[queries.slot].y, a.y, kQueries, i, full);
      }
    }
  }
}

// A warpgroup's 64 rows, as wgmma accumulates them, and as it takes them for a factor.
using Scores = float[kGroup / 2];
using Vectors = float[kHeadSize / 2];
using Factor = unsigned[kGroup / 16][4];

template <class T>
class Consumer {
 public:
  __device__ Consumer(const Arguments& a, Shared& shared) : a_(a), shared_(shared) {}

  __device__ void run() {
    for (head_ = blockIdx.x; head_ < a_.of.y.n * a_.of.heads; head_ += gridDim.x) {
#pragma unroll 1
      for (int j = 0; j < a_.groups; ++j) {
        Vectors dk{}, dv{};
        shared_.key_ring.await(keys_);
#pragma unroll 1
        for (int i = a_.of.causal ? j : 0; i < a_.groups; ++i) add_queries(i, j, dk, dv);
        shared_.key_ring.release(keys_);
        store_rows<kKeys>(dk, j);
        store_rows<kValues>(dv, j);
      }
      add_sums();
    }
  }

 private:
  __device__ void add_queries(int i, int j, Vectors& dk, Vectors& dv) {
    const auto& keys = shared_.keys[keys_.slot];
    const auto& queries = shared_.queries[queries_.slot];
    // Queries past the end get a probability of zero.
    const int query = i * kGroup + thread() / 2;
    const float log_sum =
        j == 0 && query < a_.tokens ? __ldg(a_.of.log_sums + head_ * a_.tokens + query) : INFINITY;
    shared_.query_ring.await(queries_);
    Scores s, dp;
    start_scores(s, keys.k, queries.q);
    start_scores(dp, keys.v, queries.dy);
    if (j == 0) note_queries(query, log_sum, queries.y, queries.dy);

    ptx::wgmma_wait_group<1>();
    ptx::fence_operand(s);
    if ((a_.of.causal && i == j) || (j + 1) * kGroup > a_.tokens) mask(s, i, j);
    for_pairs(shared_.log2_sums, i, [&](int at, float2 log2_sums) {
      s[at] = ptx::ex2_ftz(s[at] * (kScale * kLog2OfE) - log2_sums.x);
      s[at + 1] = ptx::ex2_ftz(s[at + 1] * (kScale * kLog2OfE) - log2_sums.y);
    });
    ptx::wgmma_wait_group<0>();
    ptx::fence_operand(dp);
    Factor p, ds;
    for_pairs(shared_.means, i, [&](int at, float2 means) {
      p[at / 8][at % 8 / 2] = word_of<T>(s[at], s[at + 1]);
      ds[at / 8][at % 8 / 2] =
          word_of<T>(s[at] * (dp[at] - means.x), s[at + 1] * (dp[at + 1] - means.y));
    });

    start_adding(dv, p, queries.dy);
    float4* partial = a_.partial_dq + (blockIdx.x * a_.groups + i) * kPartialPacks * kConsumers;
    float4 before[kPartialPacks]{};
    if (j > 0) {
#pragma unroll
      for (int n = 0; n < kPartialPacks; ++n)
        before[n] = __ldcg(partial + n * kConsumers + thread());
    }
    share(ds);
    Vectors dq;
    start_dq(dq, keys.k);
    start_adding(dk, ds, queries.q);
    ptx::wgmma_wait_group<1>();
    ptx::fence_operand(dq);
    shared_.ds_ring.release(ds_);
    Vectors total;
#pragma unroll
    for (int n = 0; n < kPartialPacks; ++n) {
      total[4 * n] = dq[4 * n] + before[n].x;
      total[4 * n + 1] = dq[4 * n + 1] + before[n].y;
      total[4 * n + 2] = dq[4 * n + 2] + before[n].z;
      total[4 * n + 3] = dq[4 * n + 3] + before[n].w;
    }
    const bool complete = j == (a_.of.causal ? i : a_.groups - 1);
    if (!complete) {
#pragma unroll
      for (int n = 0; n < kPartialPacks; ++n) {
        __stcg(partial + n * kConsumers + thread(),
               float4{total[4 * n], total[4 * n + 1], total[4 * n + 2], total[4 * n + 3]});
      }
    }
    ptx::wgmma_wait_group<0>();
    ptx::fence_operand(dk);
    ptx::fence_operand(dv);
    shared_.query_ring.release(queries_);
    if (complete) store_rows<kQueries>(total, i);
  }

  // The warpgroup's rows of `of_keys`, times transpose(of_queries).
  __device__ void start_scores(Scores& scores, const char* of_keys, const char* of_queries) const {
    const std::uint64_t a = swizzled_descriptor(of_keys + warp_ / 4 * kTileBytes / 2);
    const std::uint64_t b = swizzled_descriptor(of_queries);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kHeadSize / 16; ++k) {
      ptx::wgmma_ss<T, kGroup>(scores, a + 2 * k, b + 2 * k, k > 0);
    }
    ptx::wgmma_commit_group();
  }

  __device__ static void start_adding(Vectors& sums, const Factor& weights, const char* vectors) {
    const std::uint64_t b = swizzled_descriptor(vectors);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kGroup / 16; ++k)
      ptx::wgmma_rs<T, true>(sums, weights[k], b + k * kRowBytes);
    ptx::wgmma_commit_group();
  }

  __device__ void start_dq(Vectors& dq, const char* keys) const {
    const std::uint64_t a = swizzled_descriptor(shared_.ds[warp_ / 4]);
    const std::uint64_t b = swizzled_descriptor(keys);
    ptx::wgmma_fence();
#pragma unroll
    for (int k = 0; k < kGroup / 16; ++k) {
      ptx::wgmma_ss<T, kHeadSize, Transposed::both>(dq, a + k * kRowBytes, b + k * kRowBytes,
                                                    k > 0);
    }
    ptx::wgmma_commit_group();
  }

  // Two threads share a query. The swizzle does not matter, since y and dy have the same.
  __device__ void note_queries(int query, float log_sum, const char* y, const char* dy) const {
    const int row = thread() / 2;
    float mean = 0;
#pragma unroll 2
    for (int piece = 0; piece < 4; ++piece) {
      const int at = row * kRowBytes + (thread() % 2 * 4 + (piece + row) % 4) * 16;
      RawPack<T, 8> of_y, of_dy;
      of_y.load(reinterpret_cast<const T*>(y + at));
      of_dy.load(reinterpret_cast<const T*>(dy + at));
#pragma unroll
      for (int n = 0; n < 8; ++n) mean += of_y[n] * of_dy[n];
    }
    mean += __shfl_xor_sync(kWholeWarp, mean, 1);
    if (thread() % 2 == 0) {
      shared_.means[query] = mean;
      shared_.log2_sums[query] = log_sum * kLog2OfE;
    }
    sync_consumers();
  }

  __device__ void mask(Scores& s, int i, int j) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int key = j * kGroup + warp_ * kWarpRows + 8 * half + lane() / 4;
      const int first_query = key >= a_.tokens ? kMostTokens : a_.of.causal ? key : 0;
      const int first_column = first_query - i * kGroup - lane() % 4 * 2;
#pragma unroll
      for (int n = 0; n < kGroup / 4; ++n) {
        if (n / 2 * 8 + n % 2 < first_column) s[n / 2 * 4 + 2 * half + n % 2] = -INFINITY;
      }
    }
  }

  // Calls use(the place of two adjacent Scores, their queries' entries in the table).
  template <class Use>
  __device__ static void for_pairs(const float* table, int i, Use use) {
    const auto* pairs = reinterpret_cast<const float2*>(table + i * kGroup) + lane() % 4;
#pragma unroll
    for (int n = 0; n < kGroup / 8; ++n) {
      const float2 pair = pairs[4 * n];
      use(4 * n, pair);
      use(4 * n + 2, pair);
    }
  }

  // For stmatrix: the columns 16k to 16k + 15 of 16 rows.
  __device__ static unsigned address_in(const char* rows, int k) {
    return ptx::cvta_shared(rows) + lane() % 16 * kRowBytes +
           ((2 * k + lane() / 16) ^ lane() % 8) * 16;
  }

  __device__ void share(const Factor& ds) const {
    shared_.ds_ring.claim(ds_);
#pragma unroll
    for (int k = 0; k < kGroup / 16; ++k) {
      ptx::stmatrix(address_in(shared_.ds[k / 4] + warp_ * kWarpRows * kRowBytes, k % 4), ds[k]);
    }
    ptx::fence_proxy_async();
    sync_consumers();
  }

  template <Part kPart>
  __device__ void store_rows(const Vectors& v, int group) {
    constexpr float kFactor = kPart == kValues ? 1 : kScale;
    char* staging = shared_.staging[warp_];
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
    const int top = group * kGroup + warp_ * kWarpRows;
    T* corner = a_.of.dqkv.as<T>() + (head_ / a_.of.heads * a_.tokens + top) * a_.of.dqkv.c +
                first_channel(kPart) + lane() % 8 * 8;
#pragma unroll
    for (int first = 0; first < kWarpRows; first += 4) {
      const int row = first + lane() / 8;
      if (top + row >= a_.tokens) continue;
      *reinterpret_cast<uint4*>(corner + row * a_.of.dqkv.c) =
          *reinterpret_cast<const uint4*>(staging + row * kRowBytes + (lane() ^ row) % 8 * 16);
    }

    if (a_.of.dqkv_sums == nullptr) return;
    float columns[kHeadSize / 4];
#pragma unroll
    for (int n = 0; n < kHeadSize / 4; ++n) {
      columns[n] = kFactor * (v[n / 2 * 4 + n % 2] + v[n / 2 * 4 + n % 2 + 2]);
    }
    add_over_rows(columns, sums_[kPart]);
  }

  __device__ void add_sums() {
    if (a_.of.dqkv_sums == nullptr) return;
#pragma unroll
    for (int n = 0; n < 6; ++n) {
      float& sum = sums_[n / 2][n % 2];
      atomicAdd(a_.of.dqkv_sums + first_channel(n / 2) + 2 * lane() + n % 2, double{sum});
      sum = 0;
    }
  }

  __device__ int first_channel(int part) const {
    return part * a_.of.y.c + head_ % a_.of.heads * kHeadSize;
  }
  __device__ static unsigned thread() { return threadIdx.x - kWarpgroup; }
  __device__ static int lane() { return threadIdx.x % 32; }

  static constexpr int kPartialPacks = kHeadSize / 8;  // of a thread

  const Arguments& a_;
  Shared& shared_;
  int warp_ = uniform(thread() / 32);
  int head_ = 0;
  Cursor<2> keys_, queries_;
  Cursor<1> ds_;
  float sums_[3][2]{};  // by Part
};

template <class T>
__global__ void __launch_bounds__(kBlockThreads, 1)
    attention_gradient_kernel(const __grid_constant__ Arguments a) {
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  shared.key_ring.initialize();
  shared.query_ring.initialize();
  shared.ds_ring.initialize();
  griddep_wait();
  if (is_producer()) {
    become_producer();
    if (threadIdx.x == 0) produce(a, shared);
  } else {
    become_consumer();
    Consumer<T>(a, shared).run();
  }
}

int tokens_of(const AttentionGradient& a) { return a.y.h * a.y.w; }

int blocks_for(const AttentionGradient& a, const Queue& queue) {
  return std::min(queue.multiprocessors, a.y.n * a.heads);
}

// Tokens past a sequence's end read as zero.
CUtensorMap head_map(const View& x) {
  return box_map(x.data, CU_TENSOR_MAP_DATA_TYPE_UINT16, {x.c, x.h * x.w, x.n},
                 {kHeadSize, kGroup, 1}, CU_TENSOR_MAP_SWIZZLE_128B);
}

}  // namespace

bool fits_attention_gradient(const AttentionGradient& a) {
  return is_16_bit(a.y.type) && a.y.c == a.heads * kHeadSize && tokens_of(a) <= kMostTokens;
}

std::size_t attention_gradient_workspace(const AttentionGradient& a, const Queue& queue) {
  return sizeof(float) * blocks_for(a, queue) * round_up(tokens_of(a), kGroup) * kHeadSize;
}

void attention_gradient(const AttentionGradient& a, void* workspace, const Queue& queue) {
  const Arguments arguments{head_map(a.qkv),
                            head_map(a.y),
                            head_map(a.dy),
                            a,
                            static_cast<float4*>(workspace),
                            tokens_of(a),
                            divide_up(tokens_of(a), kGroup)};
  with_16_bit_type(a.y.type, [&](auto value) {
    launch(attention_gradient_kernel<decltype(value)>,
           {blocks_for(a, queue), kBlockThreads, sizeof(Shared)}, queue, arguments);
  });
}

}  // namespace scalebench::kernels
