#pragma once

#include <string>

#include "device/device.hpp"

namespace scalebench::measure {

// A GPU multiplies zeros faster than data, so a step whose activations or gradients have died is no
// measure of training. After a step, this says what has died; empty if nothing has. It repeats the
// forward pass, which moves the running statistics and overwrites gradients. Not collective.
std::string what_has_died(device::Executable& step, const device::Progress& progress);

}  // namespace scalebench::measure
