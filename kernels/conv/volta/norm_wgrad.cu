// The wgrads and Gram matrices of warp_mma/norm_wgrad.cuh, for Volta.

#include "kernels/conv/volta/wmma.cuh"
#include "kernels/conv/warp_mma/norm_wgrad.cuh"

namespace scalebench::kernels::warp_mma {

template std::vector<GramKernel> gram_kernels<Volta>(const ConvOperands&);
template std::vector<NormWgradKernel> norm_wgrad_kernels<Volta>(const ConvOperands&);

}  // namespace scalebench::kernels::warp_mma
