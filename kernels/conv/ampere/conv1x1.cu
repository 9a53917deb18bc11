// The fused 1x1 convolutions of warp_mma/conv1x1.cuh, and their tilings, for Ampere.

#include "kernels/conv/ampere/mma_sync.cuh"
#include "kernels/conv/warp_mma/conv1x1_wgrad.cuh"

namespace scalebench::kernels::warp_mma {

template <>
std::vector<Conv1x1Kernel> conv1x1_kernels<Ampere>(const FusedConv1x1& shapes) {
  std::vector<Conv1x1Kernel> kernels;
  Ampere::with_type(shapes.x.type, [&](auto value) {
    using T = decltype(value);
    // The epilogue's f32 operands take twice the registers, so a block has half the warps.
    constexpr bool kF32 = sizeof(T) == 4;
    using Wide = Tiling<128, 128, 64, kF32 ? 64 : 32, 128, 3, 2>;
    using Narrow = Tiling<128, 64, 64, 32, 128, 2, kF32 ? 3 : 4>;
    using Small = Tiling<64, 64, 32, 32, 128, 4, 3>;
    using Low = Tiling<64, 128, 64, 32, 128, 2, kF32 ? 3 : 4>;
    using LowNext = Tiling<64, 64, 32, 32, 128, 3, 4>;
    using Flat = Tiling<64, 128, 32, 32, 128, 2, 2>;
    using Tall = Tiling<128, 64, 32, 32, 128, 2, 2>;
    using Little = Tiling<64, 64, 32, 32, 128, 2, 3>;
    using Deep = Tiling<64, 128, 64, 32, 128, 3, 2>;
    kernels =
        list_conv1x1_kernels<Ampere, T, Wide, Narrow, Small, BackToBack<Low, LowNext>,
                             BackToBack<Low, Low>, WithWgrad<Flat, 64>,
                             WithWgrad<Flat, 64, Weights::streamed>, WithWgrad<Tall, 64>,
                             WithWgrad<Little, 64>, WithWgrad<Deep, 128>, WithWgrad<Little, 128>>(
            shapes);
  });
  return kernels;
}

}  // namespace scalebench::kernels::warp_mma
