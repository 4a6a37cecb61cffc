// Instantiates the loop for each activation, type and direction. Highway includes this file again
// for each target.

#include "cpu/kernels.h"

#include "cpu/highway_targets.h"
#include "math/prelude.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "cpu/vocabulary-inl.h"
#include "formulas/all-inl.h"
#include "cpu/storage-inl.h"
#include "cpu/elementwise-inl.h"
// clang-format on

namespace siluet::SILUET_TARGET {
namespace {

template <template <class> class Formula, class Stored>
constexpr std::array<cpu::Kernel, 2> kByDirection{
    &Elementwise<Formula, Stored, Direction::kForward>::Run,
    &Elementwise<Formula, Stored, Direction::kBackward>::Run};

// In the order of siluet_dtype.
template <template <class> class Formula>
constexpr std::array kByType{kByDirection<Formula, float>, kByDirection<Formula, double>,
                             kByDirection<Formula, hwy::float16_t>,
                             kByDirection<Formula, hwy::bfloat16_t>};

cpu::Kernel FindKernel(siluet_activation activation, siluet_dtype dtype, Direction direction) {
#define SILUET_KERNELS(NAME, name, Formula, ...) kByType<Formula>,
  static constexpr std::array kKernels { SILUET_ACTIVATIONS(SILUET_KERNELS, SILUET_KERNELS) };
#undef SILUET_KERNELS
  return kKernels[activation][dtype][static_cast<size_t>(direction)];
}

}  // namespace
}  // namespace siluet::SILUET_TARGET
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace siluet::cpu {

// Not HWY_DYNAMIC_DISPATCH: capping that would cap every other user of Highway in the process.
std::span<const Target> Targets() {
  [[maybe_unused]] static const int64_t supported = hwy::SupportedTargets();
  static const std::array targets{
#if HWY_TARGETS & HWY_AVX3
      Target{"avx512", HWY_CHOOSE_AVX3(FindKernel), (supported & HWY_AVX3) != 0},
#endif
#if HWY_TARGETS & HWY_AVX2
      Target{"avx2", HWY_CHOOSE_AVX2(FindKernel), (supported & HWY_AVX2) != 0},
#endif
      Target{HWY_ARCH_ARM_A64 ? "neon" : "portable", &HWY_STATIC_DISPATCH(FindKernel), true}};
  return targets;
}

}  // namespace siluet::cpu
#endif
