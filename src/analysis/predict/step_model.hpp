#pragma once

#include <optional>

#include "analysis/predict/card_model.hpp"
#include "analysis/predict/outline.hpp"
#include "links/links.hpp"
#include "results/records.hpp"

// How long a step takes on many GPUs, as docs/predict-model.md gives it.
namespace scalebench::analysis {

struct Assumptions {
  double bandwidth;     // share of the link's figure that the collectives get
  double interference;  // compute lost for each second of a collective beside it
  double jitter;        // standard deviation of a rank's step, as a share of a short step
};

inline constexpr Assumptions kExpected{1, 0.25, 0.02};
inline constexpr Assumptions kPessimistic{0.6, 0.6, 0.06};
inline constexpr Assumptions kOptimistic{1.2, 0, 0};

// One step on one machine.
struct StepModel {
  const Outline* outline = nullptr;
  CardModel card;
  int gpus = 1;
  links::Fabric fabric{};
  Assumptions assumptions = kExpected;

  [[nodiscard]] results::LostTime time(const Pace& pace) const;
  [[nodiscard]] double ms(const Pace& pace) const;

  // With no communication. The last two are as CardModel's.
  [[nodiscard]] double compute_ms(const Pace& pace) const;
  [[nodiscard]] double least_ms() const;
  [[nodiscard]] double sustained_ms() const;

  // The pace at which the step takes this long, if the links allow any. It keeps the `attention`
  // and the `update` of `like`. CardConstants explains the exponent.
  [[nodiscard]] std::optional<Pace> pace_for(double step_ms, const Pace& like,
                                             double traffic_exponent) const;
};

inline double total_ms(const results::LostTime& time) {
  return time.ideal_ms + time.stragglers_ms + time.communication_ms;
}

}  // namespace scalebench::analysis
