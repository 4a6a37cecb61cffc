// Shares an elementwise or gated call among threads, as contiguous runs for its kernel.
#pragma once

#include "cpu/targets.h"

namespace siluet::cpu {

// From here, the outputs and their inputs overflow the last-level cache that a core can count on.
inline constexpr size_t kStreamingBytes = size_t{16} << 20;

void RunElementwise(Kernel kernel, Operands operands, size_t count, size_t element_size,
                    const Executor* executor);

void RunGated(Kernel kernel, const GatedOperands& operands, const Executor* executor);

}  // namespace siluet::cpu
