#pragma once

#include <cstddef>
#include <cstdlib>
#include <limits>
#include <map>
#include <memory>
#include <type_traits>
#include <vector>

#include "device/tensor_io.hpp"
#include "plan/plan.hpp"

namespace scalebench::device::cpu {

using plan::Tensor;

// An operand as dense values of type T in storage order: the arena's own where they lie that way,
// or else a copy. An output's copy is rounded and stored when it goes out of scope.
template <class T>
class Array {
 public:
  Array(const Tensor& view, std::byte* array, bool input, bool output)
      : shape(alone(view)), view_(view) {
    if (!view) return;
    constexpr auto kType = std::is_same_v<T, float> ? plan::DataType::f32 : plan::DataType::f64;
    if (view.type == kType && (view.dense() || view.pixels() == 1)) {
      values_ = reinterpret_cast<T*>(array) + view.first_channel;
      return;
    }
    copy_ = std::make_unique_for_overwrite<T[]>(view.elements());
    values_ = copy_.get();
    if (input) decode(view, array, values_);
    if (output) destination_ = array;
  }
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() {
    if (destination_ != nullptr) encode(view_, values_, destination_);
  }

  explicit operator bool() const { return values_ != nullptr; }
  [[nodiscard]] std::size_t size() const { return shape.elements(); }
  [[nodiscard]] T* data() const { return values_; }
  T& operator[](std::size_t i) const { return values_[i]; }
  T& operator()(int n, int c, int h = 0, int w = 0) const {
    return values_[shape.index(n, c, h, w)];
  }

  const Tensor shape;

 private:
  Tensor view_;
  std::unique_ptr<T[]> copy_;
  T* values_ = nullptr;
  std::byte* destination_ = nullptr;
};

// A Plan's memory.
class Arena {
 public:
  explicit Arena(const plan::Plan& plan) : plan_(&plan) {}

  // Fresh pages are zero, and cost nothing until they are used.
  [[nodiscard]] bool allocate_zeroed() {
    bytes_.reset();
    bytes_.reset(static_cast<std::byte*>(std::calloc(plan_->arena_bytes, 1)));
    return bytes_ != nullptr;
  }

  [[nodiscard]] std::byte* address(plan::BufferId buffer, std::size_t offset) const {
    if (const auto own = scratch_.find(buffer); own != scratch_.end()) {
      return own->second.data() + offset;
    }
    return buffer < 0 ? nullptr : bytes_.get() + plan_->buffers.at(buffer).offset + offset;
  }

  // For what passes between the steps of one action. It lasts until the next call.
  [[nodiscard]] Tensor scratch_like(Tensor dense) const {
    dense.buffer = std::numeric_limits<plan::BufferId>::max();
    dense.offset = 0;
    scratch_[dense.buffer].resize(dense.stored_bytes());
    return dense;
  }

  // Gives memory to what passes between the parts of a Fused action, until the next call.
  void hold(const std::vector<Tensor>& unstored) {
    scratch_.clear();
    for (const Tensor& t : unstored) scratch_[t.buffer].resize(t.offset + t.stored_bytes());
  }

  template <class T = double>
  [[nodiscard]] Array<T> read(const Tensor& view) const {
    return {view, address(view.buffer, view.offset), true, false};
  }
  template <class T = double>
  [[nodiscard]] Array<T> write(const Tensor& view) const {
    return {view, address(view.buffer, view.offset), false, true};
  }
  template <class T = double>
  [[nodiscard]] Array<T> update(const Tensor& view) const {
    return {view, address(view.buffer, view.offset), true, true};
  }

 private:
  const plan::Plan* plan_;
  mutable std::map<plan::BufferId, std::vector<std::byte>> scratch_;
  std::unique_ptr<std::byte, decltype(&std::free)> bytes_{nullptr, &std::free};
};

// NaN passes, so that a failure shows in the loss.
inline double relu(double value) { return value < 0 ? 0 : value; }

}  // namespace scalebench::device::cpu
