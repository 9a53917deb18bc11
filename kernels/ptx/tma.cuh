#pragma once

#include <cuda.h>

#include <cstdint>

#include "kernels/ptx/memory.cuh"

// sm_90. Bulk tensor copies (TMA), and the mbarriers that they report to. Coordinates are given
// innermost axis first.
namespace scalebench::kernels::ptx {

struct Mbarrier {
  std::uint64_t state;
};

__device__ inline void mbarrier_init(Mbarrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(cvta_shared(&barrier)),
               "r"(arrivals));
}

__device__ inline void mbarrier_arrive(Mbarrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(cvta_shared(&barrier)) : "memory");
}

// On the barrier that lies at the same place in this block of the cluster.
__device__ inline void mbarrier_arrive_in(unsigned block, Mbarrier& barrier) {
  asm volatile(
      "{ .reg .b32 a; mapa.shared::cluster.u32 a, %0, %1;"
      " mbarrier.arrive.shared::cluster.b64 _, [a]; }" ::"r"(cvta_shared(&barrier)),
      "r"(block)
      : "memory");
}

// Arrives, and makes the barrier also wait for copies of so many bytes.
__device__ inline void mbarrier_arrive_expect_tx(Mbarrier& barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(cvta_shared(&barrier)),
      "r"(bytes)
      : "memory");
}

// Repeats mbarrier.try_wait until the phase of this parity is complete.
__device__ inline void mbarrier_wait(Mbarrier& barrier, unsigned parity) {
  unsigned done = 0;
  while (done == 0) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;"
        " selp.u32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(cvta_shared(&barrier)), "r"(parity)
        : "memory");
  }
}

// Lets TMA and wgmma see what this thread wrote to shared memory.
__device__ inline void fence_proxy_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void prefetch_tensormap(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ inline void tma_load_2d(unsigned to, const CUtensorMap& map, int c0, int c1,
                                   Mbarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
      "l"(&map), "r"(c0), "r"(c1), "r"(cvta_shared(&barrier))
      : "memory");
}

// To the same place in each block of the cluster whose bit is set, and to each one's barrier.
__device__ inline void tma_multicast_2d(unsigned to, const CUtensorMap& map, int c0, int c1,
                                        Mbarrier& barrier, std::uint16_t blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(c0), "r"(c1), "r"(cvta_shared(&barrier)), "h"(blocks)
      : "memory");
}

__device__ inline void tma_load_3d(unsigned to, const CUtensorMap& map, int c0, int c1, int c2,
                                   Mbarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
      "l"(&map), "r"(c0), "r"(c1), "r"(c2), "r"(cvta_shared(&barrier))
      : "memory");
}

__device__ inline void tma_load_4d(unsigned to, const CUtensorMap& map, int c0, int c1, int c2,
                                   int c3, Mbarrier& barrier) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to),
      "l"(&map), "r"(c0), "r"(c1), "r"(c2), "r"(c3), "r"(cvta_shared(&barrier))
      : "memory");
}

__device__ inline void tma_store_2d(unsigned from, const CUtensorMap& map, int c0, int c1) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
      "r"(c0), "r"(c1), "r"(from)
      : "memory");
}

__device__ inline void tma_store_4d(unsigned from, const CUtensorMap& map, int c0, int c1, int c2,
                                    int c3) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(
          &map),
      "r"(c0), "r"(c1), "r"(c2), "r"(c3), "r"(from)
      : "memory");
}

__device__ inline void cp_async_bulk_commit_group() { asm volatile("cp.async.bulk.commit_group;"); }

// Waits until all of this thread's groups of stores, except the last Pending, have read their
// shared memory.
template <int Pending>
__device__ void cp_async_bulk_wait_group_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

}  // namespace scalebench::kernels::ptx
