#include "device/cuda/cuda_test_bench.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "device/cuda/enqueue.hpp"
#include "device/kernel_check.hpp"
#include "error/error.hpp"
#include "kernels/layers/compare.hpp"
#include "plan/ir/operands.hpp"

namespace scalebench::device::cuda {
namespace {

constexpr double kLaunchMs = 0.05;  // the most that the host adds to one launch
constexpr double kSampleMs = 0.3;

constexpr unsigned char kPoison = 0xff;    // NaN in every floating-point type
constexpr std::size_t kGuardBytes = 1024;  // of poison, after every buffer of a check

void set_bytes(void* memory, int value, std::size_t bytes, const LaunchContext& context) {
  check(cudaMemsetAsync(memory, value, bytes, context.stream_context.stream()), "cudaMemsetAsync");
}

void finish(const StreamContext& stream_context) {
  check(cudaStreamSynchronize(stream_context.stream()), "cudaStreamSynchronize");
}

template <class T>
T download(const void* from, const LaunchContext& context) {
  T value{};
  finish(context.stream_context);
  check(cudaMemcpy(&value, from, sizeof value, cudaMemcpyDeviceToHost), "cudaMemcpy");
  return value;
}

// Zeros would draw less power than real data, and run faster.
void fill(plan::Tensor tensor, const LaunchContext& context) {
  using plan::DataType;
  tensor = tensor.channels(-tensor.first_channel, tensor.stored_channels);
  if (tensor.type == DataType::f64) {
    enqueue(plan::Fill{tensor, 1}, context);
  } else if (tensor.type == DataType::f32 || tensor.type == DataType::f16 ||
             tensor.type == DataType::bf16) {
    enqueue(plan::Randomize{tensor, tensor.c, 1, static_cast<std::uint64_t>(tensor.buffer)},
            context);
  } else {
    const bool indexes = tensor.type == DataType::i32 || tensor.type == DataType::u8;
    set_bytes(context.at(tensor), indexes ? 0 : 0x69, tensor.stored_bytes(), context);
  }
}

// Runs a kernel on a check's inputs, and compares its outputs with the expected ones.
struct Comparison {
  // The second run shows what the first left behind, and goes backwards if the kernel can.
  std::optional<std::string> operator()() const {
    if (auto difference = run_and_compare(false)) return difference;
    return run_and_compare(method.engine.reversible);
  }

  [[nodiscard]] std::optional<std::string> run_and_compare(bool last_image_first) const {
    std::vector<plan::Operand> outputs = plan::operands_of(wanted.tested);
    std::erase_if(outputs, [](const auto& one) { return one.access == plan::Access::read; });
    set_bytes(context.workspace, kPoison, method.engine.workspace_bytes, context);
    for (const plan::Operand& output : outputs) {
      set_bytes(context.at(output.tensor), output.access == plan::Access::update ? 0 : kPoison,
                output.tensor.stored_bytes(), context);
    }
    method.run(wanted.tested,
               {context.stream_context, context.buffers, context.workspace, last_image_first});
    for (const plan::Action& action : wanted.afterwards) enqueue(action, context);

    for (const KernelCheck::Output& output : wanted.outputs) {
      if (auto difference = compare(output)) return difference;
    }
    if (auto difference = compare_mask()) return difference;
    for (const plan::Operand& output : outputs) {
      const auto guard = download<std::array<unsigned char, kGuardBytes>>(
          context.at<std::byte>(output.tensor) + output.tensor.stored_bytes(), context);
      if (std::ranges::any_of(guard, [](unsigned char byte) { return byte != kPoison; })) {
        return fmt::format("it writes past the end of {}", output.role);
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<std::string> compare(const KernelCheck::Output& output) const {
    const Tolerance& tolerance = output.tolerance;
    set_bytes(differences, 0, sizeof *differences, context);
    kernels::count_differences(
        context.view(output.actual), context.view(output.expected),
        {static_cast<float>(tolerance.relative), static_cast<float>(tolerance.of_scale),
         static_cast<float>(tolerance.smallest_normal)},
        differences, context.queue());
    const unsigned count = download<kernels::Differences>(differences, context).count;
    if (count == 0) return std::nullopt;
    return fmt::format("{} of the {} values of {} differ from the plain operations'", count,
                       output.actual.elements(), output.name);
  }

  [[nodiscard]] std::optional<std::string> compare_mask() const {
    if (!wanted.mask) return std::nullopt;
    set_bytes(differences, 0, sizeof *differences, context);
    kernels::count_mask_differences(context.view(wanted.mask), context.view(wanted.y), differences,
                                    context.queue());
    const unsigned count = download<kernels::Differences>(differences, context).count;
    // In a small mask, one such value can be chance too.
    if (count <= 1 + wanted.mask.elements() / kElementsPerUnderflow) return std::nullopt;
    return fmt::format("{} of the {} bits of its ReLU mask are wrong", count,
                       wanted.mask.elements());
  }

  KernelCheck wanted;
  Method method;
  LaunchContext context;
  kernels::Differences* differences;
};

}  // namespace

double CudaTestBench::milliseconds_of(const plan::Action& action) {
  const LaunchContext context = prepare_operands(action, 0);
  return time([&] { enqueue(action, context); }, INFINITY);
}

std::vector<TestBench::TimingTrial> CudaTestBench::prepare_timing(const plan::Action& action,
                                                                  const plan::Workload& workload) {
  const std::vector<Method> methods = engines_.candidates(action, workload, stream_context_);
  std::size_t workspace_bytes = 0;
  for (const Method& method : methods) {
    workspace_bytes = std::max(workspace_bytes, method.engine.workspace_bytes);
  }
  const LaunchContext context = prepare_operands(action, workspace_bytes);
  finish(stream_context_);
  std::vector<TimingTrial> trials;
  trials.reserve(methods.size());
  for (const Method& method : methods) {
    trials.push_back(
        {method.engine, [=, this](double to_beat) {
           double milliseconds = 0;
           run_trial([&] { milliseconds = time([&] { method.run(action, context); }, to_beat); });
           return milliseconds;
         }});
  }
  return trials;
}

TestBench::CheckTrial CudaTestBench::prepare_check(const plan::Action& action,
                                                   const plan::Workload& workload,
                                                   const plan::Engine& engine) {
  const Method* tested =
      engines_.find({.action = action, .engine = engine}, workload, stream_context_);
  if (tested == nullptr || tested->engine.name != engine.name) {
    throw std::logic_error("no provider offers the engine " + engine.name);
  }
  KernelCheck wanted = make_kernel_check(action, workload.precision);
  std::size_t workspace_bytes = tested->engine.workspace_bytes;
  std::vector<Method> methods;
  methods.reserve(wanted.plain.size());
  for (const plan::Action& plain : wanted.plain) {
    methods.push_back(plan::has_engines(plain)
                          ? engines_.library_method(plain, workload, stream_context_)
                          : Method{{}, enqueue});
    workspace_bytes = std::max(workspace_bytes, methods.back().engine.workspace_bytes);
  }

  std::size_t bytes = plan::round_up(workspace_bytes, plan::kBufferAlignment);
  buffers_.clear();
  for (const std::size_t own_bytes : wanted.buffer_bytes) {
    buffers_.push_back(bytes);
    bytes += plan::round_up(own_bytes + kGuardBytes, plan::kBufferAlignment);
  }
  const LaunchContext context = place_buffers(bytes + sizeof(kernels::Differences));
  set_bytes(scratch_.get(), kPoison, bytes, context);
  try {
    run_trial([&] {
      for (std::size_t i = 0; i < methods.size(); ++i) methods[i].run(wanted.plain[i], context);
      finish(stream_context_);
    });
  } catch (const LaunchError& error) {
    throw Unsupported(error.what());
  }

  auto* differences = reinterpret_cast<kernels::Differences*>(scratch_.get() + bytes);
  return [this, comparison = Comparison{std::move(wanted), *tested, context, differences}] {
    std::optional<std::string> difference;
    run_trial([&] { difference = comparison(); });
    return difference;
  };
}

LaunchContext CudaTestBench::place_buffers(std::size_t bytes) {
  if (bytes > scratch_bytes_) {
    scratch_.reset();
    scratch_bytes_ = 0;
    scratch_ = allocate(bytes);
    scratch_bytes_ = bytes;
  }
  for (std::uintptr_t& address : buffers_) {
    address += reinterpret_cast<std::uintptr_t>(scratch_.get());
  }
  return {stream_context_, buffers_, scratch_.get()};
}

LaunchContext CudaTestBench::prepare_operands(const plan::Action& action,
                                              std::size_t workspace_bytes) {
  const std::vector<plan::Operand> operands = plan::operands_of(action);
  std::map<plan::BufferId, std::pair<std::size_t, std::size_t>> used;  // bytes [first, second)
  for (const plan::Operand& operand : operands) {
    const plan::Tensor& tensor = operand.tensor;
    auto& [first, end] = used.try_emplace(tensor.buffer, tensor.offset, 0).first->second;
    first = std::min(first, tensor.offset);
    end = std::max(end, tensor.offset + tensor.stored_bytes());
  }
  std::size_t bytes = plan::round_up(workspace_bytes, plan::kBufferAlignment);
  buffers_.assign(used.rbegin()->first + 1, 0);
  for (const auto& [buffer, range] : used) {
    buffers_[buffer] = bytes - range.first;
    bytes += plan::round_up(range.second - range.first, plan::kBufferAlignment);
  }
  const LaunchContext context = place_buffers(bytes);
  for (const plan::Operand& operand : operands) {
    if (operand.access != plan::Access::write) fill(operand.tensor, context);
  }
  return context;
}

double CudaTestBench::time(const std::function<void()>& enqueue_once, double to_beat) {
  const auto time_second_run = [&](const std::function<void()>& run) {
    run();
    record(start_, stream_context_.stream());
    run();
    record(end_, stream_context_.stream());
    return milliseconds_between(start_, end_);
  };
  const double rough = time_second_run(enqueue_once);
  if (rough > 1.2 * to_beat + kLaunchMs) return rough;
  const int repeats = static_cast<int>(std::clamp(kSampleMs / rough, 1.0, 12.0));
  const Graph graph = capture(stream_context_.stream(), [&] {
    for (int i = 0; i < repeats; ++i) enqueue_once();
  });
  return time_second_run([&] {
           check(cudaGraphLaunch(graph.get(), stream_context_.stream()), "cudaGraphLaunch");
         }) /
         repeats;
}

void CudaTestBench::run_trial(const std::function<void()>& trial) {
  std::optional<std::string> failure;
  try {
    trial();
    check(cudaGetLastError(), "a kernel launch");
  } catch (const std::exception& error) {
    failure = error.what();
    cudaGetLastError();
  }
  finish(stream_context_);                // a fault of the GPU shows again here
  stream_context_.clear_tile_counters();  // a wrong kernel must not harm the next one
  if (failure) throw LaunchError(*failure);
}

}  // namespace scalebench::device::cuda
