// A linear layer's forward pass with the GELU after it, or the next layer's dgrad with that GELU's
// gradient. Each saves a pass over the MLP's widest tensor. The kernel overwrites x and y, and adds
// to the sums with atomics.

#include "kernels/common/reduce.cuh"
#include "kernels/conv/pascal/linear_tiles.cuh"
#include "kernels/transformer/gelu.cuh"

namespace scalebench::kernels::pascal {
namespace {

struct Arguments {
  LinearProduct product;
  GeluLinear operands;
  float one = 1;  // see TileEpilogue::has_terms
};

// Four adjacent columns of a lane's results, from its j-th column on.
template <class Tile, class T>
struct ColumnGroup {
  static constexpr int kRows = Tile::kLaneRows;

  __device__ ColumnGroup(const LinearTile<Tile, T>& of, int from) : tile(of), j(from) {}

  __device__ int own_column() const { return Tile::first_column() + Tile::column_step(j); }
  __device__ int column() const { return tile.first_column + own_column(); }
  __device__ int row(int i) const { return tile.first_row + Tile::first_row() + Tile::row_step(i); }
  __device__ bool has(int i) const {
    return column() < tile.of.shape.columns && row(i) < tile.of.shape.rows;
  }
  __device__ T* in(const View& matrix, int i) const {
    return matrix.as<T>() + (row(i) * tile.of.shape.columns + column());
  }
  __device__ float sum(int i, int k) const { return tile.sums[i * Tile::kLaneColumns + j + k]; }

  const LinearTile<Tile, T>& tile;
  int j;
};

template <class Tile, class T>
__device__ __forceinline__ void store_gelu(const Arguments& a, const ColumnGroup<Tile, T>& group) {
  if (!group.has(0)) return;
  const auto bias = load<kVector>(a.operands.bias.as<T>() + group.column());
#pragma unroll
  for (int i = 0; i < group.kRows; ++i) {
    float x[kVector], y[kVector];
#pragma unroll
    for (int k = 0; k < kVector; ++k) {
      x[k] = fmaf(a.one, group.sum(i, k), bias[k]);
      y[k] = gelu_of(x[k]);
    }
    if (!group.has(i)) continue;
    store(group.in(a.operands.x, i), x);
    store(group.in(a.operands.y, i), y);
  }
}

// It leaves the sums of the warp's rows in `warp_sums`.
template <class Tile, class T>
__device__ __forceinline__ void store_gradient(const Arguments& a,
                                               const ColumnGroup<Tile, T>& group,
                                               float* warp_sums) {
  RawPack<T, kVector> x[group.kRows]{};
#pragma unroll
  for (int i = 0; i < group.kRows; ++i) {
    if (group.has(i)) x[i].load(group.in(a.operands.x, i));
  }
  float sums[kVector]{};
#pragma unroll
  for (int i = 0; i < group.kRows; ++i) {
    float y[kVector];
#pragma unroll
    for (int k = 0; k < kVector; ++k) {
      y[k] = group.sum(i, k) * gelu_slope(x[i][k]);
      if (group.has(i)) sums[k] += y[k];
    }
    if (group.has(i)) store(group.in(a.operands.y, i), y);
  }
#pragma unroll
  for (float& sum : sums) {
    for (const int distance : {1, 16}) sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  }
  if (Tile::first_row() % (4 * group.kRows) == 0) store(warp_sums + group.own_column(), sums);
}

template <class Tile, class T>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kResidents) gelu_linear(const Arguments a) {
  griddep_wait();
  __shared__ typename Tile::Stages stages;
  __shared__ alignas(16) float sums[Tile::kWarpsDown][Tile::kColumns];
  LinearTile<Tile, T> tile(a.product);
  tile.multiply(stages);

  if (a.operands.direction == Direction::forward) {
#pragma unroll
    for (int j = 0; j < Tile::kLaneColumns; j += kVector) store_gelu(a, ColumnGroup(tile, j));
    return;
  }
#pragma unroll
  for (int j = 0; j < Tile::kLaneColumns; j += kVector) {
    store_gradient(a, ColumnGroup(tile, j), sums[threadIdx.x / kWarpSize / Tile::kWarpsAcross]);
  }
  __syncthreads();
  static_assert(Tile::kColumns <= Tile::kThreads);
  const int column = tile.first_column + threadIdx.x;
  if (threadIdx.x >= Tile::kColumns || column >= a.product.shape.columns) return;
  float total = 0;
#pragma unroll
  for (const auto& of_warp : sums) total += of_warp[threadIdx.x];
  atomicAdd(a.operands.sums + column, static_cast<double>(total));
}

void run(const Tiling& tiling, const GeluLinear& a, void* workspace, const Queue& queue) {
  const LinearProduct product(a.factor, pack_linear(a.direction, a.weights, workspace, queue),
                              a.y.c, tiling, queue);
  with_tile<kPixelTiles>(tiling.tile, [&](auto chosen) {
    with_f32_or_f16(a.y.type, [&](auto value) {
      using Tile = decltype(chosen);
      launch(gelu_linear<Tile, decltype(value)>, product.grid<Tile>(), queue,
             Arguments{product, a});
    });
  });
}

}  // namespace

std::vector<Variant<GeluLinear>> gelu_linear_variants(const GeluLinear& shapes,
                                                      int multiprocessors) {
  if (!fits_vectors(shapes.factor) || !fits_vectors(shapes.y) || needs_runs(shapes.factor)) {
    return {};
  }
  const std::size_t packed_bytes = packed_bytes_of(shapes.direction, shapes.weights);
  std::vector<Variant<GeluLinear>> variants;
  for (const Tiling& tiling :
       pixel_tilings({shapes.y.pixels(), shapes.y.c, shapes.factor.c}, multiprocessors)) {
    variants.push_back({"fma " + tiling.name + " with gelu", packed_bytes, 2.0 * packed_bytes,
                        [=](const auto&... operands) { run(tiling, operands...); },
                        /*reversible=*/true});
  }
  return variants;
}

}  // namespace scalebench::kernels::pascal
