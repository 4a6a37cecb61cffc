// Which targets Highway builds: the compiler's baseline (SSE2, NEON), AVX2 and AVX-512. The others
// add nothing that the kernels use. Include this before any of Highway's headers.
#pragma once

#define HWY_DISABLED_TARGETS                                                                    \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON | \
   HWY_NEON_BF16 | HWY_ALL_SVE | HWY_RVV)
