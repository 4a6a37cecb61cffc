// The loops of cpu/rescheduled-inl.h. Highway includes this file again for each target.

#include "cpu/highway_targets.h"
#include "cpu/prefetch.h"
#include "cpu/targets.h"
#include "math/prelude.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/rescheduled_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#define SILUET_EXTERN

HWY_BEFORE_NAMESPACE();
#include "cpu/vocabulary-inl.h"
#include "formulas/all-inl.h"
#include "cpu/storage-inl.h"
#include "cpu/loop-inl.h"
#include "cpu/rescheduled-inl.h"
// clang-format on
HWY_AFTER_NAMESPACE();
