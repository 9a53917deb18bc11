#pragma once

#include <cublasLt.h>

#include <cstdint>
#include <vector>

#include "device/cuda/launch_context.hpp"
#include "plan/ir/precision.hpp"

namespace scalebench::device::cuda {

// By rows, as it is stored. Strides are in elements.
struct Matrix {
  plan::DataType type = plan::DataType::f32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = columns;
  std::int64_t batch_stride = 0;
  bool transposed = false;  // as a factor
};

inline Matrix transposed(Matrix matrix) {
  matrix.transposed = true;
  return matrix;
}

// y = epilogue(a . b + addend?) through cuBLASLt, with sums in fp32.
class Matmul {
 public:
  struct Shape {
    Matrix a, b, y;
    cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    int batch = 1;
    std::uint32_t alignment = 128;  // of each address, in bytes
    bool fast_fp8_sums = false;     // they stay in the tensor cores, with fewer bits than fp32
  };

  struct Addresses {
    const void *a = nullptr, *b = nullptr;
    void* y = nullptr;
    const void *bias = nullptr, *addend = nullptr;
    void* before_activation = nullptr;                  // for the epilogues that keep it
    const void *a_scale = nullptr, *b_scale = nullptr;  // for fp8
  };

  struct Choice {
    cublasLtMatmulHeuristicResult_t algorithm;
    int place;  // in cuBLAS's list
    bool tensor_cores;
  };

  Matmul(const Shape& shape, plan::Precision precision);

  // The likeliest first, and none that the precision forbids.
  [[nodiscard]] std::vector<Choice> choices(StreamContext& stream_context) const;

  void run(const Choice& choice, const Addresses& at, const LaunchContext& context) const;

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  template <class T>
  void set(cublasLtMatmulDescAttributes_t name, T value) const;

  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> description_;
  Layout a_, b_, y_;
  std::uint32_t alignment_;
  bool allows_tensor_cores_;
  bool tf32_;
};

}  // namespace scalebench::device::cuda
