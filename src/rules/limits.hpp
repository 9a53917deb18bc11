#pragma once

// Every limit by which `run`, `probe`, `check` and the diagnosis call hardware faulty.
// docs/rules.md explains them.
namespace scalebench::rules {

struct Limits {
  // A rate fails under this share of the expected rate.
  double gpu_rate = 0.85;      // healthy cards of one model differ by up to a tenth
  double unknown_clock = 0.6;  // against a rating, if nothing says whether power limited the clock
  double link_rate = 0.65;     // links differ more, and one that has lost half its lanes gives half
  double pcie_peer_rate = 0.4;  // paths through a host's bridges differ twofold by design
  double node_pair_rate = 0.7;  // against the best pair of nodes
  double fading = 0.9;          // against a burn-in's start; a sound card slows as it warms up

  // What healthy hardware reaches of its peak.
  double of_memory_peak = 0.8;  // cards copy at 70 to 90%
  double of_fma_peak = 0.97;
  double of_gemm_peak = 0.65;  // an H100's power limit holds it to this
  double of_pcie = 0.8;        // an H100's host copies reach 67 to 87%
  double of_nvlink = 0.75;     // copies reach 77 to 94%, and a ring's allreduce 65 to 77%

  // What these links give depends on the board or the fabric, so only a far lower rate fails.
  double least_of_pcie_between_gpus = 0.05;
  double least_of_network = 0.25;
  double good_of_network = 0.5;

  // The clock. The first is a share of the readings.
  double throttled_readings = 0.1;
  double lowered_power_limit = 0.7;  // of the default. Owners often take off a fifth, on purpose
  double power_under_a_cap = 0.75;   // of the limit; a card that draws less has not met its limit
  double clock_under_a_cap = 0.75;   // of the top clock

  // PCIe allows one bit in 10^12 to be wrong, and so does DCGM.
  double pcie_bit_errors = 1e-12;
  double pcie_replays_in_any_check = 8;

  // An Xid stays in the log after a reset has cured it, so old ones must not count.
  double xid_seconds = 3600;

  // Within a run, as shares of a step's time.
  double straggler = 0.05;
  double baseline_offset = 0.03;
  double baseline_drift = 0.02;
};

inline constexpr Limits kLimits;

}  // namespace scalebench::rules
