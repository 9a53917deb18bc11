#include "kernels/conv/hopper/conv3x3.hpp"

#include <algorithm>

#include "kernels/conv/hopper/conv1x1_epilogue.cuh"
#include "kernels/conv/hopper/tile_prologue.cuh"
#include "kernels/layers/fold.hpp"

// A 3 x 3 convolution as a persistent, warp-specialised implicit GEMM, with the fused 1x1
// convolution's epilogue. It overwrites y, and adds to the sums.
//
// A tile is 256 consecutive pixels x 64 or 128 filters, and may span rows and images. A consumer
// warp owns 16 pixels in each half of it. For each chunk of channels, those pixels and their halo
// are copied once. ldmatrix then reads them at each tap's shift, and reads a row of zeros where the
// tap lies outside the image. So no product is spent on padded tiles.
//
// With a prologue, the helper warps normalize each copy. The blocks that share the pixels take
// turns to store them.
//
// The dgrad is the same convolution of dy, with transposed weights and the taps in reverse order.
namespace scalebench::kernels {
namespace {

using namespace hopper;
using namespace conv1x1;

constexpr int kTaps = 9;
constexpr int kHalves = 2;
constexpr int kPixels = kHalves * kTileRows;
constexpr int kInputs = 2;      // buffers, which take the place of the ring's last slots
constexpr int kInputSlots = 3;  // of one buffer
constexpr int kFirstInputSlot = kSlots - kInputs * kInputSlots;
constexpr int kWidestImage = (kInputSlots * kTileRows - kPixels) / 2 - 1;

// Each has only the registers and the code that it needs.
enum class Variant : std::uint8_t {
  plain,        // forward with sums, or dgrad
  normalizing,  // forward with a prologue and sums
  activating,   // forward with an offset, a ReLU and its mask
};

struct Memory {
  Shared shared;
  Ring<kInputs> inputs;
  Handover<kInputs> normalized;
  alignas(kRowBytes) unsigned zeros[kRowBytes / 4];
};

struct Arguments {
  Maps maps;
  View x, y;
  Epilogue epilogue;
  int box_rows;  // an input buffer is filled by two copies
  bool is_dgrad, backwards;
  Normalize prologue;
};

// Calls use(top) for each of this block's tiles.
template <class S, class Use>
__device__ void for_tiles(const Arguments& a, Use use) {
  const int across = a.y.c / S::kColumns;
  const int tiles = divide_up(a.y.pixels(), kPixels);
  for (int tile = blockIdx.x / across; tile < tiles; tile += gridDim.x / across) {
    use((a.backwards ? tiles - 1 - tile : tile) * kPixels);
  }
}

__device__ char* input_buffer(Memory& memory, Cursor<kInputs> at) {
  return memory.shared.slots[kFirstInputSlot + at.slot * kInputSlots];
}

__device__ void load_input(const Arguments& a, Memory& memory, Cursor<kInputs> at, int top, int k) {
  Mbarrier& full = memory.inputs.claim(at);
  ptx::mbarrier_arrive_expect_tx(full, 2 * a.box_rows * kRowBytes);
  for (const int row : {0, a.box_rows}) {
    load_tile(input_buffer(memory, at) + row * kRowBytes, a.maps.x, k, top - a.x.w - 1 + row, full);
  }
}

template <class S>
__device__ void produce_inputs(const Arguments& a, Memory& memory) {
  Cursor<kInputs> at;
  for_tiles<S>(a, [&](int top) {
    for (int k = 0; k < a.x.c; k += S::kChunk, at.advance()) load_input(a, memory, at, top, k);
  });
}

// The first helper also loads the input. The terms are made while that load is on its way.
template <class S>
__device__ void normalize_inputs(const Arguments& a, Memory& memory, int left) {
  using Helper = TileHelper<typename S::T, Normalize>;
  auto* tables = reinterpret_cast<typename Helper::Table*>(memory.shared.terms);
  const int halo = a.x.w + 1;
  Helper helper(a.prologue, threadIdx.x - 32);
  Cursor<kInputs> at;
  constexpr int kStep = Helper::kGroups;
  const auto rows_between = [&](int first, int end) {
    return bits_between(divide_up(max(first - helper.group(), 0), kStep),
                        divide_up(max(end - helper.group(), 0), kStep));
  };
  const int rows = kPixels + 2 * halo;
  const unsigned own = rows_between(halo, halo + kPixels);
  bool leads = blockIdx.x == 0;
  for_tiles<S>(a, [&](int top) {
    const unsigned inside = rows_between(halo - top, min(rows, a.x.pixels() - top + halo));
    int keeper = 0;  // the `left` of the block that stores these channels
#pragma unroll 1
    for (int k = 0; k < a.x.c; k += S::kChunk) {
      if (threadIdx.x == 32) load_input(a, memory, at, top, k);
      __syncwarp();
      helper.take_channels(k, leads, tables[at.slot]);
      memory.inputs.await(at);
      helper.template run<4>(
          input_buffer(memory, at), nullptr,
          {helper.group(), kStep, (top - halo + helper.group()) * a.x.c + k, kStep * a.x.c,
           divide_up(rows, kStep), inside, keeper == left ? own : 0});
      memory.normalized.give(at);
      keeper = keeper + S::kColumns < a.y.c ? keeper + S::kColumns : 0;
    }
    leads = false;
  });
}

template <class S>
__device__ void produce_weights_and_operands(const Arguments& a, Shared& shared, int left) {
  Cursor<kSlots> at = S::first_slot(a.maps);
  const auto fill = [&](const CUtensorMap& map, int column, int row, int rows) {
    Mbarrier& full = shared.ring.claim(at);
    ptx::mbarrier_arrive_expect_tx(full, rows * kRowBytes);
    load_tile(shared.slots[at.slot], map, column, row, full);
    at.advance();
  };
  for_tiles<S>(a, [&](int top) {
    for (int k = 0; k < a.x.c; k += S::kChunk) {
#pragma unroll 1
      for (int tap = 0; tap < kTaps; ++tap) {
        fill(a.maps.weights, a.is_dgrad ? k : tap * a.x.c + k,
             a.is_dgrad ? (kTaps - 1 - tap) * a.y.c + left : left, S::kColumns);
      }
    }
#pragma unroll 1
    for (int row = top; row < top + kPixels; row += kTileRows) {
#pragma unroll 1
      for (int column = left; column < left + S::kColumns; column += S::kChunk) {
        if (a.epilogue.addend) fill(a.maps.addend, column, row, kTileRows);
        if (a.epilogue.gradient_sums.x) fill(a.maps.norm_x, column, row, kTileRows);
      }
    }
  });
}

// Bit 3 * r + s says whether that tap of the pixel's window lies inside the image.
__device__ unsigned taps_inside(int pixel, const Divisor& width, const Divisor& height) {
  const int line = width.divide(pixel);
  const int column = pixel - line * width.value;
  const int row = line - height.divide(line) * height.value;
  const unsigned in_row = (column > 0 ? 1 : 0) | 2 | (column + 1 < width.value ? 4 : 0);
  return (row > 0 ? in_row : 0) | in_row << 3U | (row + 1 < height.value ? in_row << 6U : 0);
}

template <class S, Variant Which>
__device__ void run_main_loop(float (&v)[kHalves][S::kColumns / 2], const Arguments& a,
                              Memory& memory, Feed& feed, Cursor<kInputs>& input, int top) {
  const int own_row = feed.warp * kWarpRows + feed.lane % kWarpRows;
  unsigned inside[kHalves];
#pragma unroll
  for (int half = 0; half < kHalves; ++half) {
    inside[half] = taps_inside(top + half * kTileRows + own_row, a.maps.addend_rows.width,
                               a.maps.addend_rows.height);
    ptx::fence_operand(v[half]);
  }
  Cursor<kSlots> used = feed.at;
  for (int k = 0; k < a.x.c; k += S::kChunk) {
    memory.inputs.await(input);
    if constexpr (Which == Variant::normalizing) memory.normalized.await(input);
    const unsigned buffer = ptx::cvta_shared(input_buffer(memory, input));
#pragma unroll 1
    for (int tap = 0; tap < kTaps; ++tap) {
      const int row = own_row + tap / 3 * a.x.w + tap % 3;
      unsigned rows[kHalves];
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        rows[half] = (inside[half] >> tap & 1U) != 0 ? buffer + (half * kTileRows + row) * kRowBytes
                                                     : ptx::cvta_shared(memory.zeros);
        rows[half] += (feed.lane / 16 ^ row % 8) * 16;
      }
      const std::uint64_t weights = swizzled_descriptor(feed.take());
      // One group's factors are loaded while the other group's products run.
#pragma unroll
      for (int group = 0; group < 2; ++group) {
        unsigned x[2 * kHalves][4];
#pragma unroll
        for (int i = 0; i < 2 * kHalves; ++i) {
          ptx::ldmatrix(x[i], rows[i % kHalves] ^ (2 * group + i / kHalves) * 32);
        }
        ptx::wgmma_fence();
#pragma unroll
        for (int i = 0; i < 2 * kHalves; ++i) {
          ptx::wgmma_rs<typename S::T, false, S::kColumns>(v[i % kHalves], x[i],
                                                           weights + 2 * (2 * group + i / kHalves));
        }
        ptx::wgmma_commit_group();
        ptx::wgmma_wait_group<1>();
        if (group == 0 && k + tap > 0) feed.shared.ring.release(used);
      }
    }
    if constexpr (Which == Variant::normalizing) {
      memory.inputs.release_own_part(input);
    } else {
      memory.inputs.release(input);
    }
  }
  ptx::wgmma_wait_group<0>();
#pragma unroll
  for (auto& half : v) ptx::fence_operand(half);
  feed.shared.ring.release(used);
}

template <class S, Variant Which>
__device__ void consume(const Arguments& a, Memory& memory, int left) {
  FusedConv1x1 operands;  // the compiler leaves out the code for those that stay empty
  operands.y = a.y;
  const Epilogue& e = a.epilogue;
  if constexpr (Which == Variant::activating) {
    operands.offset = e.offset;
    operands.relu = true;
    operands.mask = e.mask;
  } else {
    operands.sums = e.sums;
  }
  if constexpr (Which == Variant::plain) {
    operands.addend = e.addend;
    operands.relu_mask = e.relu_mask;
    operands.gradient_sums = e.gradient_sums;
  }
  Feed feed{memory.shared, S::first_slot(a.maps)};
  TileEpilogue<S> epilogue(a.maps, operands, feed, left);
  if constexpr (Which == Variant::activating) epilogue.load_terms();
  Cursor<kInputs> input;
  for_tiles<S>(a, [&](int top) {
    const int own_top = top + feed.warp * kWarpRows;
    typename TileEpilogue<S>::MaskWords bits[kHalves];
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      epilogue.load_relu_mask(bits[half], own_top + half * kTileRows, left);
    }
    float v[kHalves][S::kColumns / 2] = {};
    run_main_loop<S, Which>(v, a, memory, feed, input, top);
    NoSecondGemm none;
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      epilogue.finish_tile(v[half], bits[half], own_top + half * kTileRows, left, none);
    }
  });
  epilogue.finish_block();
}

template <class S, Variant Which>
__global__ void __launch_bounds__(kBlockThreads, 1)
    conv3x3_kernel(const __grid_constant__ Arguments a) {
  extern __shared__ __align__(1024) char bytes[];
  Memory& memory = *reinterpret_cast<Memory*>(bytes);
  const int left = blockIdx.x % (a.y.c / S::kColumns) * S::kColumns;
  if (threadIdx.x < kRowBytes / 4) memory.zeros[threadIdx.x] = 0;
  memory.normalized.initialize();
  memory.inputs.initialize(Which == Variant::normalizing ? 32 * kConsumerWarps : kConsumerWarps);
  memory.shared.ring.initialize();
  griddep_wait();
  if (is_producer()) {
    become_producer<Which == Variant::normalizing>();
    if (threadIdx.x == 0) produce_weights_and_operands<S>(a, memory.shared, left);
    if constexpr (Which == Variant::normalizing) {
      if (threadIdx.x >= 32) normalize_inputs<S>(a, memory, left);
    } else {
      if (threadIdx.x == 32) produce_inputs<S>(a, memory);
    }
  } else {
    become_consumer<Which == Variant::normalizing>();
    consume<S, Which>(a, memory, left);
  }
}

View matrix_like(View view, int rows, int columns) {
  view.n = rows;
  view.c = view.stored_channels = columns;
  view.h = view.w = 1;
  return view;
}

template <class S>
void run(const View& x, const View& weights, const View& y, const Epilogue& e, bool is_dgrad,
         const Normalize& prologue, const Queue& queue) {
  FusedConv1x1 shapes;
  shapes.y = y;
  const int box_rows = round_up(kPixels / 2 + x.w + 1, 8);
  const Maps maps{tile_map(prologue.y ? prologue.first.x : x, box_rows, !prologue.y),
                  tile_map(weights, S::kColumns, true),
                  {},
                  {},
                  tile_map(e.addend, kTileRows, false),
                  tile_map(e.gradient_sums.x, kTileRows, false),
                  tile_map(y, kWarpRows, false),
                  {},
                  {},
                  AddendRows(shapes),
                  kInputs * kInputSlots};
  const int across = y.c / S::kColumns;
  const int down = std::clamp(queue.multiprocessors / across, 1, divide_up(y.pixels(), kPixels));
  auto* kernel = conv3x3_kernel<S, Variant::plain>;
  if (prologue.y) kernel = conv3x3_kernel<S, Variant::normalizing>;
  if (e.relu) kernel = conv3x3_kernel<S, Variant::activating>;
  launch(kernel, {down * across, kBlockThreads, sizeof(Memory)}, queue,
         Arguments{maps, x, y, e, box_rows, is_dgrad, queue.last_image_first, prologue});
}

void convolve(const View& x, const View& weights, const View& y, const Epilogue& e, bool is_dgrad,
              const Normalize& prologue, const Queue& queue) {
  if (y.c % 128 != 0) return run<Shape<float, 64>>(x, weights, y, e, is_dgrad, prologue, queue);
  with_storage_type(x.type, [&](auto value) {
    run<Shape<decltype(value), 128>>(x, weights, y, e, is_dgrad, prologue, queue);
  });
}

bool fits(const Window& window, const View& from, const View& to) {
  return is_plain_3x3(window) && is_tiled_matrix(from) && is_tiled_matrix(to) &&
         from.w <= kWidestImage &&
         (from.type == Type::f32 || (is_16_bit(from.type) && to.c % 128 == 0));
}

}  // namespace

bool fits_conv3x3_forward(const ConvOperands& c) { return fits(c.window, c.x, c.y); }
bool fits_conv3x3_dgrad(const ConvOperands& c) { return fits(c.window, c.y, c.x); }

void conv3x3_forward(const Normalize& prologue, const ConvOperands& c, const Epilogue& epilogue,
                     const Queue& queue) {
  convolve(c.x, matrix_like(c.weights, c.y.c, kTaps * c.x.c), c.y, epilogue, false, prologue,
           queue);
}

void conv3x3_dgrad(const ConvOperands& c, const DgradEpilogue& epilogue, void* workspace,
                   const Queue& queue) {
  View transposed = matrix_like(c.weights, kTaps * c.x.c, c.y.c);
  transposed.data = workspace;
  transpose(matrix_like(c.weights, c.y.c, kTaps * c.x.c), transposed, queue);
  convolve(c.y, transposed, c.x, epilogue_of(epilogue), true, {}, queue);
}

}  // namespace scalebench::kernels
