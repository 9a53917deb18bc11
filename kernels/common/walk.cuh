#pragma once

#include <algorithm>
#include <initializer_list>

#include "kernels/common/launch.cuh"
#include "kernels/common/pack.cuh"

// How the memory-bound kernels divide an activation. A block owns a span of channels over runs
// of pixels, and each thread keeps the same channels throughout, so that their coefficients and
// sums stay in registers. Blocks are independent, so none needs another to be resident.
namespace scalebench::kernels {

inline constexpr int kWide = 8;  // values that a thread moves at once, where shapes allow

struct Walk {
  int pixels = 0;
  Divisor area;
  Divisor lanes;  // threads side by side across a span
  Divisor spans;
  int runs = 0;
  int run_pixels = 0;
  int blocks_per_span = 0;  // each takes every n-th run
  bool backwards = false;

  [[nodiscard]] Grid grid() const { return {blocks_per_span * spans.value}; }
};

// The items that a thread takes from one run, and the most blocks that an SM is given.
struct Grain {
  int items;
  int blocks_per_multiprocessor;
  bool sums = false;  // then there is one wave, since every block ends in atomics
};

inline constexpr Grain kStreaming{4, 32};
inline constexpr Grain kGathering{1, 32};

// `depth` multiplies the fetches that a thread has in flight.
constexpr Grain summing_grain(int depth) { return {4 * depth, 4 / depth, true}; }

template <class T, int V, bool ChannelsLast>
class Walker {
 public:
  using Value = T;
  using Values = Pack<T, V>;
  static constexpr int kValues = V;
  static constexpr int kChannels = ChannelsLast ? V : 1;  // of one thread

  // The atomics of a span's blocks queue up in the L2 cache. So where spans are wide, a kernel that
  // sums has half the blocks, with twice the fetches in flight.
  static constexpr int kSummingDepth = kChannels > 1 ? 2 : 1;
  static constexpr Grain kSumming = summing_grain(kSummingDepth);
  static constexpr int kSummingBlocks = kSumming.blocks_per_multiprocessor;

  static Walk share_out(const View& view, Grain grain, const Queue& queue) {
    constexpr int kWidestSpan = 128;
    // With two spans, each has half the blocks.
    const int widest = grain.sums && view.c <= kWidestSpan ? kWidestSpan / 2 : kWidestSpan;
    int lanes = ChannelsLast ? std::min(view.c / V, widest / V) : 1;
    while (view.c / kChannels % lanes != 0) --lanes;
    const int spans = view.c / kChannels / lanes;
    const int pass = kThreads / lanes * (V / kChannels);
    const int most_blocks =
        std::max(grain.blocks_per_multiprocessor * queue.multiprocessors / spans, 1);
    const int passes = divide_up(view.pixels(), pass);
    // A small tensor is spread over all the SMs before any thread is given more.
    int items =
        std::clamp(passes * spans / queue.multiprocessors, 1, grain.items * (V == 1 ? 2 : 1));
    // Later waves take later runs, so that the walk as a whole still goes one way.
    if (!grain.sums) items *= divide_up(passes, most_blocks * items);
    const int runs = divide_up(passes, items);
    return {view.pixels(),
            Divisor(view.h * view.w),
            Divisor(lanes),
            Divisor(spans),
            runs,
            items * pass,
            divide_up(runs, divide_up(runs, most_blocks)),
            queue.last_image_first};
  }

  __device__ explicit Walker(const Walk& walk) : walk_(walk) {
    first_run_ = walk.spans.divide(blockIdx.x);
    row_ = walk.lanes.divide(threadIdx.x);
    rows_ = walk.lanes.divide(kThreads);
    lane_ = threadIdx.x - row_ * walk.lanes.value;
    span_start_ = (blockIdx.x - first_run_ * walk.spans.value) * span();
    griddep_wait();
  }

  // Which of a thread's channels its value i belongs to.
  __device__ static constexpr int channel_of(int i) { return ChannelsLast ? i : 0; }

  // True in one block for each channel.
  __device__ bool leads() const { return first_run_ == 0; }

  __device__ int index(const View& view, int image, int position) const {
    const int area = view.h * view.w;
    const int channel = span_start_ + lane_ * kChannels;
    return ChannelsLast ? (image * area + position) * view.stored_channels + channel
                        : (image * view.stored_channels + channel) * area + position;
  }

  __device__ int index(const View& view, int pixel) const {
    const int image = ChannelsLast ? 0 : walk_.area.divide(pixel);
    return index(view, image, pixel - image * walk_.area.value);
  }

  __device__ Values read(const View& view, int pixel) const {
    return load<V>(view.as<T>() + index(view, pixel));
  }

  __device__ void write(const View& view, int pixel, const float (&values)[V]) const {
    store(view.as<T>() + index(view, pixel), values);
  }

  // Calls apply(pixel, fetch(pixel)) for this thread's pixels, with Ahead fetches in flight.
  template <int Ahead, class Fetch, class Apply>
  __device__ void for_each(Fetch fetch, Apply apply) const {
    const int step = rows_ * (V / kChannels);
    if (row_ >= rows_) return;
    for (int run = first_run_; run < walk_.runs; run += walk_.blocks_per_span) {
      const int start = (walk_.backwards ? walk_.runs - 1 - run : run) * walk_.run_pixels;
      const int count = min(walk_.run_pixels, walk_.pixels - start);
      for (int first = row_ * (V / kChannels); first < count; first += Ahead * step) {
        decltype(fetch(0)) fetched[Ahead];
#pragma unroll
        for (int i = 0; i < Ahead; ++i) {
          if (first + i * step < count) fetched[i] = fetch(start + first + i * step);
        }
#pragma unroll
        for (int i = 0; i < Ahead; ++i) {
          if (first + i * step < count) apply(start + first + i * step, fetched[i]);
        }
      }
    }
  }

  // Enough fetches to keep 64 bytes a thread in flight, which hides the memory's latency.
  __device__ static constexpr int ahead(int tensors) {
    return std::clamp(64 / static_cast<int>(tensors * sizeof(Values)), 1, V == 1 ? 8 : 4);
  }

  // One thread calls make(channel, float (&)[N]) for each channel of the span, and every thread
  // gets the results for its own.
  template <int N, class Make>
  __device__ void share(float (&own)[N][kChannels], Make make) const {
    __shared__ __align__(16) float made[N][128];
    if (static_cast<int>(threadIdx.x) < span()) {
      float values[N];
      make(span_start_ + threadIdx.x, values);
#pragma unroll
      for (int k = 0; k < N; ++k) made[k][threadIdx.x] = values[k];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const auto pack = load<kChannels>(&made[k][lane_ * kChannels]);
#pragma unroll
      for (int i = 0; i < kChannels; ++i) own[k][i] = pack[i];
    }
  }

  // Adds up the threads' sums, and has one thread call take(channel, float (&)[N]) for each
  // channel.
  template <int N, class Take>
  __device__ void reduce(const float (&own)[N][kChannels], Take take) const {
    __shared__ __align__(16) float parts[N][kThreads * kChannels];
#pragma unroll
    for (int k = 0; k < N; ++k) store(&parts[k][threadIdx.x * kChannels], own[k]);
    __syncthreads();
    // Adjacent threads share a channel's rows.
    const int sharers = min(32, 1 << (31 - __clz(kThreads / span())));
    const int channel = threadIdx.x / sharers;
    const int sharer = threadIdx.x % sharers;
    float totals[N] = {};
    for (int row = sharer; row < rows_ && channel < span(); row += sharers) {
#pragma unroll
      for (int k = 0; k < N; ++k) totals[k] += parts[k][row * span() + channel];
    }
    for (int distance = sharers / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (int k = 0; k < N; ++k) totals[k] += __shfl_xor_sync(kWholeWarp, totals[k], distance);
    }
    if (sharer == 0 && channel < span()) take(span_start_ + channel, totals);
  }

 private:
  __device__ int span() const { return walk_.lanes.value * kChannels; }

  const Walk& walk_;
  int row_, rows_, lane_, span_start_, first_run_;
};

template <class W>
struct WalkerTag {
  using type = W;
};

// Calls `use` with the tag of the widest Walker that fits all the views; the first gives the type.
// Kernels that gather neighbouring pixels cannot take several pixels at once.
template <bool Gathers = false, class Use>
void with_walker(std::initializer_list<View> views, Use use) {
  const View& first = *views.begin();
  const bool channels_last = std::all_of(views.begin(), views.end(), [](const View& view) {
    return view.channels_last || view.h * view.w == 1;
  });
  const bool wide = std::all_of(views.begin(), views.end(), [&](const View& view) {
    const int run = channels_last ? view.c | view.stored_channels : view.h * view.w;
    return run % kWide == 0 && reinterpret_cast<std::uintptr_t>(view.data) % 16 == 0;
  });
  with_storage_type(first.type, [&](auto value) {
    using T = decltype(value);
    if (channels_last) {
      wide ? use(WalkerTag<Walker<T, kWide, true>>{}) : use(WalkerTag<Walker<T, 1, true>>{});
    } else {
      wide ? use(WalkerTag<Walker<T, (Gathers ? 1 : kWide), false>>{})
           : use(WalkerTag<Walker<T, 1, false>>{});
    }
  });
}

}  // namespace scalebench::kernels
