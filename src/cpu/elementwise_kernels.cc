// The elementwise loops. Highway includes this file again for each target.

#include <numeric>

#include "cpu/highway_targets.h"
#include "cpu/prefetch.h"
#include "cpu/targets.h"
#include "math/prelude.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/elementwise_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#define SILUET_EXTERN extern

HWY_BEFORE_NAMESPACE();
#include "cpu/vocabulary-inl.h"
#include "formulas/all-inl.h"
#include "cpu/storage-inl.h"
#include "cpu/loop-inl.h"
#include "cpu/rescheduled-inl.h"
#include "cpu/tabulated-inl.h"
// clang-format on

namespace siluet::SILUET_TARGET {

cpu::Kernel FindKernel(siluet_activation activation, siluet_dtype dtype, Direction direction) {
  // Without AVX-512's pieces, GELU is the one formula that a table beats by much.
  if (activation == SILUET_GELU && direction == Direction::kForward && !kLikeAvx512) {
    if (dtype == SILUET_FLOAT16) return Tabulated<kByDirection<Gelu, hwy::float16_t, false>[0]>;
    if (dtype == SILUET_BFLOAT16) return Tabulated<kByDirection<Gelu, hwy::bfloat16_t, false>[0]>;
  }
  return FindLoop<false>(activation, dtype, direction);
}

cpu::Kernel FindValueAndSlopeKernel(siluet_activation activation) {
#define SILUET_KERNEL(NAME, name, Formula, ...) \
  &Loop<Formula, float, Task::kValueAndSlope, false>::Run,
  static constexpr std::array kKernels { SILUET_ACTIVATIONS(SILUET_KERNEL, SILUET_KERNEL) };
#undef SILUET_KERNEL
  return kKernels[activation];
}

}  // namespace siluet::SILUET_TARGET
HWY_AFTER_NAMESPACE();
