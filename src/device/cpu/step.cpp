// What surrounds the layers: random numbers, the loss and the update.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/cpu/actions.hpp"
#include "kernels/common/random.hpp"

namespace scalebench::device::cpu {
namespace {

std::uint64_t seed_of_step(const Arena& arena, std::uint64_t seed, const Tensor& step) {
  return kernels::step_seed(seed, step ? static_cast<int>(arena.read(step)[0]) : 0);
}

}  // namespace

void execute(const Arena& arena, const plan::Randomize& a) {
  const auto y = arena.write(a.y);
  std::fill_n(y.data(), y.size(), 0);
  // Padding channels are not counted, so they do not change the values.
  std::uint64_t count = a.first;
  for_each_position(a.y, [&, plane = std::size_t{1} * a.y.h * a.y.w](std::size_t at,
                                                                     std::size_t i) {
    if (a.channels == a.y.c || static_cast<int>(at / plane % a.y.c) < a.channels) {
      y[i] = a.deviation * kernels::random_normal(a.seed, count++ + at / plane / a.y.c * a.row_gap);
    }
  });
}

void execute(const Arena& arena, const plan::DrawLabels& a) {
  const std::uint64_t seed = seed_of_step(arena, a.seed, a.step);
  const auto labels = arena.write(a.labels);
  for (std::size_t i = 0; i < labels.size(); ++i) {
    labels[i] = static_cast<double>(kernels::random_bits(seed, i) % a.classes);
  }
}

void execute(const Arena& arena, const plan::Dropout& a) {
  const std::uint64_t seed = seed_of_step(arena, a.seed, a.step);
  const auto x = arena.read(a.x), y = arena.write(a.y);
  for_each_position(a.y, [&](std::size_t count, std::size_t i) {
    const bool kept = kernels::random_uniform(seed, count) >= static_cast<float>(a.rate);
    y[i] = kept ? x[i] / (1 - a.rate) : 0;
  });
}

void execute(const Arena& arena, const plan::DrawBatch& a) {
  const auto bytes_of = [&](const Tensor& t) {
    return reinterpret_cast<const std::uint8_t*>(arena.address(t.buffer, t.offset));
  };
  const auto step = static_cast<int>(arena.read(a.step)[0]);
  const auto images = arena.write(a.images), labels = arena.write(a.labels);
  for (int n = 0; n < a.images.n; ++n) {
    const kernels::Sample sample = kernels::sample_of(a.sampling, step, n);
    labels[n] = bytes_of(a.all_labels)[sample.image];
    for (int c = 0; c < a.images.c; ++c) {
      for (int h = 0; h < a.images.h; ++h) {
        for (int w = 0; w < a.images.w; ++w) {
          images(n, c, h, w) = kernels::sampled_value(a.sampling, bytes_of(a.pixels), sample, c,
                                                      {h, a.images.h}, {w, a.images.w});
        }
      }
    }
  }
}

void execute(const Arena& arena, const plan::ScheduleRate& a) {
  const auto step = static_cast<int>(arena.read(a.step)[0]);
  arena.write(a.learning_rate)[0] = kernels::rate_at(a.schedule, step);
}

void execute(const Arena& arena, const plan::SoftmaxLoss& a) {
  const auto labels = arena.read(a.labels), loss = arena.update(a.loss);
  const double scale = arena.read(a.loss_scale)[0];
  for (int n = 0; n < a.logits.n; ++n) {
    const auto logits = arena.read(a.logits.rows(n, 1));
    const auto dlogits = arena.write(a.dlogits.rows(n, 1));
    const double largest = *std::max_element(logits.data(), logits.data() + a.classes);
    const auto label = static_cast<int>(labels[n]);
    const double of_label = logits[label];
    double total = 0;
    for (int c = 0; c < a.classes; ++c) total += dlogits[c] = std::exp(logits[c] - largest);
    loss[0] += (std::log(total) + largest - of_label) / a.samples;
    for (int c = 0; c < a.logits.c; ++c) {
      dlogits[c] =
          c < a.classes ? scale * (dlogits[c] / total - (c == label ? 1 : 0)) / a.samples : 0;
    }
  }
}

void execute(const Arena& arena, const plan::Fill& a) {
  std::fill_n(arena.write(a.y).data(), a.y.elements(), a.value);
}

template <class T>
void execute(const Arena& arena, const plan::Convert& a) {
  const std::vector<Tensor> from = pieces_of(a.x), to = pieces_of(a.y);
  const std::vector<Tensor> addends = a.addend ? pieces_of(a.addend) : std::vector<Tensor>{};
  const auto factor = static_cast<T>(a.factor);
  for (std::size_t piece = 0; piece < from.size(); ++piece) {
    const auto x = arena.read<T>(from[piece]), y = arena.write<T>(to.at(piece));
    if (a.addend) {
      const auto addend = arena.read<T>(addends.at(piece));
      for (std::size_t i = 0, count = y.size(); i < count; ++i) y[i] = factor * (x[i] + addend[i]);
    } else {
      for (std::size_t i = 0, count = y.size(); i < count; ++i) y[i] = factor * x[i];
    }
  }
}

void execute(const Arena& arena, const plan::FindOverflow& a) {
  for (const Tensor& piece : pieces_of(a.values)) {
    const auto values = arena.read(piece);
    const auto finite = [](double value) { return std::isfinite(value); };
    if (!std::all_of(values.data(), values.data() + values.size(), finite)) {
      arena.write(a.overflow)[0] = 1;
    }
  }
}

template <class T>
void execute(const Arena& arena, const plan::Sgd& a) {
  if (arena.read(a.overflow)[0] != 0) return;
  const auto unscale = static_cast<T>(1 / arena.read(a.loss_scale)[0]);
  const auto rate = static_cast<T>(arena.read(a.learning_rate)[0]);
  for (const Tensor& piece : pieces_of(a.weights)) {
    const auto part = [&](const Tensor& all) { return all.channels(piece.first_channel, piece.c); };
    const auto gradients = arena.read<T>(part(a.gradients));
    const auto weights = arena.update<T>(piece), velocity = arena.update<T>(part(a.velocity));
    for (int i = 0; i < piece.c; ++i) {
      velocity[i] = T(plan::kMomentum) * velocity[i] + gradients[i] * unscale +
                    T(plan::kWeightDecay) * weights[i];
      weights[i] -= rate * velocity[i];
    }
  }
  if (a.working) execute<T>(arena, plan::Convert{a.weights, a.working});
}

void execute(const Arena& arena, const plan::GradientNorm& a) {
  const double scale = arena.read(a.loss_scale)[0];
  const auto squares = arena.write(a.squares);
  std::fill_n(squares.data(), squares.size(), 0);
  std::size_t count = 0;
  for (const Tensor& piece : pieces_of(a.gradients)) {
    const auto gradients = arena.read(piece);
    for (int i = 0; i < piece.c; ++i) {
      const double g = gradients[i] / scale;
      squares[count++ / plan::kValuesPerSquare] += g * g;
    }
  }
  arena.write(a.norm)[0] =
      std::sqrt(std::accumulate(squares.data(), squares.data() + squares.size(), 0.0));
}

template <class T>
void execute(const Arena& arena, const plan::AdamW& a) {
  if (arena.read(a.overflow)[0] != 0) return;
  const double t = arena.read(a.step)[0] - arena.read(a.skipped)[0] + 1;
  const double clip =
      plan::kLargestGradientNorm / std::max(arena.read(a.norm)[0], plan::kLargestGradientNorm);
  const auto factor = static_cast<T>(clip / arena.read(a.loss_scale)[0]);
  const auto rate = static_cast<T>(arena.read(a.learning_rate)[0]);
  const auto velocity_share = static_cast<T>(1 - std::pow(plan::kAdamBeta1, t));
  const auto variance_share = static_cast<T>(1 - std::pow(plan::kAdamBeta2, t));
  for (const Tensor& piece : pieces_of(a.weights)) {
    const auto part = [&](const Tensor& all) { return all.channels(piece.first_channel, piece.c); };
    const auto gradients = arena.read<T>(part(a.gradients)), weights = arena.update<T>(piece);
    const auto velocity = arena.update<T>(part(a.velocity));
    const auto variance = arena.update<T>(part(a.variance));
    for (int i = 0; i < piece.c; ++i) {
      const T g = gradients[i] * factor;
      velocity[i] = T(plan::kAdamBeta1) * velocity[i] + T(1 - plan::kAdamBeta1) * g;
      variance[i] = T(plan::kAdamBeta2) * variance[i] + T(1 - plan::kAdamBeta2) * g * g;
      const T deviation = std::sqrt(variance[i] / variance_share) + T(plan::kAdamEpsilon);
      weights[i] -= rate * (T(plan::kAdamWeightDecay) * weights[i] +
                            velocity[i] / velocity_share / deviation);
    }
  }
  if (a.working) execute<T>(arena, plan::Convert{a.weights, a.working});
}

template void execute<float>(const Arena&, const plan::AdamW&);
template void execute<double>(const Arena&, const plan::AdamW&);
template void execute<float>(const Arena&, const plan::Convert&);
template void execute<double>(const Arena&, const plan::Convert&);
template void execute<float>(const Arena&, const plan::Sgd&);
template void execute<double>(const Arena&, const plan::Sgd&);

void execute(const Arena& arena, const plan::FinishStep& a) {
  const auto step = arena.update(a.step), skipped = arena.update(a.skipped);
  const auto clean_steps = arena.update(a.clean_steps), scale = arena.update(a.loss_scale);
  const int slot = static_cast<int>(step[0]) % a.loss_log.c;
  arena.write(a.loss_log.channels(slot, 1))[0] = arena.read(a.loss)[0] / a.passes;
  ++step[0];
  if (!a.dynamic_scale) return;
  if (arena.read(a.overflow)[0] != 0) {
    ++skipped[0];
    scale[0] /= 2;
    clean_steps[0] = 0;
  } else if (++clean_steps[0] == plan::kStepsBeforeScaleGrows) {
    scale[0] *= 2;
    clean_steps[0] = 0;
  }
}

}  // namespace scalebench::device::cpu
