// cuBLAS stores matrices by columns, so it sees ours transposed. It therefore gets b before a:
// transpose(y) = transpose(b) . transpose(a).

#include "device/cuda/providers/cublas_matmul.hpp"

#include <fmt/format.h>

#include "device/cuda/type_dispatch.hpp"

namespace scalebench::device::cuda {
namespace {

// Fixed, because an engine is named by its place in the list that these give.
constexpr int kListed = 6;
constexpr std::uint64_t kWorkspaceBytes = 32U << 20U;

// The heuristics may look at whether an address is given, and at its alignment. `run` replaces it.
constexpr std::uintptr_t kLaterAddress = plan::kBufferAlignment;

void check_cublas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(fmt::format("{}: {}", call, cublasLtGetStatusString(status)));
}

cudaDataType cublas_type(plan::DataType type) {
  if (type == plan::DataType::e4m3) return CUDA_R_8F_E4M3;
  if (type == plan::DataType::e5m2) return CUDA_R_8F_E5M2;
  return by_storage_type(type, CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF);
}

auto layout_of(const Matrix& matrix, std::int32_t batch) {
  const cudaDataType type = cublas_type(matrix.type);
  cublasLtMatrixLayout_t raw = nullptr;
  check_cublas(
      cublasLtMatrixLayoutCreate(&raw, type, matrix.columns, matrix.rows, matrix.row_stride),
      "cublasLtMatrixLayoutCreate");
  Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy> layout(raw);
  const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
    check_cublas(cublasLtMatrixLayoutSetAttribute(raw, name, &value, sizeof value),
                 "cublasLtMatrixLayoutSetAttribute");
  };
  if (batch > 1) {
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return layout;
}

bool uses_tensor_cores(const cublasLtMatmulAlgo_t& algorithm) {
  std::uint64_t flags = 0;
  std::size_t written = 0;
  check_cublas(cublasLtMatmulAlgoCapGetAttribute(&algorithm, CUBLASLT_ALGO_CAP_NUMERICAL_IMPL_FLAGS,
                                                 &flags, sizeof flags, &written),
               "cublasLtMatmulAlgoCapGetAttribute");
  return (flags & CUBLASLT_NUMERICAL_IMPL_FLAGS_TENSOR_OP_MASK) != 0;
}

// By CUDA 13.2's release notes, this algorithm gives wrong results on sm_100 and sm_110 while other
// tensor-core kernels run beside it. cuBLAS 13.3 mends it.
bool is_faulty(const cublasLtMatmulAlgo_t& algorithm) {
  constexpr int kFaultyAlgorithm = 66;
  constexpr std::size_t kMendedVersion = 130300;
  const int major = compute_capability() / 10;
  if ((major != 10 && major != 11) || cublasLtGetVersion() >= kMendedVersion) return false;
  int id = 0;
  std::size_t written = 0;
  check_cublas(cublasLtMatmulAlgoConfigGetAttribute(&algorithm, CUBLASLT_ALGO_CONFIG_ID, &id,
                                                    sizeof id, &written),
               "cublasLtMatmulAlgoConfigGetAttribute");
  return id == kFaultyAlgorithm;
}

}  // namespace

template <class T>
void Matmul::set(cublasLtMatmulDescAttributes_t name, T value) const {
  check_cublas(cublasLtMatmulDescSetAttribute(description_.get(), name, &value, sizeof(T)),
               "cublasLtMatmulDescSetAttribute");
}

Matmul::Matmul(const Shape& shape, plan::Precision precision)
    : a_(layout_of(shape.a, shape.batch)),
      b_(layout_of(shape.b, shape.batch)),
      y_(layout_of(shape.y, shape.batch)),
      alignment_(shape.alignment),
      allows_tensor_cores_(plan::allows_tensor_cores(precision)),
      tf32_(precision == plan::Precision::tf32) {
  cublasLtMatmulDesc_t description = nullptr;
  check_cublas(
      cublasLtMatmulDescCreate(
          &description, tf32_ ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F),
      "cublasLtMatmulDescCreate");
  description_.reset(description);
  if (shape.b.transposed) set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (shape.a.transposed) set(CUBLASLT_MATMUL_DESC_TRANSB, CUBLAS_OP_T);
  if (shape.epilogue != CUBLASLT_EPILOGUE_DEFAULT)
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, shape.epilogue);
  if (shape.epilogue == CUBLASLT_EPILOGUE_GELU_AUX_BIAS) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, shape.y.row_stride);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, kLaterAddress);
  }
  if (bytes_of(shape.a.type, 1) == 1) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, kLaterAddress);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, kLaterAddress);
    set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<std::int8_t>(shape.fast_fp8_sums));
  }
}

std::vector<Matmul::Choice> Matmul::choices(StreamContext& stream_context) const {
  cublasLtMatmulPreference_t raw = nullptr;
  check_cublas(cublasLtMatmulPreferenceCreate(&raw), "cublasLtMatmulPreferenceCreate");
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference(raw);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check_cublas(cublasLtMatmulPreferenceSetAttribute(raw, name, &value, sizeof value),
                 "cublasLtMatmulPreferenceSetAttribute");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         std::uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto name :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(name, alignment_);
  }
  if (!allows_tensor_cores_) {
    prefer(CUBLASLT_MATMUL_PREF_IMPL_MASK,
           ~std::uint64_t{CUBLASLT_NUMERICAL_IMPL_FLAGS_TENSOR_OP_MASK});
  }
  std::vector<cublasLtMatmulHeuristicResult_t> results(kListed);
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      stream_context.cublas(), description_.get(), b_.get(), a_.get(), y_.get(), y_.get(), raw,
      kListed, results.data(), &count);
  std::vector<Choice> found;
  for (int place = 0; status == CUBLAS_STATUS_SUCCESS && place < count; ++place) {
    // cuBLAS 13.1 does not flag its tf32 algorithms for Hopper as using tensor cores.
    const Choice choice{results[place], place, tf32_ || uses_tensor_cores(results[place].algo)};
    if ((allows_tensor_cores_ || !choice.tensor_cores) && !is_faulty(choice.algorithm.algo)) {
      found.push_back(choice);
    }
  }
  return found;
}

void Matmul::run(const Choice& choice, const Addresses& at, const LaunchContext& context) const {
  if (at.bias != nullptr) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, at.bias);
  if (at.before_activation != nullptr) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, at.before_activation);
  }
  if (at.a_scale != nullptr) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, at.b_scale);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, at.a_scale);
  }
  const float one = 1;
  const float of_addend = at.addend != nullptr ? 1 : 0;
  check_cublas(
      cublasLtMatmul(context.stream_context.cublas(), description_.get(), &one, at.b, b_.get(),
                     at.a, a_.get(), &of_addend, at.addend != nullptr ? at.addend : at.y, y_.get(),
                     at.y, y_.get(), &choice.algorithm.algo, context.workspace,
                     choice.algorithm.workspaceSize, context.stream_context.stream()),
      "cublasLtMatmul");
}

}  // namespace scalebench::device::cuda
