#include "kernels/conv/epilogue.cuh"
#include "kernels/conv/hopper/halo_tiles.cuh"

// The forward pass and the dgrad of a halo convolution, as a persistent, warp-specialised kernel.
// It overwrites its output and adds to the sums. A dgrad is the same convolution, with the weights
// mirrored and their axes swapped.
//
// A block keeps all the weights in shared memory and owns every n-th tile. A warp owns 16 filters
// of a tile. The two consumer warpgroups take tiles in turn (ping-pong): one runs its epilogue
// while the tensor cores work for the other. With a prologue, the helper warps normalize each input
// before the consumers read it.
namespace scalebench::kernels {
namespace {

using namespace hopper;
using namespace halo;

constexpr int kTaps = 9;
constexpr int kTapBytes = kFilters * kRowBytes;
constexpr int kMaskPixelBytes = kFilters / 8;

struct Arguments {
  CUtensorMap x, y, addend, norm_x, relu_mask;
  Tiles tiles;
  View output;  // packed
  View weights;
  Epilogue epilogue;
  Normalize prologue;
};

// A tile takes one slot for its input, one for its addend, and one for the ReLU mask and the
// batch norm's input.
template <class S>
struct Shared {
  static constexpr int kSlots = S::kRows == 14 ? 6 : 5;
  static constexpr int kTileBytes = S::kPixels * kRowBytes;
  static constexpr int kSlotBytes = round_up(std::max(S::kInputBytes, kTileBytes), 1024);

  char weights[kTaps][kTapBytes];
  char slots[kSlots][kSlotBytes];
  char staging[2][kTileBytes];
  float totals[2][kFilters];
  alignas(16) TileHelper<__half, Normalize>::Table terms;
  Ring<kSlots> ring;
  Handover<kSlots> normalized;
};

template <class S>
__device__ void produce(const Arguments& a, Shared<S>& shared) {
  constexpr int kTileBytes = Shared<S>::kTileBytes;
  Cursor<Shared<S>::kSlots> at;
  const auto fill = [&](int bytes, auto load) {
    Mbarrier& full = shared.ring.claim(at);
    ptx::mbarrier_arrive_expect_tx(full, bytes);
    load(shared.slots[at.slot], full);
    at.advance();
  };
  const Epilogue& e = a.epilogue;
  for (int own = 0; own < a.tiles.own_count(); ++own) {
    const Place corner = a.tiles.corner_of(own);
    fill(S::kInputBytes, [&](char* to, Mbarrier& full) { S::load(to, a.x, corner, full); });
    if (e.addend) {
      fill(kTileBytes, [&](char* to, Mbarrier& full) {
        load_box(ptx::cvta_shared(to), a.addend, corner, full);
      });
    }
    if (!e.relu_mask) continue;
    fill(S::kPixels * kMaskPixelBytes + (e.gradient_sums.x ? kTileBytes : 0),
         [&](char* to, Mbarrier& full) {
           if (e.gradient_sums.x) load_box(ptx::cvta_shared(to), a.norm_x, corner, full);
           load_runs(to + kTileBytes, a.relu_mask, kMaskPixelBytes, corner, full);
         });
  }
}

// A tile stores its own pixels, and not its halo.
template <class T, class S>
__device__ void normalize_inputs(const Arguments& a, Shared<S>& shared) {
  constexpr int kAcross = kColumns + 2;
  TileHelper<T, Normalize> helper(a.prologue, threadIdx.x - 32);
  const int column = helper.group();
  helper.take_channels(0, blockIdx.x == 0, shared.terms);
  Cursor<Shared<S>::kSlots> at;
  for (int own = 0; own < a.tiles.own_count(); ++own) {
    const Place corner = a.tiles.corner_of(own);
    shared.ring.await(at);
    Strip strip = strip_down(a.output, {corner.image, corner.row - 1, corner.column - 1 + column},
                             1, S::kRows + 2);
    strip.row = column;
    strip.row_step = kAcross;
    if (column >= kAcross) strip.inside = 0;
    strip.kept = column > 0 && column <= kColumns ? bits_between(1, S::kRows + 1) : 0;
    helper.template run<(S::kRows + 2) / 2>(shared.slots[at.slot], nullptr, strip);
    shared.normalized.give(at);
  }
}

// A thread holds two filters, eight apart, at two adjacent pixels of each row of the tile:
// v[4 * row + 2 * filter + pixel].
template <class S>
struct FragmentMap {
  static constexpr int kValues = S::kPixels / 2;
  static constexpr int kColumns = 2;
  __device__ static constexpr int row_of(int i) { return i / 4 * 2 + i % 2; }
  __device__ static constexpr int column_of(int i) { return i / 2 % 2; }
};

template <class T, class S, bool Dgrad>
class Consumer {
  static constexpr bool kStem = std::is_same_v<S, Stem>;
  static constexpr int kPixels = S::kPixels;
  static constexpr int kTrueFilters = kStem ? kFilters : S::kChannels;
  using Map = FragmentMap<S>;

 public:
  __device__ Consumer(const Arguments& a, Shared<S>& shared) : a_(a), shared_(shared) {}

  __device__ void run() {
    if (thread_ < 2 * kFilters) shared_.totals[thread_ / kFilters][thread_ % kFilters] = 0;
    copy_weights();
    ptx::cp_async_wait_all();
    ptx::fence_proxy_async();
    sync_consumers();
    if (group_ == 1) {
      skip_tile();
      pass_turn();
    }
    for (int own = group_; own < a_.tiles.own_count(); own += 2) {
      await_stores<0>();  // and the turn's barrier tells the other warps that the staging is free
      ptx::bar_sync<2 * kWarpgroup>(4 + group_);
      float v[kPixels / 2];
      convolve(v);
      const Place corner = a_.tiles.corner_of(own);
      Dgrad ? finish_dgrad(v) : finish_forward(v, corner);
      store_output(v, corner);
      skip_tile();
    }
    add_sums_to_global();
    await_stores<0>();
  }

 private:
  __device__ void pass_turn() const { ptx::bar_arrive<2 * kWarpgroup>(5 - group_); }

  __device__ void skip_tile() {
    at_.advance();
    if (Dgrad && a_.epilogue.addend) at_.advance();
    if (Dgrad && a_.epilogue.relu_mask) at_.advance();
  }

  // A stem's weights become units x filters x 8 values. Others become a swizzled tile for each tap.
  __device__ void copy_weights() const {
    const unsigned to = ptx::cvta_shared(shared_.weights);
    const T* from = a_.weights.as<T>();
    if constexpr (kStem) {
      constexpr int kAcross = 2 * Stem::kUnits;
      for (int i = thread_; i < Stem::kSide * kAcross * kFilters; i += 2 * kWarpgroup) {
        const int tap = i / (2 * kFilters) * 2 + i % 2;
        const int index =
            Stem::weight_index(i / 2 % kFilters, tap / kAcross, max(tap % kAcross - 1, 0));
        ptx::cp_async<8>(to + 8 * i, from + index, tap % kAcross > 0);
      }
    } else {
      for (int i = thread_; i < kTaps * kFilters * 8; i += 2 * kWarpgroup) {
        const int tap = i / 8 / kFilters;
        const int filter = i / 8 % kFilters;
        const int channel = i % 8 * 8;
        const int column = S::true_column(tap % 3, filter, channel);
        const bool joined = column >= 0 && column < 3;
        const int index = (filter % S::kChannels * kTaps + tap / 3 * 3 + column) * S::kChannels +
                          channel % S::kChannels;
        ptx::cp_async<16>(to + swizzled(i / 8, i % 8), from + (joined ? index : 0), joined);
      }
    }
  }

  __device__ void convolve(float (&v)[kPixels / 2]) {
    shared_.ring.await(at_);
    if (!Dgrad && !kStem && a_.prologue.y) shared_.normalized.await(at_);
    const char* input = shared_.slots[at_.slot];
    ptx::wgmma_fence();
    if constexpr (kStem) {
      const std::uint64_t weights =
          plain_descriptor(ptx::cvta_shared(shared_.weights), kFilters * 16, 8 * 16);
      const std::uint64_t x = plain_descriptor(ptx::cvta_shared(input), 16, 2 * Stem::kPitch);
#pragma unroll
      for (int unit = 0; unit < Stem::kSide * Stem::kUnits; unit += 2) {
        const int start = unit / Stem::kUnits * (Stem::kPitch / 16) + unit % Stem::kUnits;
        ptx::wgmma_ss<T, kPixels>(v, weights + unit * kFilters, x + start, unit > 0);
      }
    } else {
      // Of the packed pixels on either side, only the nearest true one counts.
      constexpr int kSteps = (kFilters + 2 * S::kChannels) / 16;
      const std::uint64_t weights = swizzled_descriptor(shared_.weights);
      const std::uint64_t x = swizzled_descriptor(input, 16, S::kPitch);
#pragma unroll
      for (int i = 0; i < 3 * kSteps; ++i) {
        const int step = i % kSteps + (kFilters - S::kChannels) / 16;
        const int tap = i / kSteps * 3 + step / 4;
        const int start = tap / 3 * S::kPitch + step * 32;
        const int own = Dgrad ? (kTaps - 1 - tap) * kTapBytes + step % 4 * 16 * kRowBytes
                              : tap * kTapBytes + step % 4 * 32;
        ptx::wgmma_ss<T, kPixels, Dgrad ? Transposed::a : Transposed::neither>(
            v, weights + own / 16, x + start / 16, i > 0);
      }
    }
    ptx::wgmma_commit_group();
    pass_turn();
    ptx::wgmma_wait_group<0>();
    ptx::fence_operand(v);
    shared_.ring.release(at_);
  }

  // This lane's address for the ldmatrix or stmatrix that moves v[first .. first + 8).
  __device__ unsigned matrices_of(const char* tile, int first) const {
    return ptx::cvta_shared(tile) +
           swizzled(lane_ / 16 * 8 + lane_ % 8, 2 * warp_ + lane_ / 8 % 2) + first * 2 * kRowBytes;
  }

  // Calls use(i, value) with the tile's value that goes with v[i].
  template <class Use>
  __device__ void read_tile(const char* tile, Use use) const {
#pragma unroll
    for (int first = 0; first < kPixels / 2; first += 8) {
      unsigned words[4];
      ptx::ldmatrix<true>(words, matrices_of(tile, first));
#pragma unroll
      for (int i = 0; i < 8; ++i) use(first + i, half_of<T>(words[i / 2], i % 2));
    }
  }

  // Its mask keeps the pixels outside the image out of the sums.
  struct ForwardOperands : NoEpilogueOperands {
    __device__ bool has_terms() const { return static_cast<bool>(consumer.a_.epilogue.bias); }
    __device__ ChannelTerms terms(int column) const {
      return {1, consumer.a_.epilogue.bias.template as<T>()[consumer.true_filter(column)]};
    }
    __device__ bool has_relu() const { return has_terms(); }
    __device__ bool has_relu_mask() const { return rows < S::kRows || columns < kColumns; }
    template <class Use>
    __device__ void read_relu_mask(Use use) const {
#pragma unroll
      for (int i = 0; i < Map::kValues; ++i) {
        use(i, i / 4 < rows && consumer.lane_ % 4 * 2 + i % 2 < columns);
      }
    }
    __device__ bool sums_squares() const { return true; }

    const Consumer& consumer;
    int rows, columns;  // from the tile's corner to the image's edges
  };

  __device__ void finish_forward(float* v, Place corner) {
    const ForwardOperands operands{
        {}, *this, a_.output.h - corner.row, a_.output.w - corner.column};
    apply_epilogue<Map>(v, operands);
    if (a_.epilogue.sums != nullptr) add_to_sums<Map>(v, operands, sums_);
  }

  // TMA gives a ReLU mask of zeros outside the image.
  struct DgradOperands : NoEpilogueOperands {
    __device__ bool has_addend() const { return static_cast<bool>(consumer.a_.epilogue.addend); }
    template <class Use>
    __device__ void read_addend(Use use) const {
      consumer.shared_.ring.await(consumer.at_);
      consumer.read_tile(slot(), use);
      consumer.shared_.ring.release(consumer.at_);
    }
    __device__ bool has_relu_mask() const {
      return static_cast<bool>(consumer.a_.epilogue.relu_mask);
    }
    template <class Use>
    __device__ void read_relu_mask(Use use) const {
      consumer.shared_.ring.await(consumer.at_);
      const auto* words = reinterpret_cast<const std::uint16_t*>(slot() + Shared<S>::kTileBytes) +
                          consumer.lane_ % 4 * 8 + consumer.warp_;
#pragma unroll
      for (int i = 0; i < Map::kValues; ++i) {
        const unsigned word = words[(i / 4 * kColumns + i % 2) * kMaskPixelBytes / 2];
        use(i, (word & 1U << (Map::column_of(i) * 8 + consumer.lane_ / 4)) != 0);
      }
    }
    __device__ bool has_norm_input() const {
      return static_cast<bool>(consumer.a_.epilogue.gradient_sums.x);
    }
    template <class Use>
    __device__ void read_norm_input(Use use) const {
      consumer.read_tile(slot(), use);
    }

    __device__ const char* slot() const { return consumer.shared_.slots[consumer.at_.slot]; }

    Consumer& consumer;
  };

  __device__ void finish_dgrad(float* v) {
    const DgradOperands operands{{}, *this};
    apply_epilogue<Map>(v, operands);
    if (!operands.has_relu_mask()) return;
    add_to_sums<Map>(v, operands, sums_);
    shared_.ring.release(at_);  // the slot of the mask and the batch norm's input
  }

  __device__ void store_output(const float (&v)[kPixels / 2], Place corner) const {
    const char* staging = shared_.staging[group_];
#pragma unroll
    for (int i = 0; i < kPixels / 2; i += 8) {
      ptx::stmatrix_trans(matrices_of(staging, i),
                          {word_of<T>(v[i], v[i + 1]), word_of<T>(v[i + 2], v[i + 3]),
                           word_of<T>(v[i + 4], v[i + 5]), word_of<T>(v[i + 6], v[i + 7])});
    }
    ptx::fence_proxy_async();
    sync_warpgroup(group_);
    if (threadIdx.x % kWarpgroup != 0) return;
    ptx::tma_store_4d(ptx::cvta_shared(staging), a_.y, 0, corner.column, corner.row, corner.image);
    ptx::cp_async_bulk_commit_group();
  }

  __device__ int true_filter(int which) const {
    return (16 * warp_ + 8 * which + lane_ / 4) % kTrueFilters;
  }

  // The block adds up in shared memory first, since all blocks queue for the same few sums.
  __device__ void add_sums_to_global() const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      float total = sums_.totals[i / 2][i % 2];
      total += __shfl_xor_sync(kWholeWarp, total, 1);
      total += __shfl_xor_sync(kWholeWarp, total, 2);
      if (lane_ % 4 == 0) atomicAdd(&shared_.totals[i / 2][true_filter(i % 2)], total);
    }
    sync_consumers();
    if (thread_ >= kTrueFilters) return;
    add_block_sums(a_.epilogue, thread_, kTrueFilters, shared_.totals[0][thread_],
                   shared_.totals[1][thread_]);
  }

  const Arguments& a_;
  Shared<S>& shared_;
  const int thread_ = threadIdx.x - kWarpgroup;
  const int group_ = uniform(thread_ / kWarpgroup);
  const int warp_ = uniform(threadIdx.x / 32 % 4);
  const int lane_ = threadIdx.x % 32;
  Cursor<Shared<S>::kSlots> at_;
  ThreadSums<Map::kColumns> sums_;
};

template <class T, class S, bool Dgrad>
__global__ void __launch_bounds__(kBlockThreads, 1)
    halo_kernel(const __grid_constant__ Arguments a) {
  extern __shared__ __align__(1024) char memory[];
  Shared<S>& shared = *reinterpret_cast<Shared<S>*>(memory);
  shared.normalized.initialize();
  shared.ring.initialize(kConsumerWarps / 2);
  griddep_wait();
  if (!is_producer()) {
    Consumer<T, S, Dgrad>(a, shared).run();
  } else if (threadIdx.x == 0) {
    produce(a, shared);
  } else if constexpr (!Dgrad && !std::is_same_v<S, Stem>) {
    if (threadIdx.x >= 32 && a.prologue.y) normalize_inputs<T>(a, shared);
  }
}

template <class T, class S, bool Dgrad>
void run(const View& x, const View& weights, const View& y, const Epilogue& e, const Queue& queue,
         const Normalize& prologue) {
  const Arguments a{S::map(prologue.y ? prologue.first.x : x),
                    pixels_map(packed(y), S::kRows),
                    pixels_map(packed(e.addend), S::kRows),
                    pixels_map(packed(e.gradient_sums.x), S::kRows),
                    runs_map(packed(e.relu_mask), kMaskPixelBytes, S::kRows, kColumns),
                    Tiles(packed(y), S::kRows, queue),
                    packed(y),
                    weights,
                    e,
                    prologue};
  launch(halo_kernel<T, S, Dgrad>, {a.tiles.blocks(), kBlockThreads, sizeof(Shared<S>)}, queue, a);
}

}  // namespace

// The rows of a ReLU mask are copied as runs, so their width must be even.
bool fits_halo_dgrad(const ConvOperands& c) { return is_square(c) && packed(c.x).w % 2 == 0; }
bool fits_halo_forward(const ConvOperands& c) { return is_square(c) || is_stem(c); }

bool fits_halo_normalizing_forward(const ConvOperands& c) { return is_square(c); }

void halo_forward(const ConvOperands& c, const View& bias, double* sums, const Queue& queue) {
  halo_normalizing_forward({}, c, bias, sums, queue);
}

void halo_normalizing_forward(const Normalize& norm, const ConvOperands& c, const View& bias,
                              double* sums, const Queue& queue) {
  with_square(c.y, [&](auto value, auto square) {
    using T = decltype(value);
    (is_stem(c) ? run<T, Stem, false>
                : run<T, decltype(square), false>)(c.x, c.weights, c.y,
                                                   forward_epilogue(bias, sums), queue, norm);
  });
}

void halo_dgrad(const ConvOperands& c, const DgradEpilogue& epilogue, const Queue& queue) {
  with_square(c.y, [&](auto value, auto square) {
    run<decltype(value), decltype(square), true>(c.y, c.weights, c.x, epilogue_of(epilogue), queue,
                                                 {});
  });
}

}  // namespace scalebench::kernels
