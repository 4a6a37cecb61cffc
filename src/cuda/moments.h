// The mean and the spread of some values, in float. Sets of values merge by Chan's formula, in
// which a large mean cancels nothing, so no thread needs double or a centre that its team agrees
// on.
#pragma once

#include "cuda/packs.h"

namespace siluet::cuda {

struct Moments {
  // Of the first `count` values. RMSNorm's are taken about 0, which then stands as their mean.
  template <class Values>
  static SILUET_INLINE Moments Of(const Values& values, unsigned count, bool about_zero) {
    Moments moments{static_cast<float>(count)};
    if (!about_zero) {
      float offsets = 0;
      SILUET_UNROLL
      for (unsigned i = 1; i < values.size(); ++i) {
        if (i < count) offsets += values[i].lane - values[0].lane;
      }
      moments.mean = fmaf(offsets, HardwareReciprocal(moments.count), values[0].lane);
    }
    SILUET_UNROLL
    for (unsigned i = 0; i < values.size(); ++i) {
      const float deviation = values[i].lane - moments.mean;
      if (i < count) moments.squares = fmaf(deviation, deviation, moments.squares);
    }
    return moments;
  }

  SILUET_INLINE Moments operator+(Moments other) const {
    const float total = count + other.count;
    const float share = count == 0 ? 1 : other.count * HardwareReciprocal(total);
    const float apart = other.mean - mean;
    return {total, fmaf(apart, share, mean),
            fmaf(apart * share * count, apart, squares + other.squares)};
  }

  SILUET_INLINE float Variance() const { return squares / count; }

  float count = 0;
  float mean = 0;
  float squares = 0;  // Σ (value - mean)²
};

}  // namespace siluet::cuda
