// Forward and dgrad for any window, as an implicit GEMM with the shared epilogue. A block owns one
// tile of pixels x channels of the result, and gemm.cuh says what a warp owns. It overwrites the
// result, and adds to the sums.
//
// A dgrad of stride 1 is a forward convolution of dy with the window turned round. With stride 2,
// dx's pixels fall into four phases, by whether their row and column are even. Each phase is such a
// convolution with its own subset of the taps, so no product with a zero is computed.

#include "kernels/conv/pascal/gemm_launch.cuh"
#include "kernels/conv/pascal/tile_epilogue.cuh"

namespace scalebench::kernels::pascal {
namespace {

struct Phase {
  Windows windows;
  const float* weights = nullptr;       // packed
  int first_row = 0, first_column = 0;  // in the result's images
  int first_block = 0;
};

struct Arguments {
  const void* input = nullptr;
  View result;
  Epilogue epilogue;
  Phase phases[kMostPhases]{};
  int phase_count = 0;
  int result_stride = 1;  // between a phase's pixels
  Divisor tiles_across{};
  bool reversed = false;
};

template <class Tile, class T>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kResidents)
    implicit_gemm(const Arguments a) {
  griddep_wait();
  __shared__ TileMemory<Tile> memory;
  int block = a.reversed ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  int place = 0;
  while (place + 1 < a.phase_count && block >= a.phases[place + 1].first_block) ++place;
  const Phase& phase = a.phases[place];
  const Windows& windows = phase.windows;
  block -= phase.first_block;
  const int tile_row = a.tiles_across.divide(block);
  const int first_row = tile_row * Tile::kRows;
  const int first_column = (block - tile_row * a.tiles_across.value) * Tile::kColumns;

  typename Tile::Accumulators product{};
  WindowRows<Tile, T> input(static_cast<const T*>(a.input), windows, first_row);
  MatrixLines<Tile, float, Tile::kColumns> weights(phase.weights, windows.columns, a.result.c,
                                                   first_k<Tile>(windows.columns), first_column);
  multiply<Tile>(input, weights, windows.columns, memory.stages, product);

  TileEpilogue<Tile, T> epilogue(a.epilogue, a.result.c);
#pragma unroll
  for (int i = 0; i < Tile::kLaneRows; ++i) {
    const int row = first_row + Tile::first_row() + Tile::row_step(i);
    epilogue.pixels[i] = row < windows.rows ? row : kNoPixel;
  }
  if (a.result_stride > 1) {
#pragma unroll
    for (int& pixel : epilogue.pixels) {
      if (pixel == kNoPixel) continue;
      const Windows::Corner corner = windows.corner(pixel);
      const int row = corner.down * a.result_stride + phase.first_row;
      const int column = corner.across * a.result_stride + phase.first_column;
      pixel = (corner.image * a.result.h + row) * a.result.w + column;
    }
  }
#pragma unroll
  for (int i = 0; i < Tile::kLaneRows; ++i) epilogue.addend_pixels[i] = epilogue.pixels[i];
  epilogue.finish(product, a.result.as<T>(), first_column, first_row + Tile::kRows > windows.rows,
                  memory);
}

void launch_phases(Arguments a, const Tiling& tiling, const Queue& queue) {
  const TileShape& tile = kPixelTiles.at(tiling.tile);
  a.tiles_across = Divisor(divide_up(a.result.c, tile.columns()));
  a.reversed = queue.last_image_first && a.phase_count == 1;
  // The longest blocks go first, so that short ones fill the last gaps.
  std::stable_sort(a.phases, a.phases + a.phase_count, [](const Phase& one, const Phase& other) {
    return one.windows.columns > other.windows.columns;
  });
  int blocks = 0;
  for (int i = 0; i < a.phase_count; ++i) {
    a.phases[i].first_block = blocks;
    blocks += divide_up(a.phases[i].windows.rows, tile.rows()) * a.tiles_across.value;
  }
  with_tile<kPixelTiles>(tiling.tile, [&](auto chosen) {
    with_f32_or_f16(a.result.type, [&](auto value) {
      launch(implicit_gemm<decltype(chosen), decltype(value)>, {blocks, 32 * tile.warps()}, queue,
             a);
    });
  });
}

void forward(const Tiling& tiling, const ConvOperands& c, const Epilogue& epilogue, float* packed,
             const Queue& queue) {
  pack_for_forward(c.weights, 1, packed, queue);
  if (is_1x1(c.window)) {
    return pixel_gemm({{c.y.pixels(), c.y.c, c.x.c}, {c.x.data, c.x.c}, packed, c.y, epilogue},
                      tiling, queue);
  }
  launch_phases({c.x.data, c.y, epilogue, {{windows_on(c.x, c.window, c.y.h, c.y.w), packed}}, 1},
                tiling, queue);
}

// A dgrad's phase along one axis: the dx at first, first + stride and so on.
struct PhaseAxis {
  PhaseAxis(int first, int size, int window, int stride, int padding) {
    const int first_tap = (first + padding) % stride;
    positions = (size - first + stride - 1) / stride;
    taps = (window - first_tap + stride - 1) / stride;
    last_tap = first_tap + (taps - 1) * stride;
    dy_padding = taps - 1 - (first + padding) / stride;
  }

  int positions, taps, last_tap, dy_padding;
};

void dgrad(const Tiling& tiling, const ConvOperands& c, const Epilogue& epilogue, float* workspace,
           const Queue& queue) {
  const Window& w = c.window;
  const bool in_place = suit_dgrad_unpacked(c.weights);
  const float* packed = in_place ? c.weights.as<float>() : workspace;
  Arguments a{c.y.data, c.x, epilogue};
  a.result_stride = w.stride;
  TapSubsets subsets;
  subsets.stride = w.stride;
  const float* next_weights = packed;
  for (int i = 0; i < w.stride * w.stride; ++i) {
    const int row = i / w.stride;
    const int column = i % w.stride;
    const PhaseAxis down(row, c.x.h, w.height, w.stride, w.pad_height);
    const PhaseAxis across(column, c.x.w, w.width, w.stride, w.pad_width);
    subsets.of[i] = {down.taps, across.taps, down.last_tap, across.last_tap};
    // A phase with no taps still has zeros to write.
    const Window window{across.taps > 0 ? down.taps : 0, across.taps, 1, down.dy_padding,
                        across.dy_padding};
    if (down.positions > 0 && across.positions > 0) {
      a.phases[a.phase_count++] = {windows_on(c.y, window, down.positions, across.positions),
                                   next_weights, row, column};
    }
    next_weights += down.taps * across.taps * c.y.c * c.x.c;
  }
  if (!in_place) pack_for_dgrad(c.weights, subsets, workspace, queue);
  if (is_1x1(w)) {
    return pixel_gemm({{c.x.pixels(), c.x.c, c.y.c}, {c.y.data, c.y.c}, packed, c.x, epilogue},
                      tiling, queue);
  }
  launch_phases(a, tiling, queue);
}

}  // namespace

std::vector<ConvVariant> implicit_gemm_variants(Direction direction, const ConvOperands& shapes,
                                                int multiprocessors) {
  const Window& w = shapes.window;
  if (!fits_vectors(shapes.x) || !fits_vectors(shapes.y)) return {};
  if (direction == Direction::wgrad) return wgrad_variants(shapes, multiprocessors);
  const bool backward = direction == Direction::dgrad;
  if (std::max(w.height, w.width) > Windows::kMostTaps ||
      (backward && w.stride > kMostDgradStride)) {
    return {};
  }
  const int taps = w.height * w.width;
  const GemmShape shape =
      backward ? GemmShape{shapes.x.pixels(), shapes.x.c, taps * shapes.y.c / (w.stride * w.stride)}
               : GemmShape{shapes.y.pixels(), shapes.y.c, taps * shapes.x.c};
  const std::size_t packed_bytes = backward && suit_dgrad_unpacked(shapes.weights)
                                       ? 0
                                       : sizeof(float) * shapes.weights.elements();
  std::vector<ConvVariant> variants;
  for (const Tiling& tiling : pixel_tilings(shape, multiprocessors)) {
    variants.push_back(
        {"fma " + tiling.name, packed_bytes, 2.0 * packed_bytes,
         [=](const ConvOperands& c, const Epilogue& epilogue, void* workspace, const Queue& queue) {
           (backward ? dgrad : forward)(tiling, c, epilogue, static_cast<float*>(workspace), queue);
         },
         /*reversible=*/!backward || w.stride == 1});
  }
  return variants;
}

}  // namespace scalebench::kernels::pascal
