#pragma once

// Named barriers, and the instructions of dependent launch and warp specialisation.
namespace scalebench::kernels::ptx {

// Every kernel calls this before it touches global memory. From sm_90 on, a kernel starts while the
// previous kernel still runs, and waits here for its results. On older cards it does nothing.
__device__ inline void griddep_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start, once every block has got here. It still waits for this one's results.
__device__ inline void griddep_launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Barrier 0 is that of __syncthreads.
template <int Threads>
__device__ void bar_sync(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}

template <int Threads>
__device__ void bar_arrive(int barrier) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "n"(Threads) : "memory");
}

// sm_90. Like __syncthreads, for all blocks of the cluster.
__device__ inline void cluster_sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// sm_90a. A warpgroup gives registers back, or takes them, until each thread has so many.
template <int Registers>
__device__ void setmaxnreg_dec() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
__device__ void setmaxnreg_inc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

}  // namespace scalebench::kernels::ptx
