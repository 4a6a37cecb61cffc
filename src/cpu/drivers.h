// Shares an elementwise or gated call among threads, as contiguous runs for its kernel.
#pragma once

#include "cpu/targets.h"

namespace siluet::cpu {

void RunElementwise(Kernel kernel, Operands operands, size_t count, size_t element_size,
                    const Executor* executor);

void RunGated(Kernel kernel, const GatedOperands& operands, const Executor* executor);

}  // namespace siluet::cpu
