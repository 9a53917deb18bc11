#pragma once

#include "kernels/conv/hopper/pipeline.cuh"
#include "kernels/conv/prologue.cuh"

// The shared prologue, in place on a swizzled tile that TMA has filled. Where the tensor cores are
// the limit, the helper warps run it. Where memory is, the consumers have the time.
namespace scalebench::kernels::hopper {

template <class T>
inline constexpr int kRowRuns = kRowBytes / (kRun * sizeof(T));

template <class T>
__device__ RawPack<T, kRun> load_run(const char* tile, int row, int run) {
  constexpr int kUnits = sizeof(T) / 2;
  RawPack<T, kRun> values;
#pragma unroll
  for (int i = 0; i < kUnits; ++i) {
    reinterpret_cast<uint4*>(&values.words)[i] =
        *reinterpret_cast<const uint4*>(tile + swizzled(row, kUnits * run + i));
  }
  return values;
}

// wgmma would only cut an f32 short, so it is rounded to TF32 here.
template <class T>
__device__ void store_run_if(bool wanted, char* tile, int row, int run, const float (&v)[kRun]) {
  constexpr int kUnits = sizeof(T) / 2;
  Pack<T, kRun> rounded = pack_of<T>(v);
#pragma unroll
  for (int i = 0; i < kUnits; ++i) {
    uint4 words = reinterpret_cast<const uint4*>(&rounded)[i];
    if constexpr (kUnits == 2) {
      words = {ptx::cvt_tf32(words.x), ptx::cvt_tf32(words.y), ptx::cvt_tf32(words.z),
               ptx::cvt_tf32(words.w)};
    }
    ptx::store_shared_if(wanted, ptx::cvta_shared(tile) + swizzled(row, kUnits * run + i), words);
  }
}

// Bits [first, end), for any two numbers.
__device__ inline unsigned bits_between(int first, int end) {
  const auto below = [](int count) { return __funnelshift_lc(~0U, 0, max(count, 0)); };
  return below(end) & ~below(first);
}

// A thread's rows of a tile, which lie evenly apart in the tile and in memory.
struct Strip {
  int row, row_step;
  int index, index_step;  // of a row's first value
  int count;              // the same for the whole warp, and at most 32
  unsigned inside;        // a bit for each row that is not padding
  unsigned kept;          // and for each that this tile stores
};

// One of the helper threads. It has the same run of channels in every row.
template <class T, class Arguments>
class TileHelper {
  static constexpr int kRuns = kRowRuns<T>;
  static constexpr int kChannels = kRuns * kRun;
  static constexpr bool kForward = std::is_same_v<Arguments, Normalize>;

 public:
  static constexpr int kGroups = kHelperThreads / kRuns;
  using Table = float[kTermsOf<Arguments> * kChannels];

  __device__ TileHelper(const Arguments& a, int thread) : a_(a), thread_(thread) {}

  // By all helpers. The table may be filled again after the next call.
  __device__ void take_channels(int first, bool leads, float* table) {
    make_terms<T>(a_, table, kChannels, first, leads, thread_, kHelperThreads);
    sync_helpers();
    terms_ = Terms<Arguments>(table, kChannels, thread_ % kRuns * kRun);
  }

  // Which of the groups of threads that share a row this one is in.
  __device__ int group() const { return thread_ / kRuns; }

  // `tile` holds x, or g. Then `norm_x` holds the norm's input, and there is no ReLU mask. A warp
  // is alone on its scheduler, so only AtOnce rows with no branch between them hide its waits.
  template <int AtOnce>
  __device__ void run(char* tile, const char* norm_x, Strip strip) const {
    const int run = thread_ % kRuns;
    strip.kept &= strip.inside;
#pragma unroll 1
    for (int first = 0; first < strip.count; first += AtOnce) {
      RawPack<T, kRun> own[AtOnce], x[AtOnce];
#pragma unroll
      for (int i = 0; i < AtOnce; ++i) {
        own[i] = x[i] = {};
        if ((strip.inside & 1U << i) == 0) continue;
        own[i] = load_run<T>(tile, strip.row + i * strip.row_step, run);
        if constexpr (!kForward) x[i] = load_run<T>(norm_x, strip.row + i * strip.row_step, run);
      }
#pragma unroll
      for (int i = 0; i < AtOnce; ++i) {
        float v[kRun];
        if constexpr (kForward) {
          normalize_run(a_, terms_, own[i], v);
        } else {
          form_gradient_run(terms_, own[i], x[i], ~0U, v);
        }
        store_run_if<T>((strip.inside & 1U << i) != 0, tile, strip.row + i * strip.row_step, run,
                        v);
        keep_run<T>(a_, strip.index + i * strip.index_step + run * kRun, v,
                    (strip.kept & 1U << i) != 0);
      }
      strip.row += AtOnce * strip.row_step;
      strip.index += AtOnce * strip.index_step;
      strip.inside >>= AtOnce;
      strip.kept >>= AtOnce;
    }
  }

 private:
  const Arguments& a_;
  const unsigned thread_;
  Terms<Arguments> terms_;
};

// A consumer warp forms dy for 16 pixels from `top` on, and 64 channels from `left` on, in 16 bits.
template <class T, bool Stored>
class WarpGradient {
  static constexpr int kRows = 4;  // of a thread

 public:
  // Early, so that other work hides the wait for the ReLU mask.
  __device__ void fetch(const NormalizeGradient& a, int top, int left) {
    index_ = (top + threadIdx.x % 32 / 8) * a.g.c + left + threadIdx.x % 8 * kRun;
    rows_ = left < a.g.c ? a.g.pixels() - top - threadIdx.x % 32 / 8 : 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      passes_[i] = 4 * i < rows_ ? passing_bits(a, (index_ + 4 * i * a.g.c) & ~7) : 0;
    }
  }

  // g and x are the warp's own rows. `table` starts at the terms of `left`.
  __device__ void form(const NormalizeGradient& a, const float* table, int count, char* g,
                       const char* x, bool keeps = false) const {
    const int run = threadIdx.x % 8;
    const Terms<NormalizeGradient> terms(table, count, run * kRun);
    const int row = threadIdx.x % 32 / 8;
    RawPack<T, kRun> own_g[kRows], own_x[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      own_g[i] = load_run<T>(g, row + 4 * i, run);
      own_x[i] = load_run<T>(x, row + 4 * i, run);
    }
    const auto form_rows = [&](auto passes_of) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        float dy[kRun];
        form_gradient_run(terms, own_g[i], own_x[i], passes_of(i), dy);
        store_run_if<T>(4 * i < rows_, g, row + 4 * i, run, dy);
        if constexpr (Stored) keep_run<T>(a, index_ + 4 * i * a.g.c, dy, keeps && 4 * i < rows_);
      }
    };
    if (a.relu_mask) {
      form_rows([&](int i) { return passes_[i]; });
    } else {
      form_rows([](int /*i*/) { return ~0U; });
    }
  }

 private:
  int index_ = 0;
  int rows_ = 0;  // from the thread's first to the last pixel
  unsigned passes_[kRows];
};

}  // namespace scalebench::kernels::hopper
