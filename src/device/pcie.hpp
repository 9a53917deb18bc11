#pragma once

#include <cmath>

namespace scalebench::device {

// Of one lane, in 10^9 transfers a second.
inline double pcie_transfers(int generation) {
  return generation < 3 ? 2.5 * generation : std::ldexp(1, generation);
}

// In one direction. Generations 1 and 2 send 10 bits for 8, and later ones about 130 for 128.
inline double pcie_gb_per_sec(double transfers, int lanes) {
  return lanes * transfers / 8 * (transfers < 8 ? 0.8 : 128.0 / 130);
}

}  // namespace scalebench::device
