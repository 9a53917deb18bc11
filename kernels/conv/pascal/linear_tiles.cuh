#pragma once

#include "kernels/conv/pascal/gemm_launch.cuh"

// What the kernels of a linear layer's forward pass and dgrad share. A block owns one tile of
// tokens x outputs, and gemm.cuh says what a warp owns.
namespace scalebench::kernels::pascal {

// A plain sum of this length errs by about 1e-6. 16-bit results hide the error of a longer one.
inline constexpr int kLongestPlainSum = 4096;

inline bool needs_runs(const View& factor) {
  return factor.type == Type::f32 && factor.c > kLongestPlainSum;
}

// The weights are copied into the workspace, unless they already lie as the main loop reads them.
inline std::size_t packed_bytes_of(Direction direction, const View& weights) {
  const bool in_place = direction == Direction::dgrad && suit_dgrad_unpacked(weights);
  return in_place ? 0 : sizeof(float) * weights.elements();
}

inline const float* pack_linear(Direction direction, const View& weights, void* workspace,
                                const Queue& queue) {
  if (packed_bytes_of(direction, weights) == 0) return weights.as<float>();
  auto* packed = static_cast<float*>(workspace);
  if (direction == Direction::forward) {
    pack_for_forward(weights, 1, packed, queue);
  } else {
    pack_for_dgrad(weights, {{{.down = 1, .across = 1}}}, packed, queue);
  }
  return packed;
}

// factor . weights, where the weights are depth x columns.
struct LinearProduct {
  LinearProduct(const View& factor, const float* packed, int columns, const Tiling& tiling,
                const Queue& queue)
      : shape{factor.pixels(), columns, factor.c},
        x{factor.data, factor.c},
        weights(packed),
        tiles_across(divide_up(columns, kPixelTiles.at(tiling.tile).columns())),
        reversed(queue.last_image_first) {}

  template <class Tile>
  [[nodiscard]] Grid grid() const {
    return {divide_up(shape.rows, Tile::kRows) * tiles_across.value, Tile::kThreads};
  }

  GemmShape shape;
  Matrices x;
  const float* weights;
  Divisor tiles_across;
  bool reversed;
};

// This block's tile of the product.
template <class Tile, class T>
struct LinearTile {
  __device__ explicit LinearTile(const LinearProduct& product) : of(product) {
    const int block = of.reversed ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    const int tile_row = of.tiles_across.divide(block);
    first_row = tile_row * Tile::kRows;
    first_column = (block - tile_row * of.tiles_across.value) * Tile::kColumns;
  }

  template <int Run = 0, class EndRun = std::nullptr_t>
  __device__ __forceinline__ void multiply(typename Tile::Stages& stages, EndRun end_run = {}) {
    const GemmShape& shape = of.shape;
    MatrixRows<Tile, T> x(of.x, first_row, shape.rows);
    MatrixLines<Tile, float, Tile::kColumns> weights(of.weights, shape.depth, shape.columns,
                                                     first_k<Tile>(shape.depth), first_column);
    pascal::multiply<Tile, Run>(x, weights, shape.depth, stages, sums, end_run);
  }

  const LinearProduct& of;
  int first_row, first_column;
  typename Tile::Accumulators sums{};
};

}  // namespace scalebench::kernels::pascal
