#include "device/probe_checks.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numeric>

namespace scalebench::device {
namespace {

using kernels::random_uniform;

bool matches(std::size_t count, const Reader& read,
             const std::function<double(std::size_t)>& expected) {
  const std::size_t window = std::min<std::size_t>(count, 256);
  for (const std::size_t first : {std::size_t{0}, (count - window) / 2, count - window}) {
    const std::vector<float> values = read(first, window);
    for (std::size_t i = 0; i < window; ++i) {
      const double wanted = expected(first + i);
      if (!(std::abs(values.at(i) - wanted) <= 1e-5 * std::max(1.0, std::abs(wanted))))
        return false;
    }
  }
  return true;
}

// As a share of a typical entry of the product. TF32's error is ten times the tolerance for fp32.
double product_tolerance(plan::Precision precision) {
  switch (precision) {
    case plan::Precision::fp64:
      return 1e-12;
    case plan::Precision::fp32:
      return 3e-5;
    case plan::Precision::bf16:
      return 3e-2;
    case plan::Precision::fp16_true:
    case plan::Precision::fp8:  // its sums stay in the tensor cores, with few bits
      return 0.15;
    default:
      return 5e-3;
  }
}

}  // namespace

std::size_t values_per_array(std::size_t bytes, int arrays) {
  const std::size_t runs = bytes / sizeof(float) / arrays / kernels::kReadRun;
  return std::max<std::size_t>(runs, 1) * kernels::kReadRun;
}

bool traffic_is_right(Traffic traffic, std::size_t count, const Reader& read) {
  if (traffic == Traffic::read) {
    return matches(count / kernels::kReadRun, read, [](std::size_t run) {
      double sum = 0;
      for (std::size_t i = 0; i < kernels::kReadRun; ++i) {
        sum += random_uniform(kernels::kSeedA, run * kernels::kReadRun + i);
      }
      return sum;
    });
  }
  if (traffic == Traffic::write) return matches(count, read, kernels::written_value);
  const double scale = traffic == Traffic::triad ? kernels::kTriadScale : 0;
  return matches(count, read, [&](std::size_t i) {
    return random_uniform(kernels::kSeedA, i) + scale * random_uniform(kernels::kSeedB, i);
  });
}

bool complex_product_is_right(std::size_t count, const Reader& read) {
  return matches(count, read, [](std::size_t i) {
    const auto factor = [first = i - i % 2](int seed) {
      return std::complex<double>(random_uniform(seed, first), random_uniform(seed, first + 1));
    };
    const std::complex<double> product = factor(kernels::kSeedA) * factor(kernels::kSeedB);
    return i % 2 == 0 ? product.real() : product.imag();
  });
}

std::vector<kernels::OutputRun> output_runs(const cluster::CollectiveCall& call) {
  using enum cluster::CollectiveKind;
  const std::size_t part = call.part();
  const std::size_t source =
      call.kind == reduce_scatter || call.kind == alltoall ? call.rank * part : 0;
  if (call.kind == allreduce || call.kind == reduce_scatter)
    return {{0, part, source, 0, call.ranks}};
  if (call.kind == broadcast) return {{.count = part}};
  if (call.kind == sendrecv) return {{.count = part, .first_rank = call.previous_rank()}};
  std::vector<kernels::OutputRun> runs;
  for (int rank = 0; rank < call.ranks; ++rank) runs.push_back({rank * part, part, source, rank});
  return runs;
}

bool dot_product_is_right(plan::Precision precision, std::span<const double> row,
                          std::span<const double> column, double result) {
  const double wanted = std::inner_product(row.begin(), row.end(), column.begin(), 0.0);
  return std::abs(result - wanted) <= product_tolerance(precision) * std::sqrt(row.size());
}

}  // namespace scalebench::device
