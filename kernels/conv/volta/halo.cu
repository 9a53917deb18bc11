// The small-channel convolutions of warp_mma/halo_*.cuh, for Volta.

#include "kernels/conv/volta/wmma.cuh"
#include "kernels/conv/warp_mma/halo_forward.cuh"
#include "kernels/conv/warp_mma/halo_pooled_wgrad.cuh"

namespace scalebench::kernels::warp_mma {

template std::vector<EpilogueKernel> halo_forward_kernels<Volta>(const ConvOperands&);
template std::vector<EpilogueKernel> halo_dgrad_kernels<Volta>(const ConvOperands&);
template std::vector<WgradKernel> halo_wgrad_kernels<Volta>(const ConvOperands&);
template std::vector<PooledWgradKernel> pooled_wgrad_kernels<Volta>(const ConvOperands&,
                                                                    const MaxPoolGradient&);

}  // namespace scalebench::kernels::warp_mma
