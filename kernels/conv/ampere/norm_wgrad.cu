// The wgrads and Gram matrices of warp_mma/norm_wgrad.cuh, for Ampere.

#include "kernels/conv/ampere/mma_sync.cuh"
#include "kernels/conv/warp_mma/norm_wgrad.cuh"

namespace scalebench::kernels::warp_mma {

template std::vector<GramKernel> gram_kernels<Ampere>(const ConvOperands&);
template std::vector<NormWgradKernel> norm_wgrad_kernels<Ampere>(const ConvOperands&);

}  // namespace scalebench::kernels::warp_mma
