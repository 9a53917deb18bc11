#pragma once

#include "kernels/conv/pascal/storage.cuh"
#include "kernels/conv/pascal/winograd_matrices.cuh"
#include "kernels/conv/prologue.cuh"

// The kernels on either side of a Winograd convolution's GEMMs. A transformed tensor is f32
// whatever the storage type, and has one plane for each point of a tile. A thread transforms one
// tile or one filter in its registers. Each kernel overwrites its result, and the last one adds to
// the sums.
namespace scalebench::kernels::pascal {

// The adjacent channels that a thread takes from an activation.
inline constexpr int kPair = 2;

// Blocks of the kernels that transform activations. Each thread needs registers for a whole tile.
inline constexpr int kTileThreads = 128;
template <class Down, class Across>
inline constexpr int kTileResidents = kInputsOf<Down> * kInputsOf<Across> <= 36 ? 3 : 2;

// Some of the tiles that cover a dense NHWC activation. Its axes may be swapped, so that kernels
// for a window of one row also serve a window of one column.
struct TileGrid {
  struct Corner {
    int top, left;
    int offset;  // of the first channel there
  };

  __device__ Corner corner(int tile_in_chunk) const {
    const int tile = first_tile + tile_in_chunk;
    const int line = tiles_across.divide(tile);
    const int image = tiles_down.divide(line);
    const int top = (line - image * tiles_down.value) * step_down - pad_top;
    const int left = (tile - line * tiles_across.value) * step_across - pad_left;
    return {top, left, image * height * width * channels + top * row_pitch + left * column_pitch};
  }

  __device__ bool has(const Corner& corner, int i, int j) const {
    return within(corner.top + i, height) && within(corner.left + j, width);
  }

  __device__ int offset(const Corner& corner, int i, int j) const {
    return corner.offset + i * row_pitch + j * column_pitch;
  }

  int height, width, channels;
  int row_pitch, column_pitch;
  int pad_top, pad_left;
  int step_down, step_across;
  Divisor tiles_down, tiles_across;
  int first_tile, tiles;
};

// The sources of a thread's tile give its value at (i, j), which is zero outside the image.

template <class T>
struct StoredTiles {
  template <int Height, int Width>
  __device__ auto open(const TileGrid& grid, TileGrid::Corner corner, int channel) const {
    return [=, &grid, values = activation](int i, int j) {
      Held<T, kPair> pair;
      if (grid.has(corner, i, j)) pair.load(values + (grid.offset(corner, i, j) + channel));
      return pair;
    };
  }

  const T* activation;
};

// A tile stores the pixels that lie under its own outputs, and not its halo. All loads come before
// the first store, so that they overlap.
template <class T, class Arguments>
struct PrologueTiles {
  static constexpr bool kForward = std::is_same_v<Arguments, Normalize>;

  template <int Height, int Width>
  struct Opened {
    __device__ Pack<T, kPair> operator()(int i, int j) const {
      constexpr int kHalo = kForward ? 1 : 0;
      const bool inside = grid.has(corner, i, j);
      const unsigned index = grid.offset(corner, i, j) + channel;
      float v[kPair];
      if constexpr (kForward) {
        normalize_run(a, terms, x[i][j], v);
      } else {
        form_gradient_run(terms, g[i][j], x[i][j], ~0U, v);
      }
      if (i >= kHalo && i < Height - kHalo && j >= kHalo && j < Width - kHalo) {
        keep(index, v, inside);
      }
      return inside ? pack_of<T>(v) : Pack<T, kPair>{};
    }

    // Four adjacent lanes share a byte of the mask.
    __device__ void keep(unsigned index, const float (&v)[kPair], bool inside) const {
      if constexpr (kForward) {
        store_if(inside, a.y.template as<T>() + index, v);
        unsigned bits = positive_bits<RunMap<kPair>>(v, 0) << channel % 8;
        bits |= __shfl_xor_sync(kWholeWarp, bits, 1);
        bits |= __shfl_xor_sync(kWholeWarp, bits, 2);
        ptx::store_global_if(inside && a.mask && channel % 8 == 0,
                             a.mask.template as<std::uint8_t>() + index / 8, bits);
      } else {
        keep_run<T>(a, index, v, inside);
      }
    }

    const Arguments& a;
    const TileGrid& grid;
    TileGrid::Corner corner;
    int channel;
    Terms<Arguments, kPair> terms;
    Held<T, kPair> x[Height][Width], g[Height][Width];
  };

  template <int Height, int Width>
  __device__ auto open(const TileGrid& grid, TileGrid::Corner corner, int channel) const {
    Opened<Height, Width> tile{a, grid, corner, channel, {table, grid.channels, channel}};
#pragma unroll
    for (int at = 0; at < Height * Width; ++at) {
      const int i = at % Height;
      const int j = at / Height;
      if (!grid.has(corner, i, j)) continue;
      const int index = grid.offset(corner, i, j) + channel;
      tile.x[i][j].load(a.first.x.template as<T>() + index);
      if constexpr (!kForward) tile.g[i][j].load(a.g.template as<T>() + index);
    }
    return tile;
  }

  Arguments a;
  const float* table;  // of write_terms
};

// planes[point][tile][channel] = the transform of x's tiles, or of dy's. Adjacent threads take
// adjacent channels.
template <class Down, class Across, class Source>
__global__ void __launch_bounds__(kTileThreads, kTileResidents<Down, Across>)
    transform_activation(const Source source, const TileGrid grid, Divisor pairs, float* planes) {
  griddep_wait();
  const int thread = blockIdx.x * kTileThreads + threadIdx.x;
  const int tile = pairs.divide(thread);
  if (tile >= grid.tiles) return;
  const int channel = (thread - tile * pairs.value) * kPair;
  const int plane = grid.tiles * grid.channels;
  transform_tile<Down, Across, kPair>(
      source.template open<kInputsOf<Down>, kInputsOf<Across>>(grid, grid.corner(tile), channel),
      [&](int i, const auto& row) {
#pragma unroll
        for (int j = 0; j < kOutputsOf<Across>; ++j) {
          store(planes + ((i * kOutputsOf<Across> + j) * plane + thread * kPair), row[j]);
        }
      });
}

// A block of transform_output takes this many lanes' channels, of as many tiles as it has room for.
inline constexpr int kOutputLanes = 16;
inline constexpr int kOutputChannels = kOutputLanes * kPair;
inline constexpr int kOutputTiles = kTileThreads / kOutputLanes;

// y's tiles = epilogue(the transform of planes[point][tile][channel])
template <class Down, class Across, class T, EpilogueKind Kind>
__global__ void __launch_bounds__(kTileThreads, kTileResidents<Down, Across>)
    transform_output(const float* planes, TileGrid grid, Divisor blocks_across, Epilogue e, T* y) {
  griddep_wait();
  __shared__ float shared[2 * kTileThreads / 32 * kOutputChannels];
  const int block_row = blocks_across.divide(blockIdx.x);
  const int first_channel = (blockIdx.x - block_row * blocks_across.value) * kOutputChannels;
  const int channel = first_channel + threadIdx.x % kOutputLanes * kPair;
  const int tile = block_row * kOutputTiles + threadIdx.x / kOutputLanes;
  ThreadSums<kPair> sums[1];
  if (tile < grid.tiles && channel < grid.channels) {
    const TileGrid::Corner corner = grid.corner(tile);
    const int plane = grid.tiles * grid.channels;
    const auto terms = load_terms<T, kPair, Kind>(e, channel);
    transform_tile<Down, Across, kPair>(
        [&](int i, int j) {
          const int point = i * kInputsOf<Across> + j;
          return load<kPair>(planes + (point * plane + tile * grid.channels + channel));
        },
        [&](int i, auto& row) {
          RunEpilogue<T, kPair, Kind> runs[kOutputsOf<Across>];
#pragma unroll
          for (int j = 0; j < kOutputsOf<Across>; ++j) {
            if (grid.has(corner, i, j)) runs[j].fetch(e, grid.offset(corner, i, j) + channel);
          }
#pragma unroll
          for (int j = 0; j < kOutputsOf<Across>; ++j) {
            if (!grid.has(corner, i, j)) continue;
            runs[j].finish(row[j], e, terms, y, grid.offset(corner, i, j) + channel, sums[0]);
          }
        });
  }
  reduce_run_sums<kOutputLanes, kTileThreads / 32>(sums, shared, e, first_channel, grid.channels);
}

// Where a GEMM's right-hand matrices, of depth x columns, find their filters in the weights.
struct FilterPitches {
  int depth, columns;
  int first_tap;
  int depth_pitch, column_pitch, tap_pitch;
};

// A warp of transform_filters writes 32 columns of one k. The block's other warps take the next k.
inline constexpr int kFilterDepth = kThreads / 32;

// planes[point][k][column] = the transform of the filters
template <class Down, class Across, class T>
__global__ void transform_filters(const T* weights, FilterPitches p, float* planes) {
  griddep_wait();
  const int blocks_across = divide_up(p.columns, 32);
  const int k = blockIdx.x / blocks_across * kFilterDepth + threadIdx.x / 32;
  const int column = blockIdx.x % blocks_across * 32 + threadIdx.x % 32;
  if (k >= p.depth || column >= p.columns) return;
  const T* filter = weights + (p.first_tap + k * p.depth_pitch + column * p.column_pitch);
  transform_tile<Down, Across, 1>(
      [&](int i, int j) { return load<1>(filter + (i * kInputsOf<Across> + j) * p.tap_pitch); },
      [&](int i, const auto& row) {
#pragma unroll
        for (int j = 0; j < kOutputsOf<Across>; ++j) {
          planes[((i * kOutputsOf<Across> + j) * p.depth + k) * p.columns + column] = row[j][0];
        }
      });
}

// dw = the transform of planes[point][filter][channel]
template <class Down, class Across, class T>
__global__ void transform_filter_gradients(const float* planes, int filters, int channels, T* dw) {
  griddep_wait();
  const int at = blockIdx.x * kThreads + threadIdx.x;
  if (at >= filters * channels) return;
  constexpr int kTaps = kOutputsOf<Down> * kOutputsOf<Across>;
  T* filter = dw + (at / channels * kTaps * channels + at % channels);
  transform_tile<Down, Across, 1>(
      [&](int i, int j) {
        return load<1>(planes + ((i * kInputsOf<Across> + j) * filters * channels + at));
      },
      [&](int i, const auto& row) {
#pragma unroll
        for (int j = 0; j < kOutputsOf<Across>; ++j) {
          store(filter + (i * kOutputsOf<Across> + j) * channels, row[j]);
        }
      });
}

}  // namespace scalebench::kernels::pascal
