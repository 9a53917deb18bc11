#pragma once

#include <algorithm>

#include "kernels/conv/convolution.hpp"
#include "kernels/conv/pascal/gemm.cuh"
#include "kernels/conv/prologue.cuh"

// How the main loop reads its operands. fetch() loads the thread's share of the next step into
// registers, with zeros for k < 0. put() stores that share in a stage. Nothing is loaded from past
// an operand's end: the leftovers that stand in for it reach no result that is stored.
namespace scalebench::kernels::pascal {

// A thread's share of an operand in which k is contiguous: the same four k of several rows.
template <class Tile, class T>
struct RowShare {
  static constexpr int kLanes = Tile::kDepth / kVector;
  static constexpr int kApart = Tile::kThreads / kLanes;
  static constexpr int kCount = Tile::kRows / kApart;
  static_assert(kCount * kApart == Tile::kRows);

  static __device__ int own_k() { return threadIdx.x % kLanes * kVector; }
  static __device__ int own_row(int i) { return threadIdx.x / kLanes + i * kApart; }

  __device__ void put(Stage<Tile::kRows, Tile::kDepth>& stage) const {
    float* to = stage.values + threadIdx.x % kLanes * stage.line(kVector) + own_row(0);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
#pragma unroll
      for (int k = 0; k < kVector; ++k) to[stage.line(k) + i * kApart] = held[i][k];
    }
  }

  Held<T> held[kCount];
};

// A thread's share of an operand in which k is the slow axis: several vectors of one k.
template <class Tile, class T, int Width>
struct LineShare {
  static constexpr int kLanes = Tile::kThreads / Tile::kDepth;
  static constexpr int kApart = kLanes * kVector;
  static constexpr int kCount = Width / kApart;
  static_assert(kCount * kApart == Width);

  static __device__ int own_k() { return threadIdx.x / kLanes; }
  static __device__ int own_column(int i) { return threadIdx.x % kLanes * kVector + i * kApart; }

  __device__ void put(Stage<Width, Tile::kDepth>& stage) const {
    float* to = stage.values + stage.line(own_k()) + own_column(0);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      store(to + i * kApart, {held[i][0], held[i][1], held[i][2], held[i][3]});
    }
  }

  Held<T> held[kCount];
};

// One dense matrix with k along its columns, or two side by side.
struct Matrices {
  const void* first = nullptr;
  int first_depth = 0;
  const void* second = nullptr;
  int second_depth = 0;
};

// `Matrices` of so many rows, from `first_row` on.
template <class Tile, class T>
class MatrixRows : public RowShare<Tile, T> {
  using Share = RowShare<Tile, T>;

 public:
  __device__ MatrixRows(const Matrices& matrices, int first_row, int rows)
      : matrices_(matrices),
        k_(first_k<Tile>(matrices.first_depth + matrices.second_depth) + Share::own_k()) {
#pragma unroll
    for (int i = 0; i < Share::kCount; ++i) rows_[i] = min(first_row + Share::own_row(i), rows - 1);
  }

  __device__ void fetch() {
    const bool second = k_ >= matrices_.first_depth;
    const auto* matrix = static_cast<const T*>(second ? matrices_.second : matrices_.first);
    const int depth = second ? matrices_.second_depth : matrices_.first_depth;
    const int k = second ? k_ - matrices_.first_depth : k_;
#pragma unroll
    for (int i = 0; i < Share::kCount; ++i) {
      if (within(k, depth)) this->held[i].load(matrix + (rows_[i] * depth + k));
    }
    k_ += Tile::kDepth;
  }

 private:
  const Matrices& matrices_;
  int k_;
  int rows_[Share::kCount];
};

// The dy that a prologue forms, from `first_row` on. Its depth is whole steps. A block that `keeps`
// stores it.
template <class Tile, class T>
class GradientRows : RowShare<Tile, T> {
  using Share = RowShare<Tile, T>;

 public:
  __device__ GradientRows(const NormalizeGradient& a, const float* terms, int first_row, bool keeps)
      : a_(a), table_(terms), keeps_(keeps) {
#pragma unroll
    for (int i = 0; i < Share::kCount; ++i) {
      starts_[i] = min(first_row + Share::own_row(i), a.g.pixels() - 1) * a.g.c;
    }
  }

  __device__ void fetch() {
    k_ += Tile::kDepth;
    if (k_ >= a_.g.c) return;
    terms_ = Terms<NormalizeGradient, kVector>(table_, a_.g.c, k_);
#pragma unroll
    for (int i = 0; i < Share::kCount; ++i) {
      this->held[i].load(a_.g.as<T>() + (starts_[i] + k_));
      x_[i].load(a_.first.x.as<T>() + (starts_[i] + k_));
    }
  }

  __device__ void put(Stage<Tile::kRows, Tile::kDepth>& stage) {
#pragma unroll
    for (int i = 0; i < Share::kCount; ++i) {
      float dy[kVector];
      form_gradient_run(terms_, this->held[i], x_[i], ~0U, dy);
      keep_run<T>(a_, starts_[i] + k_, dy, keeps_ && k_ < a_.g.c);
      const Pack<T, kVector> rounded = pack_of<T>(dy);
      this->held[i].words = reinterpret_cast<const decltype(Held<T>::words)&>(rounded);
    }
    Share::put(stage);
  }

 private:
  const NormalizeGradient& a_;
  const float* table_;
  bool keeps_;
  int k_ = Share::own_k() - Tile::kDepth;  // of what was fetched
  int starts_[Share::kCount];
  Held<T> x_[Share::kCount];
  Terms<NormalizeGradient, kVector> terms_;
};

// A dense matrix of depth x columns, from k = `start` and `first_column` on.
template <class Tile, class T, int Width>
class MatrixLines : public LineShare<Tile, T, Width> {
  using Share = LineShare<Tile, T, Width>;

 public:
  __device__ MatrixLines(const T* matrix, int depth, int columns, int start, int first_column)
      : k_(start + Share::own_k()),
        depth_(depth),
        next_(matrix + k_ * columns + first_column + Share::own_column(0)),
        step_(Tile::kDepth * columns),
        room_(columns - first_column - Share::own_column(0)) {}

  __device__ void fetch() {
#pragma unroll
    for (int i = 0; i < Share::kCount; ++i) {
      if (within(k_, depth_) && i * Share::kApart < room_) {
        this->held[i].load(next_ + i * Share::kApart);
      }
    }
    k_ += Tile::kDepth;
    next_ += step_;
  }

 private:
  int k_, depth_;
  const T* next_;
  int step_, room_;
};

// The matrix that an implicit GEMM never stores (im2col). It has a row for each position of a
// window on a dense NHWC input, and a column for each tap and channel.
struct Windows {
  // Taps are tested against the padding with one bit for each row and each column of a window.
  static constexpr int kMostTaps = 15;

  struct Corner {
    int image, down, across;  // the position
    int top, left;            // in the input
    int offset;               // of the input's element there
  };

  struct Tap {
    int down, across;
    int offset;  // from the corner's element to that of this tap and channel
  };

  __device__ Corner corner(int position) const {
    const int line = positions_across.divide(position);
    const int image = positions_down.divide(line);
    const int down = line - image * positions_down.value;
    const int across = position - line * positions_across.value;
    const int top = down * stride + first_top;
    const int left = across * stride + first_left;
    return {image, down, across,
            top,   left, ((image * height + top) * width + left) * channels.value};
  }

  __device__ Tap tap(int column) const {
    const int down = window_line.divide(column);
    const int rest = column - down * window_line.value;
    return {down, channels.divide(rest), down * width * channels.value + rest};
  }

  int height = 0, width = 0;  // of the input
  Divisor channels;
  Divisor window_line;  // taps across x channels
  Divisor positions_down, positions_across;
  int taps_down = 0;
  int stride = 1;
  int first_top = 0, first_left = 0;
  int rows = 0, columns = 0;
};

inline Windows windows_on(const View& input, const Window& window, int positions_down,
                          int positions_across) {
  return {input.h,
          input.w,
          Divisor(input.c),
          Divisor(std::max(window.width, 1) * input.c),
          Divisor(positions_down),
          Divisor(positions_across),
          window.height,
          window.stride,
          -window.pad_height,
          -window.pad_width,
          input.n * positions_down * positions_across,
          window.height * window.width * input.c};
}

// `Windows` with k along its columns, from `first_row` on.
template <class Tile, class T>
class WindowRows : public RowShare<Tile, T> {
  using Share = RowShare<Tile, T>;

 public:
  __device__ WindowRows(const T* input, const Windows& windows, int first_row)
      : input_(input), windows_(windows), k_(first_k<Tile>(windows.columns) + Share::own_k()) {
#pragma unroll
    for (int i = 0; i < Share::kCount; ++i) {
      const auto corner = windows.corner(min(first_row + Share::own_row(i), windows.rows - 1));
      offsets_[i] = corner.offset;
      inside_[i] = taps_inside(corner.top, windows.taps_down, windows.height) |
                   taps_inside(corner.left, Windows::kMostTaps, windows.width) << kAcrossShift;
    }
  }

  __device__ void fetch() {
    // A k on either side of the matrix becomes a tap below the window, which is never inside.
    const Windows::Tap tap = windows_.tap(min(unsigned(k_), unsigned(windows_.columns)));
    const T* origin = input_ + tap.offset;
    const unsigned needed = 1U << tap.down | 1U << kAcrossShift << tap.across;
#pragma unroll
    for (int i = 0; i < Share::kCount; ++i) {
      this->held[i] = {};
      if ((needed & ~inside_[i]) == 0) this->held[i].load(origin + offsets_[i]);
    }
    k_ += Tile::kDepth;
  }

 private:
  static constexpr int kAcrossShift = 16;

  // Bit t is set if t < taps and first + t lies in [0, size).
  static __device__ unsigned taps_inside(int first, int taps, int size) {
    const auto below = [&](int end) { return (1U << min(max(end, 0), taps)) - 1; };
    return below(size - first) & ~below(-first);
  }

  const T* input_;
  const Windows& windows_;
  int k_;
  int offsets_[Share::kCount];
  unsigned inside_[Share::kCount];
};

// `Windows` with k along its rows, from k = `start` and `first_column` on.
template <class Tile, class T, int Width>
class WindowLines : public LineShare<Tile, T, Width> {
  using Share = LineShare<Tile, T, Width>;

 public:
  __device__ WindowLines(const T* input, const Windows& windows, int start, int first_column)
      : input_(input), windows_(windows), k_(start + Share::own_k()) {
#pragma unroll
    for (int i = 0; i < Share::kCount; ++i) {
      taps_[i] = windows.tap(min(first_column + Share::own_column(i), windows.columns - kVector));
    }
  }

  __device__ void fetch() {
    const Windows::Corner corner = windows_.corner(max(k_, 0));
    const int height = within(k_, windows_.rows) ? windows_.height : 0;
#pragma unroll
    for (int i = 0; i < Share::kCount; ++i) {
      this->held[i] = {};
      const bool row_inside = within(corner.top + taps_[i].down, height);
      const bool column_inside = within(corner.left + taps_[i].across, windows_.width);
      if (row_inside && column_inside)
        this->held[i].load(input_ + (corner.offset + taps_[i].offset));
    }
    k_ += Tile::kDepth;
  }

 private:
  const T* input_;
  const Windows& windows_;
  int k_;
  Windows::Tap taps_[Share::kCount];
};

}  // namespace scalebench::kernels::pascal
