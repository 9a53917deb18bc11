#include <cublas_v2.h>
#include <fmt/format.h>

#include <array>
#include <map>
#include <vector>

#include "device/cuda/probes/trial.hpp"
#include "device/cuda/providers/cublas_matmul.hpp"
#include "device/cuda/type_dispatch.hpp"
#include "error/error.hpp"
#include "kernels/probes/probe.hpp"

namespace scalebench::device::cuda {
namespace {

using kernels::ProbeType;

// A card or library that lacks one product still has the other probes.
void check_blas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string text = fmt::format("{}: {}", call, cublasGetStatusString(status));
  if (status == CUBLAS_STATUS_EXECUTION_FAILED) throw std::runtime_error(text);
  throw Unsupported(text);
}

ProbeType probe_type(plan::DataType type) {
  if (type == plan::DataType::f64) return ProbeType::f64;
  return by_storage_type(type, ProbeType::f32, ProbeType::f16, ProbeType::bf16);
}

// Also measures the SMs' mean clock over the samples, which a power limit may lower.
class ClockedTrial : public StreamTrial {
 public:
  void begin_samples() final { total_ = {}; }

 protected:
  [[nodiscard]] double hertz() const { return 1e9 * total_.cycles / total_.nanoseconds; }
  [[nodiscard]] int multiprocessors() const { return multiprocessors_; }

 private:
  using Reading = kernels::ClockReading;

  void read_clocks(std::size_t first) {
    kernels::probe_read_clocks(reinterpret_cast<Reading*>(readings_.get()) + first,
                               multiprocessors_, stream());
  }

  void prepare(int /*repeats*/) final {
    check(cudaMemsetAsync(readings_.get(), 0, bytes_, stream()), "cudaMemsetAsync");
    read_clocks(0);
  }

  void finish() final {
    read_clocks(multiprocessors_);
    std::vector<Reading> readings(bytes_ / sizeof(Reading));
    copy(readings.data(), readings_.get(), bytes_);
    for (int i = 0; i < multiprocessors_; ++i) {
      const Reading& start = readings[i];
      const Reading& end = readings[multiprocessors_ + i];
      if (start.nanoseconds == 0 || end.nanoseconds == 0) continue;  // no block came its way
      total_.cycles += end.cycles - start.cycles;
      total_.nanoseconds += end.nanoseconds - start.nanoseconds;
    }
  }

  int multiprocessors_ = gpu_attribute(cudaDevAttrMultiProcessorCount);
  std::size_t bytes_ = 2 * sizeof(Reading) * multiprocessors_;
  Memory readings_ = allocate(bytes_);
  Reading total_{};
};

// c = a b, of random square matrices that are stored by columns.
class GemmTrial : public ClockedTrial {
 public:
  GemmTrial(plan::Precision precision, int order) : precision_(precision), order_(order) {
    kernels::probe_fill_matrix(a_.get(), factor_type_, entries(), kernels::kSeedA, stream());
    kernels::probe_fill_matrix(b_.get(), factor_type_, entries(), kernels::kSeedB, stream());
  }

  bool correct() final {
    const Memory gathered = allocate(order_ * sizeof(double));
    const auto line = [&](const Memory& matrix, std::size_t first, std::size_t stride) {
      std::vector<double> values(order_);
      kernels::probe_gather(matrix.get(), &matrix == &c_ ? type_ : factor_type_, first, stride,
                            order_, reinterpret_cast<double*>(gathered.get()), stream());
      copy(values.data(), gathered.get(), values.size() * sizeof(double));
      return values;
    };
    for (std::size_t k = 0; k <= 15; ++k) {
      const std::size_t i = k * (order_ - 1) / 15;
      const std::size_t column = (k * 7 % 16) * (order_ - 1) / 15 * order_;
      const std::vector<double> row = is_fp8() ? line(a_, i * order_, 1) : line(a_, i, order_);
      if (!dot_product_is_right(precision_, row, line(b_, column, 1), line(c_, column, 1)[i])) {
        return false;
      }
    }
    return true;
  }

  TrialFacts facts() final {
    const double top = std::max(hertz(), 1e3 * gpu_attribute(cudaDevAttrClockRate));
    return {.work = 2.0 * order_ * static_cast<double>(entries()),
            .clock_share = hertz() / top,
            .note = fmt::format("at {:.0f} of {:.0f} MHz", hertz() / 1e6, top / 1e6),
            .hertz = hertz()};
  }

 protected:
  static constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20;  // as cuBLAS advises

  [[nodiscard]] bool is_fp8() const { return precision_ == plan::Precision::fp8; }
  [[nodiscard]] std::size_t entries() const { return static_cast<std::size_t>(order_) * order_; }

  plan::Precision precision_;
  int order_;
  ProbeType type_ = probe_type(storage_type(precision_));
  ProbeType factor_type_ = is_fp8() ? ProbeType::e4m3 : type_;
  std::size_t bytes_ = bytes_of(storage_type(precision_), entries());
  Memory a_ = allocate(is_fp8() ? entries() : bytes_);
  Memory b_ = allocate(is_fp8() ? entries() : bytes_);
  Memory c_ = zeros(bytes_);
  Memory workspace_ = allocate(kWorkspaceBytes);
};

class PlainGemmTrial final : public GemmTrial {
 public:
  PlainGemmTrial(plan::Precision precision, int order) : GemmTrial(precision, order) {
    cublasHandle_t handle = nullptr;
    check_blas(cublasCreate(&handle), "cublasCreate");
    blas_.reset(handle);
    check_blas(cublasSetStream(blas_.get(), stream()), "cublasSetStream");
    check_blas(cublasSetWorkspace(blas_.get(), workspace_.get(), kWorkspaceBytes),
               "cublasSetWorkspace");
    enqueue(1);
  }

 private:
  // alpha and beta have the type of the sum.
  template <typename Scalar>
  void multiply(cublasComputeType_t compute, Scalar one) {
    constexpr std::array kStored{CUDA_R_64F, CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF};
    const cudaDataType stored = kStored.at(static_cast<std::size_t>(type_));
    const Scalar zero = 0;
    check_blas(cublasGemmEx(blas_.get(), CUBLAS_OP_N, CUBLAS_OP_N, order_, order_, order_, &one,
                            a_.get(), stored, order_, b_.get(), stored, order_, &zero, c_.get(),
                            stored, order_, compute, CUBLAS_GEMM_DEFAULT),
               "cublasGemmEx");
  }

  void enqueue(int repeats) override {
    constexpr std::uint16_t kHalfOne = 0x3c00;
    using enum plan::Precision;
    for (int i = 0; i < repeats; ++i) {
      if (precision_ == fp64) {
        multiply(CUBLAS_COMPUTE_64F, 1.0);
      } else if (precision_ == fp16_true) {
        multiply(CUBLAS_COMPUTE_16F, kHalfOne);
      } else {
        multiply(precision_ == tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, 1.0F);
      }
    }
  }

  Owned<cublasHandle_t, cublasDestroy> blas_;
};

// As in a linear layer's forward pass. Tensor cores cannot transpose fp8, so a is stored by rows.
class Fp8GemmTrial final : public GemmTrial {
 public:
  explicit Fp8GemmTrial(int order) : GemmTrial(plan::Precision::fp8, order) {
    if (choices_.empty()) throw Unsupported("cuBLAS has no fp8 product of this size");
    const float one = 1;
    copy(scale_.get(), &one, sizeof one);
  }

 private:
  void enqueue(int repeats) override {
    const Matmul::Addresses at{.a = b_.get(),
                               .b = a_.get(),
                               .y = c_.get(),
                               .a_scale = scale_.get(),
                               .b_scale = scale_.get()};
    for (int i = 0; i < repeats; ++i) {
      matmul_.run(choices_.front(), at, {context(), {}, workspace_.get()});
    }
  }

  Matmul matmul_{{.a = {plan::DataType::e4m3, order_, order_},
                  .b = transposed({plan::DataType::e4m3, order_, order_}),
                  .y = {plan::DataType::bf16, order_, order_},
                  .fast_fp8_sums = true},
                 precision_};
  std::vector<Matmul::Choice> choices_ = matmul_.choices(context());
  Memory scale_ = allocate(sizeof(float));
};

// Multiply-adds that an SM finishes each clock in fp64, fp32 and fp16, from the table of arithmetic
// throughput in the CUDA C++ Programming Guide; 0 if unknown.
int lanes_per_multiprocessor(ProbeType type) {
  static const std::map<int, std::array<int, 3>> streams{
      {60, {32, 64, 128}}, {61, {4, 128, 2}}, {70, {32, 64, 128}}, {75, {2, 64, 128}},
      {80, {32, 64, 256}}, {86, {2, 128, 0}}, {89, {2, 128, 0}},   {90, {64, 128, 256}}};
  const auto found = streams.find(compute_capability());
  return found == streams.end() ? 0 : found->second.at(static_cast<std::size_t>(type));
}

class FmaTrial final : public ClockedTrial {
 public:
  explicit FmaTrial(ProbeType type) : type_(type) {}

  bool correct() override {
    std::vector<double> sums(threads_);
    copy(sums.data(), sums_.get(), sums.size() * sizeof(double));
    for (int thread = threads_ - 1; thread >= 0; thread -= threads_ / 8 + 1) {
      if (sums[thread] != kernels::probe_fma_result(type_, thread)) return false;
    }
    return true;
  }

  TrialFacts facts() override {
    TrialFacts facts{.work = threads_ * kernels::probe_fma_flops_per_thread(type_),
                     .note = fmt::format("{} SMs at {:.0f} MHz", multiprocessors(), hertz() / 1e6),
                     .hertz = hertz()};
    if (const int streams = lanes_per_multiprocessor(type_); streams > 0) {
      facts.ceiling = 2 * hertz() * streams * multiprocessors();
    }
    return facts;
  }

 private:
  void enqueue(int repeats) override {
    for (int i = 0; i < repeats; ++i) {
      kernels::probe_fma(type_, threads_ / kernels::kFmaBlock,
                         reinterpret_cast<double*>(sums_.get()), stream());
    }
  }

  ProbeType type_;
  int threads_ = multiprocessors() * 8 * kernels::kFmaBlock;
  Memory sums_ = zeros(threads_ * sizeof(double));
};

}  // namespace

std::unique_ptr<Trial> gemm_trial(plan::Precision precision, int order) {
  using enum plan::Precision;
  if ((precision == tf32 || precision == bf16) && compute_capability() < 80) {
    throw Unsupported(fmt::format("{} needs Ampere or newer", name_of(precision)));
  }
  if (precision != fp8) return std::make_unique<PlainGemmTrial>(precision, order);
  if (compute_capability() < 89) throw Unsupported("fp8 needs Ada, Hopper or newer");
  return std::make_unique<Fp8GemmTrial>(order);
}

std::unique_ptr<Trial> fma_trial(plan::DataType type) {
  return std::make_unique<FmaTrial>(probe_type(type));
}

}  // namespace scalebench::device::cuda
