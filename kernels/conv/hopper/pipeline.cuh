#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/common/launch.cuh"
#include "kernels/conv/convolution.hpp"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/mma.cuh"
#include "kernels/ptx/tma.cuh"
#include "kernels/ptx/wgmma.cuh"

// What the Hopper kernels share: tensor maps, wgmma descriptors, and the pipeline of warp
// specialisation. One producer thread fills a ring of slots in shared memory with TMA loads. Two
// consumer warpgroups run wgmma on the slots, in the same order.
namespace scalebench::kernels::hopper {

using ptx::Mbarrier;
using ptx::Transposed;

// A tile in shared memory has rows of this many bytes, swizzled in units of 16 bytes.
inline constexpr int kRowBytes = 128;

inline constexpr int kWarpgroup = 128;
inline constexpr int kConsumerWarps = 8;
inline constexpr int kBlockThreads = 3 * kWarpgroup;

// The tensor map of an array, innermost axis first, which TMA copies a box at a time. What lies
// outside the array reads as zero and is not written. `strides` counts the values from one index to
// the next, for each axis but the first. Without it, the array is dense.
template <int Axes>
CUtensorMap box_map(void* data, CUtensorMapDataType type, const int (&sizes)[Axes],
                    const int (&box)[Axes], CUtensorMapSwizzle swizzle,
                    const int* strides = nullptr) {
  // The runtime finds the function. Linking the driver would make the program need one to start.
  static const auto encode = [] {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, 0),
          "cudaGetDriverEntryPointByVersion");
#else
    check(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, 0),
          "cudaGetDriverEntryPoint");
#endif
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  cuuint64_t extents[Axes], pitches[Axes];
  cuuint32_t box_extents[Axes], steps[Axes];
  const cuuint64_t value_bytes = type == CU_TENSOR_MAP_DATA_TYPE_UINT8    ? 1
                                 : type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2
                                                                          : 4;
  cuuint64_t pitch = value_bytes;
  for (int axis = 0; axis < Axes; ++axis) {
    extents[axis] = sizes[axis];
    pitches[axis] = pitch *= sizes[axis];
    if (strides != nullptr && axis + 1 < Axes) pitches[axis] = strides[axis] * value_bytes;
    box_extents[axis] = box[axis];
    steps[axis] = 1;
  }
  CUtensorMap map{};
  const CUresult result = encode(
      &map, type, Axes, data, extents, pitches, box_extents, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw std::runtime_error("cuTensorMapEncodeTiled: error " + std::to_string(result));
  }
  return map;
}

// Whether the view is a dense matrix of pixels x channels whose rows are whole tiles.
inline bool is_tiled_matrix(const View& view) {
  return (view.channels_last || view.h * view.w == 1) && view.c == view.stored_channels &&
         view.c % 64 == 0;
}

inline bool is_plain_3x3(const Window& w) {
  return w.height == 3 && w.width == 3 && w.stride == 1 && w.pad_height == 1 && w.pad_width == 1;
}

// For tiles of a matrix of pixels x channels. An f32 `factor` is rounded to TF32 as it is read.
inline CUtensorMap tile_map(const View& matrix, int rows, bool factor) {
  if (!matrix) return {};
  if (is_fp8(matrix.type)) {
    return box_map(matrix.data, CU_TENSOR_MAP_DATA_TYPE_UINT8, {matrix.c, matrix.pixels()},
                   {kRowBytes, rows}, CU_TENSOR_MAP_SWIZZLE_128B);
  }
  const bool wide = matrix.type == Type::f32;
  const auto f32 = factor ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  return box_map(matrix.data, wide ? f32 : CU_TENSOR_MAP_DATA_TYPE_UINT16,
                 {matrix.c, matrix.pixels()}, {kRowBytes / (wide ? 4 : 2), rows},
                 CU_TENSOR_MAP_SWIZZLE_128B);
}

// For a wgmma operand that is not swizzled, in blocks of 8 x 8 values. The next block in depth is
// `depth_bytes` away, and the next along the other axis is `across_bytes` away.
__device__ inline std::uint64_t plain_descriptor(unsigned address, int depth_bytes,
                                                 int across_bytes) {
  return static_cast<std::uint64_t>(across_bytes / 16) << 32U | depth_bytes / 16 << 16U |
         address / 16;
}

inline constexpr std::uint64_t kSwizzle128 = 1ULL << 62U;

// The operand's groups of eight rows are `group_bytes` apart. A transposed operand continues in
// tiles that are `tile_bytes` apart. It may begin at any row, since the swizzle follows the
// address.
__device__ inline std::uint64_t swizzled_descriptor(const void* tile, int tile_bytes = 16,
                                                    int group_bytes = 8 * kRowBytes) {
  return kSwizzle128 | plain_descriptor(ptx::cvta_shared(tile), tile_bytes, group_bytes);
}

// Adds a warp's 16 rows of wgmma accumulators to a matrix in global memory, with atomics.
template <int N>
__device__ void add_to_matrix(float* corner, int pitch, const float (&d)[N]) {
  corner += threadIdx.x % 32 / 4 * pitch + threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < N; i += 2) ptx::red_add<2>(corner + i % 4 * 4 * pitch + i / 4 * 8, d + i);
}

// A position in the ring. The parity of its lap tells an mbarrier's phases apart.
template <int Slots>
struct Cursor {
  int slot = 0;
  unsigned lap = 0;
  int slots = Slots;  // in use

  __device__ void advance() {
    if (++slot < slots) return;
    slot = 0;
    lap ^= 1U;
  }

  __device__ void skip(int count) {
    lap ^= (slot + count) / slots & 1U;
    slot = (slot + count) % slots;
  }
};

template <int Slots>
class Ring {
 public:
  __device__ void initialize(int releases = kConsumerWarps, int producers = 1) {
    if (threadIdx.x < Slots) {
      ptx::mbarrier_init(full_[threadIdx.x], producers);
      ptx::mbarrier_init(empty_[threadIdx.x], releases);
      ptx::fence_proxy_async();
    }
    __syncthreads();
  }

  // The producer waits until the slot is empty. The slot's loads must report to the result.
  __device__ Mbarrier& claim(Cursor<Slots> at) {
    ptx::mbarrier_wait(empty_[at.slot], at.lap ^ 1U);
    return full_[at.slot];
  }

  // Each consumer warp waits until the slot is full, and releases it after use.
  __device__ void await(Cursor<Slots> at) { ptx::mbarrier_wait(full_[at.slot], at.lap); }
  __device__ void release(Cursor<Slots>& at) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) ptx::mbarrier_arrive(empty_[at.slot]);
    at.advance();
  }

  // For a slot that threads fill, and not TMA. Each thread arrives for itself, as racecheck needs.
  __device__ void publish(Cursor<Slots>& at) { arrive(full_, at); }
  __device__ void release_own_part(Cursor<Slots>& at) { arrive(empty_, at); }

  // For a slot that the producers of a whole cluster fill.
  __device__ void release_in_cluster(Cursor<Slots>& at, int blocks) {
    __syncwarp();
    if (threadIdx.x % 32 < blocks) ptx::mbarrier_arrive_in(threadIdx.x % 32, empty_[at.slot]);
    at.advance();
  }

 private:
  __device__ static void arrive(Mbarrier* barriers, Cursor<Slots>& at) {
    ptx::mbarrier_arrive(barriers[at.slot]);
    at.advance();
  }

  Mbarrier full_[Slots], empty_[Slots];
};

// The three warps beside the producer may change a full slot before the consumers read it.
inline constexpr int kHelperWarps = 3;
inline constexpr int kHelperThreads = 32 * kHelperWarps;

template <int Slots>
class Handover {
 public:
  // Before Ring::initialize, which synchronises the block.
  __device__ void initialize() {
    if (threadIdx.x < Slots) ptx::mbarrier_init(changed_[threadIdx.x], kHelperThreads);
  }

  // Each helper arrives for itself, as racecheck needs.
  __device__ void give(Cursor<Slots>& at) {
    ptx::fence_proxy_async();
    ptx::mbarrier_arrive(changed_[at.slot]);
    at.advance();
  }

  __device__ void await(Cursor<Slots> at) { ptx::mbarrier_wait(changed_[at.slot], at.lap); }

 private:
  Mbarrier changed_[Slots];
};

__device__ inline void sync_helpers() { ptx::bar_sync<kHelperThreads>(6); }

__device__ inline void load_tile(void* to, const CUtensorMap& map, int column, int row,
                                 Mbarrier& barrier) {
  ptx::tma_load_2d(ptx::cvta_shared(to), map, column, row, barrier);
}

struct Place {
  int image, row, column;
};

// The map's axes are channels, columns, rows and images.
__device__ inline void load_box(unsigned to, const CUtensorMap& map, Place corner,
                                Mbarrier& barrier, int channel = 0) {
  ptx::tma_load_4d(to, map, channel, corner.column, corner.row, corner.image, barrier);
}

// Called by a whole warp, which has just written the tile.
__device__ inline void store_tile(const void* from, const CUtensorMap& map, int column, int row) {
  ptx::fence_proxy_async();
  __syncwarp();
  if (threadIdx.x % 32 != 0) return;
  ptx::tma_store_2d(ptx::cvta_shared(from), map, column, row);
  ptx::cp_async_bulk_commit_group();
}

// Waits until all of the warp's TMA stores, except the last Pending, have read their tiles.
template <int Pending>
__device__ void await_stores() {
  ptx::cp_async_bulk_wait_group_read<Pending>();
  __syncwarp();
}

// The shuffle tells the compiler that whole warps take the same branches.
__device__ inline int uniform(int value) { return __shfl_sync(kWholeWarp, value, 0); }
__device__ inline bool is_producer() { return uniform(threadIdx.x / kWarpgroup) == 0; }

// The producer warpgroup gives its registers to the consumers, for their accumulators.
// Helpers need more of them than a producer does.
template <bool WithHelpers = false>
__device__ void become_producer() {
  ptx::setmaxnreg_dec<WithHelpers ? 88 : 40>();
}
template <bool WithHelpers = false>
__device__ void become_consumer() {
  ptx::setmaxnreg_inc<WithHelpers ? 208 : 232>();
}
__device__ inline void sync_consumers() { ptx::bar_sync<2 * kWarpgroup>(1); }

// Barriers 2 and 3, for one consumer warpgroup each.
__device__ inline void sync_warpgroup(int group) { ptx::bar_sync<kWarpgroup>(2 + group); }

// Where a swizzled tile keeps these 16 bytes of a row.
__device__ inline int swizzled(int row, int unit) {
  return row * kRowBytes + (unit ^ (row & 7)) * 16;
}

template <class Use>
void with_tile_columns(int columns, Use use) {
  if (columns == 64) return use(std::integral_constant<int, 64>{});
  if (columns == 128) return use(std::integral_constant<int, 128>{});
  if (columns == 256) return use(std::integral_constant<int, 256>{});
  throw std::logic_error("a tile has 64, 128 or 256 columns");
}

}  // namespace scalebench::kernels::hopper
