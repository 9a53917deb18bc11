#pragma once

#include <algorithm>

#include "kernels/conv/warp_mma/kernels.hpp"
#include "kernels/conv/warp_mma/warp_epilogue.cuh"

// What the halo convolutions share. They number the positions of a batch in one flat sequence, with
// zeros before each row and above each image:
//
//   0 0 0 0
//   0 a b c      A tap is then a constant distance in the sequence. A tile of consecutive positions
//   0 d e f      lies in shared memory once, with its halo, and every tap reads it from there.
//   0 0 0 0      Results at the zeros' positions are dropped.
//   0 g h i
namespace scalebench::kernels::warp_mma {

inline constexpr int kTilePositions = 256;

// A 3 x 3 window of stride 1. A block takes Width channels and Width filters at a time.
template <int Width>
struct Square {
  static constexpr bool kStem = false;
  static constexpr int kSide = 3;
  static constexpr int kPad = 1;
  static constexpr int kChannels = Width;
  static constexpr int kFilters = Width;

  static bool fits(const ConvOperands& c) {
    // With more, too many blocks copy the same tile, and the libraries win.
    constexpr int kMostChannels = 64;
    const Window& w = c.window;
    return w.height == 3 && w.width == 3 && w.stride == 1 && w.pad_height == 1 &&
           w.pad_width == 1 && c.x.c % Width == 0 && c.y.c % Width == 0 && c.x.c <= kMostChannels &&
           c.y.c <= kMostChannels;
  }

  // Where the weight for this channel lies, if there is one. The next three channels' follow it.
  __device__ static int weight_index(const View& weights, int filter, int tap, int channel) {
    return (filter * kSide * kSide + tap) * weights.c + channel;
  }
};

// A ResNet's stem: 7 x 7 of stride 2 over 4 channels. With 2 x 2 pixels taken as one position of 16
// channels, it is a 4 x 4 window of stride 1, whose first half row and half column are zero.
template <int Filters>
struct Stem {
  static constexpr bool kStem = true;
  static constexpr int kSide = 4;
  static constexpr int kPad = 2;
  static constexpr int kChannels = 16;
  static constexpr int kFilters = Filters;

  static bool fits(const ConvOperands& c) {
    const Window& w = c.window;
    return w.height == 7 && w.width == 7 && w.stride == 2 && w.pad_height == 3 &&
           w.pad_width == 3 && c.x.c == 4 && c.x.h % 2 == 0 && c.x.w % 2 == 0 &&
           c.y.c % kFilters == 0;
  }

  __device__ static int weight_index(const View& /*weights*/, int filter, int tap, int channel) {
    const int row = tap / kSide * 2 + channel / 8 - 1;
    const int column = tap % kSide * 2 + channel / 4 % 2 - 1;
    return row < 0 || column < 0 ? -1 : ((filter * 7 + row) * 7 + column) * 4;
  }
};

template <class S>
struct Positions {
  Positions(const View& y, const Queue& queue)
      : pitch(y.w + S::kPad),
        lines(y.h + S::kPad),
        images(y.n),
        // A wgrad's shifted dy reaches one position past the last pixel.
        tiles(divide_up((y.n * lines.value - S::kPad) * pitch.value + 1, kTilePositions)),
        backwards(queue.last_image_first) {}

  static bool fit(const View& y) {
    return y.channels_last && 1.0 * (y.n + 1) * (y.h + S::kPad) * (y.w + S::kPad) < 0x1p30;
  }

  __device__ int start_of(int tile) const {
    return (backwards ? tiles - 1 - tile : tile) * kTilePositions;
  }

  // The position of the first pixel.
  __device__ int first() const { return S::kPad * (pitch.value + 1); }

  // Whether a pixel lies at this position, and then its column and its row among all images'.
  __device__ bool locate(int position, int& line, int& column) const {
    const int padded_line = pitch.divide(position);
    const int image = lines.divide(padded_line);
    column = position - padded_line * pitch.value - S::kPad;
    line = padded_line - (image + 1) * S::kPad;
    return column >= 0 && padded_line - image * lines.value >= S::kPad && image < images;
  }

  __device__ int pixel_at(int position) const {
    int line = 0;
    int column = 0;
    return locate(position, line, column) ? line * (pitch.value - S::kPad) + column : kNoPixel;
  }

  // Of the first value at a position, or -1.
  template <bool StemInput>
  __device__ int index_at(const View& view, int position) const {
    int line = 0;
    int column = 0;
    if (!locate(position, line, column)) return -1;
    return StemInput ? (line * view.w + column) * 8 : (line * view.w + column) * view.c;
  }

  // Copies `count` positions of `from`, from `channel` on, into rows of shared memory. Each lane
  // finds one position, and the warp copies those 32 together.
  template <class Generation, class T, class Layout, int Threads, bool StemInput,
            int MostInRegisters>
  __device__ void copy(char* to, const View& from, int start, int count, int channel) const {
    constexpr int kPieces = Layout::kPieces;
    constexpr int kAtOnce = Generation::kAsyncCopies ? 1 : std::max(MostInRegisters / kPieces, 1);
    const unsigned piece = lane_id() % kPieces;
    const unsigned value = piece * kPieceValues<T>;
    const T* source =
        from.as<T>() + (StemInput ? value / 8 * from.w * 4 + value % 8 : channel + value);
    typename Generation::template Copies<kAtOnce * kPieces> copies;
#pragma unroll 1
    for (int first = warp_id() * 32; first < count; first += kAtOnce * Threads) {
      int indices[kAtOnce * kPieces];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int own = index_at<StemInput>(from, start + first + i * Threads + lane_id());
#pragma unroll
        for (int k = 0; k < kPieces; ++k) {
          indices[i * kPieces + k] = __shfl_sync(kWholeWarp, own, (32 * k + lane_id()) / kPieces);
        }
      }
      const auto for_pieces = [&](auto copy_piece) {
#pragma unroll
        for (int i = 0; i < kAtOnce * kPieces; ++i) {
          const int row = first + i / kPieces * Threads + (i % kPieces * 32 + lane_id()) / kPieces;
          if (row >= count) continue;
          copy_piece(i, Layout::offset(row, piece), source + max(indices[i], 0), indices[i] >= 0);
        }
      };
      copies.begin(to, for_pieces);
      copies.end(to, for_pieces);
    }
  }

  // Asks the L2 cache for the pixels of a tile.
  template <class T, int Threads, bool StemInput>
  __device__ void prefetch(const View& from, int start, int channel) const {
    for (int i = threadIdx.x; i < kTilePositions; i += Threads) {
      const int index = index_at<StemInput>(from, start + first() + i);
      if (index >= 0) ptx::prefetch_l2(from.as<T>() + index + channel);
    }
  }

  Divisor pitch, lines;
  int images, tiles;
  bool backwards;
};

// Calls use(shape) for each that fits. 64 filters copy x half as often, but their tiles have no
// room for f32 or for large images.
template <class T, class Use>
void for_stem_shapes(const ConvOperands& c, Use use) {
  if (!Positions<Stem<32>>::fit(c.y)) return;
  if constexpr (sizeof(T) == 2) {
    if (Stem<64>::fits(c)) use(Stem<64>{});
  }
  if (Stem<32>::fits(c)) use(Stem<32>{});
}

// Calls use(value, shape) for the widest square that fits, or for the stems.
template <class Generation, bool WithStem, class Use>
void for_halo_shapes(const ConvOperands& c, Use use) {
  Generation::with_type(c.x.type, [&](auto value) {
    if constexpr (WithStem) {
      for_stem_shapes<decltype(value)>(c, [&](auto stem) { use(value, stem); });
    }
    if (!Positions<Square<16>>::fit(c.y)) return;
    if (Square<32>::fits(c)) return use(value, Square<32>{});
    if (Square<16>::fits(c)) use(value, Square<16>{});
  });
}

}  // namespace scalebench::kernels::warp_mma
