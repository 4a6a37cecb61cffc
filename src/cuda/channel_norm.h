// What the forward and backward kernels of BatchNorm and GroupNorm share. To them, BatchNorm is one
// sample in which each channel is a group.
#pragma once

#include "cuda/activation.h"
#include "cuda/backend.h"
#include "cuda/channel_sums.h"

namespace siluet::cuda {

// Which channels share a statistic.
struct Groups {
  explicit Groups(const NormOperands& norm)
      : per_sample(norm.IsBatch() ? norm.channels : norm.groups),
        size(norm.channels / per_sample),
        count(SeparateSamples(norm) * per_sample),
        values(norm.batch * norm.channels * norm.spatial / count) {}

  SILUET_INLINE size_t InSample(size_t channel) const {
    return size == 1 ? channel : channel / size;
  }
  SILUET_INLINE size_t Statistic(SampleChannel at) const {
    return at.sample * per_sample + InSample(at.channel);
  }
  SILUET_INLINE SampleChannel FirstChannel(size_t statistic) const {
    return {statistic / per_sample, statistic % per_sample * size};
  }

  size_t per_sample;
  size_t size;  // in channels
  size_t count;
  size_t values;  // in each
};

template <class V>
struct ChannelCoefficients {
  V mean;
  V scale;
  V bias;
};

// Computes z, the activation's input.
template <class P>
struct ChannelNormalizer {
  using Values = typename P::Values;
  using Coefficients = std::array<ChannelCoefficients<typename P::V>, P::kLanes>;

  explicit ChannelNormalizer(const NormOperands& norm) : arrays(norm), groups(norm) {}

  SILUET_INLINE Coefficients ByLane(const auto& walk, unsigned block, unsigned thread) const {
    return walk.ByLane(block, thread, [&](SampleChannel at) -> typename Coefficients::value_type {
      const size_t statistic = groups.Statistic(at);
      return {{arrays.Mean(statistic)},
              {arrays.InverseDeviation(statistic) * arrays.Weight(at.channel)},
              {arrays.Bias(at.channel)}};
    });
  }

  // `other` is null, or SILUET_NORM_THEN_ADD's. It is not loaded a step ahead as x is, since the
  // norms without a join would pay for the registers.
  static SILUET_INLINE Values Normalize(const Values& x, const Coefficients& lanes,
                                        const void* other, size_t offset, Extent extent) {
    const Values z = P::Each(
        [&](unsigned i) { return Normalized(x[i], lanes[i].mean, lanes[i].scale, lanes[i].bias); });
    return other != nullptr ? P::Sum(z, P::Widen(P::Load(other, offset, extent))) : z;
  }

  NormArrays<float> arrays;
  Groups groups;
};

}  // namespace siluet::cuda
