#pragma once

// Addresses, atomic additions and asynchronous copies by threads.
namespace scalebench::kernels::ptx {

// The 32-bit address that instructions on shared memory take.
__device__ inline unsigned cvta_shared(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// These store only if `wanted`. A branch around a plain store would keep the compiler from
// overlapping the work before it with the work after it.
__device__ inline void store_shared_if(bool wanted, unsigned to, uint4 words) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.shared.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(
          int{wanted}),
      "r"(to), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w)
      : "memory");
}

__device__ inline void store_global_if(bool wanted, void* to, uint4 words) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(
          int{wanted}),
      "l"(to), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w));
}

__device__ inline void store_global_if(bool wanted, unsigned* to, unsigned word) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.b32 [%1], %2; }" ::"r"(int{wanted}),
      "l"(to), "r"(word));
}

__device__ inline void store_global_if(bool wanted, unsigned char* to, unsigned byte) {
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.u8 [%1], %2; }" ::"r"(int{wanted}),
      "l"(to), "r"(byte));
}

// Starts to bring this address into the L2 cache, and waits for nothing.
__device__ inline void prefetch_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Adds N adjacent floats to global memory atomically. `to` is aligned to their size. It is one
// instruction from sm_90 on, and N before.
template <int N>
__device__ void red_add(float* to, const float* values) {
  static_assert(N == 2 || N == 4);
#if __CUDA_ARCH__ >= 900
  if constexpr (N == 2) {
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(to), "f"(values[0]), "f"(values[1])
                 : "memory");
  } else {
    asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to), "f"(values[0]),
                 "f"(values[1]), "f"(values[2]), "f"(values[3])
                 : "memory");
  }
#else
#pragma unroll
  for (int i = 0; i < N; ++i) atomicAdd(to + i, values[i]);
#endif
}

// sm_80. Copies 4, 8 or 16 bytes from global to shared memory. If `inside` is false, it reads
// nothing and writes zeros.
template <int Bytes>
__device__ void cp_async(unsigned to, const void* from, bool inside = true) {
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(inside ? 16 : 0)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(Bytes),
                 "r"(inside ? Bytes : 0)
                 : "memory");
  }
}

__device__ inline void cp_async_commit_group() { asm volatile("cp.async.commit_group;"); }

// Waits for all of this thread's groups except the last Pending.
template <int Pending>
__device__ void cp_async_wait_group() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

__device__ inline void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }

}  // namespace scalebench::kernels::ptx
