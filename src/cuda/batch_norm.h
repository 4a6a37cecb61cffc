// What BatchNorm's forward and backward kernels share.
#pragma once

#include "cuda/activation.h"
#include "cuda/backend.h"
#include "cuda/channel_walks.h"

namespace siluet::cuda {

template <class V>
struct ChannelCoefficients {
  SILUET_INLINE V Normalize(V x) const { return Normalized(x, mean, scale, bias); }

  V mean;
  V scale;
  V bias;
};

template <class V>
SILUET_INLINE ChannelCoefficients<V> CoefficientsOf(const NormArrays<float>& arrays,
                                                    size_t channel) {
  return {{arrays.Mean(channel)},
          {arrays.InverseDeviation(channel) * arrays.Weight(channel)},
          {arrays.Bias(channel)}};
}

// A reduction's first kernel. It goes backwards through the data, whose end the kernel before it
// has left in cache, and so leaves the start there for the next.
template <class Walk, class Terms>
struct PartialSumsBody {
  SILUET_INLINE auto operator()(unsigned block, unsigned thread) const {
    return walk.Result(terms(walk, last_block - block, thread));
  }
  SILUET_INLINE unsigned Across() const { return walk.Across(); }
  SILUET_INLINE void Finish(unsigned block, unsigned column, Sums sums) const {
    walk.Keep(partials, last_block - block, column, sums);
  }

  Walk walk;
  Terms terms;
  Sums* partials;
  unsigned last_block;
};

// Its second, with a block for each channel.
template <class Conclude>
struct TotalsBody {
  SILUET_INLINE Sums operator()(unsigned channel, unsigned thread) const {
    Sums total;
    for (size_t i = thread; i < per_channel; i += kBlockThreads)
      total = total + partials[channel * per_channel + i];
    return total;
  }
  SILUET_INLINE void Finish(unsigned channel, unsigned /*column*/, Sums sums) const {
    conclude(channel, sums);
  }

  Conclude conclude;
  const Sums* partials;
  size_t per_channel;
};

// terms(walk, block, thread) gives a thread's sums by lane; conclude(channel, sums) takes the
// totals.
template <class Walk, class Terms, class Conclude>
void ReduceByChannel(const siluet_norm& norm, const Walk& walk, const Terms& terms,
                     const Conclude& conclude, void* stream) {
  auto* partials = static_cast<Sums*>(norm.workspace);
  const auto last_block = static_cast<unsigned>(walk.Blocks() - 1);
  Launch<Walk::kReduction>(stream, walk.Blocks(),
                           PartialSumsBody<Walk, Terms>{walk, terms, partials, last_block});
  Launch<Form::kBlockSum>(stream, norm.channels,
                          TotalsBody<Conclude>{conclude, partials, walk.PartialsPerChannel()});
}

}  // namespace siluet::cuda
