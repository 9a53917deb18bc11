#include "kernels/conv/epilogue.cuh"
#include "kernels/transformer/hopper/activation_epilogue.cuh"

// GELU and its gradient, as epilogues of the wide GEMM. They overwrite their outputs, and the
// gradient adds to its sums with atomics.
namespace scalebench::kernels {
namespace {

using namespace wide;

constexpr float kLinear = 0.7978845608F;  // sqrt(2 / pi)
constexpr float kCubic = kLinear * 0.044715F;

__device__ float gelu_tanh(float x) { return ptx::tanh_approx(x * (kLinear + kCubic * (x * x))); }

__device__ float approximate_slope(float x) {
  const float t = gelu_tanh(x);
  return x * (0.5F * kLinear + 1.5F * kCubic * (x * x)) * (1 - t * t) + (0.5F * t + 0.5F);
}

template <class F>
struct Forward : ActivationEpilogue<F, false> {
  using Base = ActivationEpilogue<F, false>;
  using Base::Base, Base::a, Base::result, typename Base::T;
  static constexpr int kPieces = 2 * kChunks;

  __device__ __forceinline__ void piece(int piece, Boxes& boxes, const Places& at, Chunks& all) {
    Chunk& words = all[piece / 2];
    if (at.chunk(piece / 2).left >= a.channels) return;
    if (piece % 2 == 0) {
      boxes.await_writes<1>();
      return boxes.write(0, words, a.x, at.chunk(piece / 2));
    }
#pragma unroll
    for (int n = 0; n < kSide / 4; ++n) {
      // Past the last token, the transpose and the largest value need zeros.
      const bool inside = sizeof(F) > 1 || at.own.top + row_of_thread(n % 2) < a.tokens;
      float y[2];
      for (const int i : {0, 1}) {
        const float x = half_of<T>(words[n], i);
        const float part = (inside ? 0.5F * result.factor : 0) * x;
        y[i] = part * gelu_tanh(x) + part;
      }
      words[n] = result.word(y[0], y[1]);
    }
    boxes.await_writes<1>();
    result.write(boxes, 1, words, at.chunk(piece / 2));
  }
};

// Outside x, both v and x are zero.
template <class F>
struct Gradient : ActivationEpilogue<F, true> {
  using Base = ActivationEpilogue<F, true>;
  using Base::Base, Base::a, Base::result, typename Base::T;
  static constexpr int kPieces = kChunks;

  __device__ void start_block(Boxes& boxes, Corner first) const {
    start_reading(boxes, a.x, first);
  }

  __device__ __forceinline__ void piece(int chunk, Boxes& boxes, const Places& at, Chunks& all) {
    Chunk& words = all[chunk];
    read_ahead(boxes, a.x, at, chunk);
    if (at.chunk(chunk).left >= a.channels) return boxes.sync();  // all must see each read arrive
    if (chunk == 0 && keeps_sums(at.own) && at.own.left != sums_left) {
      add_sums();
      sums_left = at.own.left;
    }
    float columns[kSide / 4];
#pragma unroll
    for (int k = 0; k < kSide / 16; ++k) {
      unsigned x[4];
      boxes.read(chunk % 2, k, x);
#pragma unroll
      for (int n = 4 * k; n < 4 * k + 4; ++n) {
        float dx[2];
        for (const int i : {0, 1}) {
          dx[i] =
              half_of<T>(words[n], i) * result.factor * approximate_slope(half_of<T>(x[n % 4], i));
          columns[n / 2 * 2 + i] = n % 2 == 0 ? dx[i] : columns[n / 2 * 2 + i] + dx[i];
        }
        words[n] = result.word(dx[0], dx[1]);
      }
    }
    float totals[2]{};
    add_over_rows(columns, totals);
    // Through shared memory, which makes the atomics four times fewer.
    auto& of_warps = shared_memory().column_sums[boxes.group()];
    const int thread = threadIdx.x % kWarpgroup;
    boxes.sync();
    of_warps[thread / kWarpSize][thread % kWarpSize] = {totals[0], totals[1]};
    result.write(boxes, chunk % 2, words, at.chunk(chunk));
    if (!keeps_sums(at.own)) return;
    for (const auto& of_warp : of_warps) {
      sums[chunk] += reinterpret_cast<const float*>(of_warp)[thread % kSide];
    }
  }

  // In a narrow layer, atomics after every tile would queue up on a few lines of the cache. So half
  // the threads keep the sums of an even column of tiles, and half those of an odd one, until the
  // block moves on to another.
  __device__ static bool keeps_sums(Corner tile) {
    return tile.left / kColumns % 2 == threadIdx.x / kSide % 2;
  }

  __device__ void add_sums() {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const int column = sums_left + chunk * kSide + threadIdx.x % kSide;
      if (sums_left >= 0 && column < a.channels) {
        atomicAdd(a.sums + column, double{__fdividef(sums[chunk], result.factor)});
      }
      sums[chunk] = 0;
    }
  }

  __device__ void finish_block() {
    add_sums();
    Base::finish_block();
  }

  float sums[kChunks]{};
  int sums_left = -1;
};

}  // namespace

void gemm_gelu(const GemmFactors& factors, const View& x, const ActivationOutputs& outputs,
               const Queue& queue) {
  with_factor_type<__nv_fp8_e4m3>(
      factors, [&](auto value) { run<Forward<decltype(value)>>(factors, {x, outputs}, queue); });
}

void gemm_gelu_gradient(const GemmFactors& factors, const View& x, const ActivationOutputs& outputs,
                        double* sums, const Queue& queue) {
  with_factor_type<__nv_fp8_e5m2>(factors, [&](auto value) {
    run<Gradient<decltype(value)>>(factors, {x, outputs, sums}, queue);
  });
}

}  // namespace scalebench::kernels
