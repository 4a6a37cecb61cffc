// What the forward and backward kernels of LayerNorm and RMSNorm share.
//
// One team of threads takes a row through both passes, so the second finds it in cache. Only the
// second writes. Like the activation, the join is a branch that all threads take alike. Here u is
// the norm's input, which is x or x after a join, and z is its result.
#pragma once

#include "cuda/activation.h"
#include "cuda/backend.h"
#include "cuda/cursors.h"

namespace siluet::cuda {

template <class P>
RowWalk<P::kLanes> WholeRows(const NormOperands& norm, bool aligned) {
  return {norm.batch, norm.channels, norm.channels, aligned};
}

// Zeros, if the array is null.
template <class P>
SILUET_INLINE Pack LoadIfGiven(const void* array, const auto& at) {
  return array != nullptr ? P::Load(array, at.offset, at.Here()) : Pack{};
}

template <class P>
struct RowStatistics {
  SILUET_INLINE auto Standardize(const typename P::Values& u) const {
    return P::Each([&](unsigned i) { return Standardized(u[i], mean, inverse_deviation); });
  }

  typename P::V mean;
  typename P::V inverse_deviation;
};

// The weights and biases of one pack's columns.
template <class P>
struct ColumnParameters {
  using Values = typename P::Values;

  SILUET_INLINE ColumnParameters(const NormArrays<float>& arrays, size_t column, Extent extent)
      : weight(Load(arrays.weight, column, extent, 1)),
        bias(Load(arrays.bias, column, extent, 0)) {}

  SILUET_INLINE Values Apply(const Values& standard) const {
    return P::Each([&](unsigned i) { return MulAdd(standard[i], weight[i], bias[i]); });
  }

  Values weight;
  Values bias;

 private:
  // Parameters are float32, so a pack of 16-bit data takes two packs of them.
  static SILUET_INLINE Values Load(const float* array, size_t column, Extent extent, float absent) {
    using V = typename P::V;
    using Floats = Packs<SILUET_FLOAT32>;
    if (array == nullptr) return P::Each([&](unsigned) { return V{absent}; });
    if (!extent.wide) {
      return P::Each([&](unsigned i) { return V{i < extent.count ? array[column + i] : absent}; });
    }
    std::array<Floats::Values, P::kLanes / Floats::kLanes> packs;
    SILUET_UNROLL
    for (size_t p = 0; p < packs.size(); ++p)
      packs[p] = Floats::Widen(Floats::Load(array, column + p * Floats::kLanes, extent));
    return P::Each(
        [&](unsigned i) { return V{packs[i / Floats::kLanes][i % Floats::kLanes].lane}; });
  }
};

}  // namespace siluet::cuda
