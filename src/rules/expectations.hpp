#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "results/records.hpp"

// Where expected rates come from.
namespace scalebench::rules {

enum class Rate : std::uint8_t {
  bandwidth,
  arithmetic,
  gemm,
  training,
  host_copy,
  peer_copy,
  allreduce,  // among the GPUs of one node, as the other collectives are
  allgather,
  reduce_scatter,
  alltoall,
  broadcast,
  sendrecv,
  network,
};

// The order of the matrices whose product is judged.
inline constexpr int kJudgedGemmOrder = 4096;

// A measurement, with the GPU that made it. For a collective, that is the node's first.
struct Measured {
  Rate rate;
  const results::ProbeCase& one;
  std::string gpu;
  double memory_bytes = results::kNoFigure;
  // The GPU's GEMM, if it ran one. It is long enough to show the top clock and the power limit.
  const results::ProbeCase* gemm = nullptr;
};

struct Expected {
  double value = results::kNoFigure;
  std::string source;
  double floor = 0;  // the share of `value` under which the rate fails
  enum class Kind : std::uint8_t {
    usual,
    siblings,
    at_full_clock,  // a card at its power limit may miss it
    least,          // to reach it shows only that the link is not broken
  } kind = Kind::usual;
};

// The floor against another measurement of the same thing.
double floor_of(const Measured& measured);

// From the card's own ceiling or link, and what the catalogue knows of this very card.
std::optional<Expected> from_hardware(const Measured& measured);

// The like GPUs, or nodes, that were measured together. Copies are alike only over like links.
class Siblings {
 public:
  void add(const Measured& measured);
  [[nodiscard]] std::optional<Expected> of(const Measured& measured) const;

 private:
  using Key = std::tuple<Rate, std::string, double, std::string, double, int, std::string>;
  static Key key_of(const Measured& measured);

  std::map<Key, std::vector<double>> sorted_rates_;
};

// So that of two the faster sets the standard.
inline double upper_median(const std::vector<double>& sorted) {
  return sorted.at(sorted.size() / 2);
}

inline bool has_rate(const results::ProbeCase& one) {
  return one.status == results::Status::ok && one.rate.value > 0;
}

}  // namespace scalebench::rules
