// The CPU's kernels, for each instruction set that this machine can run.
#pragma once

#include <cstddef>
#include <span>

#include "runtime/backend.h"
#include "siluet/siluet.h"

namespace siluet::cpu {

class DenseKernels;

// Computes elements [begin, end) on the calling thread, in the default floating-point modes.
using Kernel = void (*)(const Operands& operands, size_t begin, size_t end);

struct Target {
  const char* name = nullptr;
  bool supported = false;
  Kernel (*kernel)(siluet_activation, siluet_dtype, Direction) = nullptr;
  Kernel (*gated_kernel)(siluet_activation, siluet_dtype, Direction) = nullptr;
  Kernel (*value_and_slope_kernel)(siluet_activation) = nullptr;  // in float32
  const CpuBackend& (*backend)() = nullptr;
  const DenseKernels& (*dense)() = nullptr;
};

// Every target of this build, the fastest first. The last is always supported.
std::span<const Target> Targets();

}  // namespace siluet::cpu
