#pragma once

#include "kernels/conv/hopper/pipeline.cuh"
#include "kernels/conv/prologue.cuh"

// The shared prologue, in place on a swizzled tile that TMA has filled. Where the tensor cores are
// the limit, the helper warps run it. Where memory is, the consumers have the time.
namespace scalebench::kernels::hopper {

inline constexpr int kOutside = -1;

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
__device__ void store_run(char* tile, int row, int run, const float (&v)[kRun]) {
  if constexpr (sizeof(T) == 2) {
    store(reinterpret_cast<T*>(tile + swizzled(row, run)), v);
  } else {
    const auto rounded = [&](int i) { return ptx::cvt_tf32(__float_as_uint(v[i])); };
#pragma unroll
    for (int i = 0; i < kRun; i += 4) {
      *reinterpret_cast<uint4*>(tile + swizzled(row, 2 * run + i / 4)) = {
          rounded(i), rounded(i + 1), rounded(i + 2), rounded(i + 3)};
    }
  }
}

// Where a row of a tile lies in memory.
struct RowPlace {
  int index;  // of its first value, or negative if it is padding
  bool kept;  // this tile stores it
};

// One of the helper threads. It has the same run of channels in every row.
template <class T, class Arguments>
class TileHelper {
  static constexpr int kRuns = kRowRuns<T>;
  static constexpr int kChannels = kRuns * kRun;
  static constexpr bool kForward = std::is_same_v<Arguments, Normalize>;

 public:
  using Table = float[kTermsOf<Arguments> * kChannels];

  __device__ TileHelper(const Arguments& a, int thread) : a_(a), thread_(thread) {}

  // By all helpers. The table may be filled again after the next call.
  __device__ void take_channels(int first, bool leads, float* table) {
    make_terms<T>(a_, table, kChannels, first, leads, thread_, kHelperThreads);
    sync_helpers();
    terms_ = Terms<Arguments>(table, kChannels, thread_ % kRuns * kRun);
  }

  // `tile` holds x, or g. Then `norm_x` holds the norm's input, and there is no ReLU mask.
  template <class PlaceOf>
  __device__ void run(char* tile, const char* norm_x, int rows, PlaceOf place_of) const {
    constexpr int kStep = kHelperThreads / kRuns;
    constexpr int kAtOnce = 2;
    const int run = thread_ % kRuns;
#pragma unroll 1
    for (int first = thread_ / kRuns; first < rows; first += kAtOnce * kStep) {
      RawPack<T, kRun> own[kAtOnce], x[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kStep >= rows) continue;
        own[i] = load_run<T>(tile, first + i * kStep, run);
        if constexpr (!kForward) x[i] = load_run<T>(norm_x, first + i * kStep, run);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int row = first + i * kStep;
        const RowPlace place = place_of(row);
        float v[kRun];
        if constexpr (kForward) {
          normalize_run(a_, terms_, own[i], v);
        } else {
          form_gradient_run(terms_, own[i], x[i], ~0U, v);
        }
        if (row >= rows || place.index < 0) continue;
        store_run<T>(tile, row, run, v);
        if (place.kept) keep_run<T>(a_, place.index + run * kRun, v);
      }
    }
  }

 private:
  const Arguments& a_;
  const unsigned thread_;
  Terms<Arguments> terms_;
};

// A consumer warp forms dy for 16 pixels from `top` on, and 64 channels from `left` on, in 16 bits.
template <class T>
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
                       const char* x, bool keeps) const {
    const int run = threadIdx.x % 8;
    const Terms<NormalizeGradient> terms(table, count, run * kRun);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const int row = 4 * i + threadIdx.x % 32 / 8;
      float dy[kRun];
      form_gradient_run(terms, load_run<T>(g, row, run), load_run<T>(x, row, run), passes_[i], dy);
      if (4 * i >= rows_) continue;
      store_run<T>(g, row, run, dy);
      if (keeps) keep_run<T>(a, index_ + 4 * i * a.g.c, dy);
    }
  }

 private:
  int index_ = 0;
  int rows_ = 0;  // from the thread's first to the last pixel
  unsigned passes_[kRows];
};

}  // namespace scalebench::kernels::hopper
