// A GEMM with the whole shared epilogue: a 1x1 convolution of stride 1, forward or dgrad, or the
// batch of products inside a Winograd convolution. A block owns one tile of pixels x filters, and
// gemm.cuh says what a warp owns. It overwrites y and the mask, and adds to the sums.

#include "kernels/conv/pascal/gemm_launch.cuh"
#include "kernels/conv/pascal/tile_epilogue.cuh"

namespace scalebench::kernels::pascal {
namespace {

struct Arguments {
  PixelGemm gemm;
  Divisor tiles_down, tiles_across;
  Divisor height, width;  // of y
  Divisor addend_stride;
  bool reversed;
};

__device__ int strided_addend_pixel(const Arguments& a, int pixel) {
  const int line = a.width.divide(pixel);
  const int image = a.height.divide(line);
  const int row = line - image * a.height.value;
  const int column = pixel - line * a.width.value;
  const int down = a.addend_stride.divide(row);
  const int across = a.addend_stride.divide(column);
  const View& addend = a.gemm.epilogue.addend;
  const bool has_value =
      down * a.addend_stride.value == row && across * a.addend_stride.value == column;
  return has_value ? (image * addend.h + down) * addend.w + across : kNoPixel;
}

// Higher tiles leave a prologue too few registers.
constexpr bool takes_prologue(int rows) { return rows <= 64; }

template <class Tile, class T, bool WithPrologue>
__global__ void __launch_bounds__(Tile::kThreads, WithPrologue ? 3 : Tile::kResidents)
    conv1x1(const Arguments a) {
  griddep_wait();
  __shared__ TileMemory<Tile> memory;
  const GemmShape& shape = a.gemm.shape;
  const int block = a.reversed ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const int tile_row = a.tiles_across.divide(block);
  const int batch = a.tiles_down.divide(tile_row);
  const int first_column = (block - tile_row * a.tiles_across.value) * Tile::kColumns;
  const int first_row = batch * shape.rows + (tile_row - batch * a.tiles_down.value) * Tile::kRows;
  const int end_row = (batch + 1) * shape.rows;

  typename Tile::Accumulators product{};
  auto x = [&] {
    if constexpr (WithPrologue) {
      return GradientRows<Tile, T>(a.gemm.prologue, a.gemm.terms, first_row, first_column == 0);
    } else {
      return MatrixRows<Tile, T>(a.gemm.x, first_row, end_row);
    }
  }();
  MatrixLines<Tile, float, Tile::kColumns> weights(
      a.gemm.weights + batch * shape.depth * shape.columns, shape.depth, shape.columns,
      first_k<Tile>(shape.depth), first_column);
  multiply<Tile>(x, weights, shape.depth, memory.stages, product);

  TileEpilogue<Tile, T> epilogue(a.gemm.epilogue, shape.columns);
#pragma unroll
  for (int i = 0; i < Tile::kLaneRows; ++i) {
    const int row = first_row + Tile::first_row() + Tile::row_step(i);
    epilogue.pixels[i] = epilogue.addend_pixels[i] = row < end_row ? row : kNoPixel;
  }
  if (a.addend_stride.value > 1) {
#pragma unroll
    for (int& pixel : epilogue.addend_pixels) {
      if (pixel != kNoPixel) pixel = strided_addend_pixel(a, pixel);
    }
  }
  epilogue.finish(product, a.gemm.y.as<T>(), first_column, first_row + Tile::kRows > end_row,
                  memory);
}

GemmShape shape_of(const FusedConv1x1& a) { return {a.y.pixels(), a.y.c, a.x.c + a.extra_x.c}; }

void fused_conv1x1(const Tiling& tiling, const NormalizeGradient& prologue, const FusedConv1x1& a,
                   void* workspace, const Queue& queue) {
  auto* terms = static_cast<float*>(workspace);
  float* packed = terms + (prologue.g ? terms_bytes(a.x.c) / sizeof(float) : 0);
  if (prologue.g) write_terms({{}, prologue}, terms, queue);
  pack_for_forward(a.weights, 1, packed, queue);
  if (a.extra_x) {
    pack_for_forward(a.extra_weights, a.extra_factor, packed + a.weights.elements(), queue);
  }
  pixel_gemm({shape_of(a),
              {a.x.data, a.x.c, a.extra_x.data, a.extra_x.c},
              packed,
              a.y,
              epilogue_of(a),
              a.addend_stride,
              prologue,
              terms},
             tiling, queue);
}

bool fits(const FusedConv1x1& a) {
  return !a.next_y && !a.wgrad_x && fits_vectors(a.x) && fits_vectors(a.y) &&
         a.extra_x.c % kVector == 0 && a.mask.c % 8 == 0;
}

}  // namespace

void pixel_gemm(const PixelGemm& gemm, const Tiling& tiling, const Queue& queue) {
  const TileShape& tile = kPixelTiles.at(tiling.tile);
  const int down = divide_up(gemm.shape.rows, tile.rows());
  const int across = divide_up(gemm.shape.columns, tile.columns());
  const Arguments arguments{gemm,
                            Divisor(down),
                            Divisor(across),
                            Divisor(gemm.y.h),
                            Divisor(gemm.y.w),
                            Divisor(gemm.addend_stride),
                            queue.last_image_first};
  with_tile<kPixelTiles>(tiling.tile, [&](auto chosen) {
    with_f32_or_f16(gemm.y.type, [&](auto value) {
      using Tile = decltype(chosen);
      launch(gemm.prologue.g ? conv1x1<Tile, decltype(value), takes_prologue(Tile::kRows)>
                             : conv1x1<Tile, decltype(value), false>,
             {gemm.shape.batch * down * across, 32 * tile.warps()}, queue, arguments);
    });
  });
}

std::vector<Variant<FusedConv1x1>> conv1x1_variants(const FusedConv1x1& shapes,
                                                    int multiprocessors) {
  if (!fits(shapes)) return {};
  const GemmShape shape = shape_of(shapes);
  const std::size_t packed_bytes = sizeof(float) * shape.depth * shape.columns;
  std::vector<Variant<FusedConv1x1>> variants;
  for (const Tiling& tiling : pixel_tilings(shape, multiprocessors)) {
    variants.push_back({"fma " + tiling.name, packed_bytes, 2.0 * packed_bytes,
                        [=](const auto&... operands) { fused_conv1x1(tiling, {}, operands...); },
                        /*reversible=*/true});
  }
  return variants;
}

std::vector<Variant<NormalizeGradient, FusedConv1x1>> conv1x1_prologue_variants(
    const FusedConv1x1& shapes, int multiprocessors) {
  if (!fits(shapes) || shapes.extra_x) return {};
  const GemmShape shape = shape_of(shapes);
  const std::size_t bytes = terms_bytes(shape.depth) + sizeof(float) * shape.depth * shape.columns;
  std::vector<Variant<NormalizeGradient, FusedConv1x1>> variants;
  for (const Tiling& tiling : pixel_tilings(shape, multiprocessors)) {
    const TileShape& tile = kPixelTiles.at(tiling.tile);
    if (!takes_prologue(tile.rows()) || shape.depth % tile.depth != 0) continue;
    variants.push_back({"fma " + tiling.name + " with norm", bytes, 2.0 * bytes,
                        [=](const auto&... operands) { fused_conv1x1(tiling, operands...); },
                        /*reversible=*/true});
  }
  return variants;
}

}  // namespace scalebench::kernels::pascal
