// Sums by channel, in two kernels: the first leaves partial sums in the workspace, and the second
// adds them up.
#pragma once

#include "cuda/channel_walks.h"
#include "runtime/backend.h"

namespace siluet::cuda {

// The partial sums, by sample and then by channel.
struct Partials {
  Partials(const NormOperands& norm, const auto& walk)
      : sums(static_cast<Sums*>(norm.workspace)),
        samples(SeparateSamples(norm)),
        channels(norm.channels),
        per_channel(walk.PartialsPerChannel()) {}

  size_t Count() const { return samples * channels * per_channel; }
  SILUET_INLINE Sums At(SampleChannel at, size_t part) const {
    return sums[(at.sample * channels + at.channel) * per_channel + part];
  }

  Sums* sums;
  size_t samples;
  size_t channels;
  size_t per_channel;
};

// It goes backwards through the data, whose end the kernel before it has left in cache, and so
// leaves the start there for the next.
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

// terms(walk, block, thread) gives a thread's sums by lane.
template <class Walk, class Terms>
Partials SumInParts(const NormOperands& norm, const Walk& walk, const Terms& terms, void* stream) {
  const Partials partials(norm, walk);
  const auto last_block = static_cast<unsigned>(walk.Blocks() - 1);
  Launch<Walk::kReduction>(stream, walk.Blocks(),
                           PartialSumsBody<Walk, Terms>{walk, terms, partials.sums, last_block});
  return partials;
}

// A block for each total.
template <class Totals>
struct TotalsBody {
  SILUET_INLINE Sums operator()(unsigned block, unsigned thread) const {
    Sums total;
    for (size_t i = thread; i < terms; i += kBlockThreads) total = total + totals.Term(block, i);
    return total;
  }
  SILUET_INLINE void Finish(unsigned block, unsigned /*column*/, Sums sums) const {
    totals.Conclude(block, sums);
  }

  Totals totals;
  size_t terms;
};

// For each t below `count`, calls totals.Conclude(t, the sum of totals.Term(t, i) for i < terms).
template <class Totals>
void AddUp(const Totals& totals, size_t count, size_t terms, void* stream) {
  Launch<Form::kBlockSum>(stream, count, TotalsBody<Totals>{totals, terms});
}

// source.At(SampleChannel, part) gives a partial Σ dz and Σ dz x̂.
template <class Source>
struct ParameterTotals {
  SILUET_INLINE Sums Term(size_t channel, size_t i) const {
    return source.At({i / per_channel, channel}, i % per_channel);
  }
  SILUET_INLINE void Conclude(size_t channel, Sums sums) const {
    static_cast<float*>(gradients.bias)[channel] = static_cast<float>(sums.plain);
    static_cast<float*>(gradients.weight)[channel] = static_cast<float>(sums.weighted);
  }

  Source source;
  size_t per_channel;
  ParameterGradients gradients;
};

template <class Source>
void AddUpParameterGradients(const Partials& partials, const Source& source,
                             ParameterGradients gradients, void* stream) {
  AddUp(ParameterTotals<Source>{source, partials.per_channel, gradients}, partials.channels,
        partials.samples * partials.per_channel, stream);
}

}  // namespace siluet::cuda
