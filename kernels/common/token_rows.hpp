#pragma once

#include <cuda_runtime_api.h>

namespace scalebench::kernels {

// Tokens or labels, for a GPU that has only the rows [first, first + rows) of the vocabulary.
struct TokenRows {
  const int* tokens;
  int first, rows;

  // The row of token i on this GPU, or -1 if another GPU has it.
  [[nodiscard]] __device__ int row(unsigned i) const {
    const int own = tokens[i] - first;
    return own >= 0 && own < rows ? own : -1;
  }
};

}  // namespace scalebench::kernels
