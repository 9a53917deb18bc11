// The fused 1x1 convolutions of warp_mma/conv1x1.cuh, and their tilings, for Volta.

#include "kernels/conv/volta/wmma.cuh"
#include "kernels/conv/warp_mma/conv1x1_wgrad.cuh"

namespace scalebench::kernels::warp_mma {

template <>
std::vector<Conv1x1Kernel> conv1x1_kernels<Volta>(const FusedConv1x1& shapes) {
  if (shapes.x.type != Type::f16) return {};
  // Shared memory is the limit, and square warps read the least of it.
  using Wide = Tiling<128, 128, 64, 64, 128, 1, 2>;
  using Narrow = Tiling<128, 64, 64, 32, 128, 1, 3>;
  using Small = Tiling<64, 64, 32, 32, 128, 2, 4>;
  using Low = Tiling<64, 128, 64, 32, 128, 1, 3>;
  using Flat = Tiling<64, 128, 32, 32, 128, 1, 2>;
  using Tall = Tiling<128, 64, 32, 32, 128, 1, 2>;
  using Little = Tiling<64, 64, 32, 32, 128, 1, 3>;
  return list_conv1x1_kernels<Volta, __half, Wide, Narrow, Small, BackToBack<Low, Small>,
                              BackToBack<Low, Low>, WithWgrad<Flat, 64>, WithWgrad<Tall, 64>,
                              WithWgrad<Little, 64>>(shapes);
}

}  // namespace scalebench::kernels::warp_mma
