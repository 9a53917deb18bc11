// A linear layer's forward pass or dgrad in fp32, with long sums. It overwrites the result.
//
// A plain sum's rounding error grows with the root of its length, and a classifier's dgrad adds up
// a whole vocabulary. So a lane adds its sums to the result after each run of terms, and starts
// again from zero. That takes 2% to 6% longer than conv1x1.cu does.

#include "kernels/conv/pascal/linear_tiles.cuh"

namespace scalebench::kernels::pascal {
namespace {

constexpr int kRun = 512;

struct Arguments {
  LinearProduct product;
  const float* bias = nullptr;
  float* y = nullptr;
  float one = 1;  // see TileEpilogue::has_terms
};

template <class Tile>
__global__ void __launch_bounds__(Tile::kThreads, Tile::kResidents) linear(const Arguments a) {
  griddep_wait();
  __shared__ typename Tile::Stages stages;
  const GemmShape& shape = a.product.shape;
  LinearTile<Tile, float> tile(a.product);
  bool first_run = true;
  tile.template multiply<kRun>(stages, [&] {
    const float* const earlier = first_run ? a.bias : a.y;
    const int pitch = first_run ? 0 : shape.columns;
    first_run = false;
    // Otherwise the compiler works out every address before the main loop, and spills them.
    int own_row = tile.first_row + Tile::first_row();
    int own_column = tile.first_column + Tile::first_column();
    asm volatile("" : "+r"(own_row), "+r"(own_column));
    // Four rows at a time: the main loop leaves no registers for more.
#pragma unroll
    for (int square = 0; square < Tile::kLaneRows * Tile::kLaneColumns / 16; ++square) {
      const int i = square % (Tile::kLaneRows / kVector) * kVector;
      const int j = square / (Tile::kLaneRows / kVector) * kVector;
      const int row = own_row + Tile::row_step(i);
      const int column = own_column + Tile::column_step(j);
      const int rows = column < shape.columns ? shape.rows - row : 0;
      Pack<float, kVector> before[kVector]{};
#pragma unroll
      for (int r = 0; r < kVector; ++r) {
        if (earlier != nullptr && r < rows) {
          before[r] = load<kVector>(earlier + ((row + r) * pitch + column));
        }
      }
#pragma unroll
      for (int r = 0; r < kVector; ++r) {
        float v[kVector];
#pragma unroll
        for (int k = 0; k < kVector; ++k) {
          float& sum = tile.sums[(i + r) * Tile::kLaneColumns + j + k];
          v[k] = fmaf(a.one, sum, before[r][k]);
          sum = 0;
        }
        if (r < rows) store(a.y + ((row + r) * shape.columns + column), v);
      }
    }
  });
}

}  // namespace

std::vector<ConvVariant> linear_variants(Direction direction, const ConvOperands& shapes,
                                         const Epilogue& epilogue, int multiprocessors) {
  const bool backward = direction == Direction::dgrad;
  const auto factor = backward ? &ConvOperands::y : &ConvOperands::x;
  const auto result = backward ? &ConvOperands::x : &ConvOperands::y;
  // A wgrad's sums are split among blocks.
  if (direction == Direction::wgrad || !needs_runs(shapes.*factor)) {
    return implicit_gemm_variants(direction, shapes, multiprocessors);
  }
  if (!fits_vectors(shapes.x) || !fits_vectors(shapes.y) || epilogue.addend) return {};
  const std::size_t packed_bytes = packed_bytes_of(direction, shapes.weights);
  std::vector<ConvVariant> variants;
  for (const Tiling& tiling : pixel_tilings(
           {shapes.x.pixels(), (shapes.*result).c, (shapes.*factor).c}, multiprocessors)) {
    const auto run = [=](const ConvOperands& c, const Epilogue& e, void* workspace,
                         const Queue& queue) {
      const View& y = c.*result;
      const LinearProduct product(c.*factor, pack_linear(direction, c.weights, workspace, queue),
                                  y.c, tiling, queue);
      with_tile<kPixelTiles>(tiling.tile, [&](auto chosen) {
        using Tile = decltype(chosen);
        launch(linear<Tile>, product.grid<Tile>(), queue,
               Arguments{product, e.bias.as<const float>(), y.as<float>()});
      });
    };
    variants.push_back(
        {"fma " + tiling.name, packed_bytes, 2.0 * packed_bytes, run, /*reversible=*/true});
  }
  return variants;
}

}  // namespace scalebench::kernels::pascal
