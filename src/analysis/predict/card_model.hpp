#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "cards/gpu_catalogue.hpp"
#include "results/records.hpp"

// How long one operation takes on a card, from the card's ratings. docs/predict-model.md derives
// it.
namespace scalebench::analysis {

inline constexpr double kCopyShare = 0.9;  // of the rated bandwidth, as an H100's copy reaches

// bench/fit_cards.cpp fits these to published measurements.
struct CardConstants {
  double bytes_per_clock = 10.2;  // that one SM can move
  // The tensor TFLOP/s that a watt can feed: in the A100 and its heirs, and in all other chips.
  double data_centre_tflops_per_watt = 1.09;
  double graphics_tflops_per_watt = 0.54;
  double plain_share = 0.86;  // of the rated FLOP/s, without tensor cores
  // A program that is u times as slow as the model is taken to move u^this times the bytes.
  double traffic_exponent = 1.15;
};

enum class Arithmetic : std::uint8_t { usual, fp8, attention, winograd, update };

struct OperationCost {
  double flops = 0;
  double bytes = 0;
  Arithmetic arithmetic = Arithmetic::usual;
  double effort = 1;  // of each of attention's FLOPs
};

// Small heads have more softmax for each FLOP, and short sequences more partial tiles. It is 1 for
// heads of 128 and 2,048 tokens.
double attention_effort(int head_size, int tokens);

// What sets one program apart from the model, on any card.
struct Pace {
  double scale = 1;        // of every time
  double traffic = 1;      // its bytes over those of a Plan with no fusion
  double attention = 1.6;  // the time of a FLOP in attention over that of one in a GEMM
  double update = 1;       // of the optimizer's time, which fusion does not shorten
};

// Throws InputError, naming the card and the figure, if the model cannot be made of it.
void require_figures(const GpuSpec& gpu);

bool runs_on_tensor_cores(const GpuSpec& gpu, std::string_view precision);

// Such as the H100 and the H200, which differ only in their memory and power.
bool is_same_chip(const GpuSpec& a, const GpuSpec& b);

class CardModel {
 public:
  // The card must have the precision.
  CardModel(const GpuSpec& gpu, std::string_view precision, const CardConstants& constants = {});

  [[nodiscard]] double ms(const OperationCost& cost, const Pace& pace) const;

  // At the card's rated peak, which no program beats.
  [[nodiscard]] double least_ms(const OperationCost& cost) const;

  // At the rate that the card's power can feed for long.
  [[nodiscard]] double sustained_ms(const OperationCost& cost) const;

  // Of a step that was profiled on this card, if it ran on the other.
  [[nodiscard]] double speedup_on(const CardModel& other,
                                  std::span<const results::LayerRecord> profile) const;

 private:
  [[nodiscard]] double arithmetic_ms(const OperationCost& cost, const Pace& pace) const;

  double sm_gigahertz_;  // of all SMs together
  bool tensor_cores_;
  bool fp8_;
  double peak_tflops_;  // in an fp8 step, that of bf16
  double tflops_ = 0;
  double ms_per_byte_ = 0;
};

}  // namespace scalebench::analysis
