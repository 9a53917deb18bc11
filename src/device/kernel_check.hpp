#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "device/tolerance.hpp"
#include "plan/ir/operations.hpp"
#include "plan/ir/precision.hpp"

namespace scalebench::device {

// How to check a kernel against the plain operations that it replaces. Every tensor is dense, and
// has a buffer of its own.
struct KernelCheck {
  struct Output {
    std::string_view name;  // for messages
    plan::Tensor actual, expected;
    Tolerance tolerance;
  };

  std::vector<std::size_t> buffer_bytes;

  // They draw the inputs and compute what is expected. No convolution among them has an epilogue.
  std::vector<plan::Action> plain;

  // It reads the same inputs. The outputs that it adds to must be zero before.
  plan::Action tested;

  // They turn what the tested action wrote into what the plain ones give. None has engines.
  std::vector<plan::Action> afterwards;

  std::vector<Output> outputs;

  // A ReLU mask is compared with the kernel's own y, since a value near zero may have either sign.
  plan::Tensor mask, y;
};

// For an action that has engines. The tested action has the same signature.
KernelCheck make_kernel_check(const plan::Action& action, plan::Precision precision);

}  // namespace scalebench::device
