// The statistics of BatchNorm and GroupNorm, and their application.

#include "cuda/channel_norm.h"

namespace siluet::cuda {
namespace {

// The first value of each channel's group.
template <class P>
struct Centres {
  Centres(const NormOperands& norm, const void* data)
      : x(data),
        groups(norm),
        sample_stride(norm.channels * norm.spatial),
        group_stride(groups.size * (norm.channels_last ? 1 : norm.spatial)) {}

  SILUET_INLINE float operator()(SampleChannel at) const {
    return P::LoadOne(x, at.sample * sample_stride + groups.InSample(at.channel) * group_stride)
        .lane;
  }

  const void* x;
  Groups groups;
  size_t sample_stride;
  size_t group_stride;
};

// Most GPUs are slow in double, so a thread uses Welford's method in float, and converts once.
template <class P>
struct MomentTerms {
  SILUET_INLINE auto operator()(const auto& walk, unsigned block, unsigned thread) const {
    const auto centre = walk.ByLane(block, thread, centres);
    std::array<float, P::kLanes> mean{};
    std::array<float, P::kLanes> squares{};
    // A short pack, at the end of a plane, counts only in its first lanes.
    float packs = 0;
    float full_packs = 0;
    unsigned short_count = 0;
    const auto load = [&](const auto& at) {
      return P::Load(centres.x, walk.Offset(block, at), at.Here());
    };
    Traverse(walk.Start(block, thread), load, [&](const auto& at, const Pack& pack) {
      const auto x = P::Widen(pack);
      const auto add = [&](unsigned i, float share) {
        const float value = x[i].lane - centre[i];
        const float step = value - mean[i];
        mean[i] = fmaf(step, share, mean[i]);
        squares[i] = fmaf(step, value - mean[i], squares[i]);
      };
      const bool full = at.Here().count == P::kLanes;
      packs += 1;
      full_packs += full ? 1 : 0;
      if (!full) short_count = at.Here().count;
      if (short_count == 0) {
        const float share = HardwareReciprocal(packs);
        SILUET_UNROLL
        for (unsigned i = 0; i < P::kLanes; ++i) add(i, share);
      } else {
        SILUET_UNROLL
        for (unsigned i = 0; i < P::kLanes; ++i) {
          if (i < at.Here().count) add(i, HardwareReciprocal(i < short_count ? packs : full_packs));
        }
      }
    });
    return P::Each([&](unsigned i) {
      const double sum = static_cast<double>(i < short_count ? packs : full_packs) * mean[i];
      return Sums{sum, squares[i] + sum * mean[i]};
    });
  }

  Centres<P> centres;
};

template <class P>
struct StatisticTotals {
  // The partial sums of a group's channels follow one another.
  SILUET_INLINE Sums Term(size_t statistic, size_t i) const {
    return partials.sums[statistic * centres.groups.size * partials.per_channel + i];
  }
  SILUET_INLINE void Conclude(size_t statistic, Sums sums) const {
    const Groups& groups = centres.groups;
    arrays.SetStatistics(statistic, centres(groups.FirstChannel(statistic)), sums, groups.values);
  }

  NormArrays<float> arrays;
  Centres<P> centres;
  Partials partials;
};

struct UpdateRunningBody {
  SILUET_INLINE void operator()(size_t block, unsigned thread) const {
    const size_t channel = block * kBlockThreads + thread;
    if (channel < channels) arrays.UpdateRunning(channel, count);
  }

  NormArrays<float> arrays;
  size_t channels;
  size_t count;
};

template <class P, class Walk>
struct ApplyBody {
  SILUET_INLINE void operator()(unsigned block, unsigned thread) const {
    const auto lanes = normalizer.ByLane(walk, block, thread);
    const auto load = [&](const auto& at) { return P::Load(x, walk.Offset(block, at), at.Here()); };
    Traverse(walk.Start(block, thread), load, [&](const auto& at, const Pack& pack) {
      const size_t offset = walk.Offset(block, at);
      const auto z = normalizer.Normalize(P::Widen(pack), lanes, other, offset, at.Here());
      P::Store(activation(z).value, out, offset, at.Here());
    });
  }

  AnyActivation<P> activation;
  Walk walk;
  ChannelNormalizer<P> normalizer;
  const void* x;
  const void* other;
  void* out;
};

}  // namespace

// The partial sums by channel. Behind them, GroupNorm's backward keeps each group's feedback.
size_t DeviceBackend::NormWorkspace(const NormOperands& norm) const {
  const size_t partials =
      WithWalk(norm, true, [&](auto, const auto& walk) { return Partials(norm, walk).Count(); });
  const size_t feedbacks = norm.IsBatch() || norm.IsLayer() ? 0 : Groups(norm).count;
  return partials * sizeof(Sums) + feedbacks * sizeof(Feedback<float>);
}

void DeviceBackend::BatchStatistics(const NormOperands& norm, const void* x,
                                    const Executor* executor) const {
  WithWalk(norm, ArePackAligned(x), [&]<class P>(P, const auto& walk) {
    const Centres<P> centres(norm, x);
    const Partials partials = SumInParts(norm, walk, MomentTerms<P>{centres}, executor->context);
    AddUp(StatisticTotals<P>{NormArrays<float>(norm), centres, partials}, centres.groups.count,
          centres.groups.size * partials.per_channel, executor->context);
  });
}

void DeviceBackend::UpdateRunning(const NormOperands& norm, size_t count,
                                  const Executor* executor) const {
  Launch<Form::kIndependent>(executor->context, DivideRoundingUp(norm.channels, kBlockThreads),
                             UpdateRunningBody{NormArrays<float>(norm), norm.channels, count});
}

void DeviceBackend::BatchApply(const NormOperands& norm, const void* x, void* out,
                               const Executor* executor) const {
  const void* other = norm.join.other;
  WithWalk(norm, ArePackAligned(x, other, out), [&]<class P, class Walk>(P, const Walk& walk) {
    const ApplyBody<P, Walk> body{
        {norm.activation, norm.parameter}, walk, ChannelNormalizer<P>(norm), x, other, out};
    Launch<Form::kIndependent>(executor->context, walk.Blocks(), body);
  });
}

void DeviceBackend::GroupForward(const NormOperands& norm, const void* x, void* out,
                                 const Executor* executor) const {
  if (norm.IsLayer()) return LayerForward(norm, x, out, executor->context);
  BatchForward(norm, x, out, executor);  // whose kernels know groups too
}

}  // namespace siluet::cuda
