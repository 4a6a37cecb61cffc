// BatchNorm's statistics, and their application.

#include "cuda/batch_norm.h"

namespace siluet::cuda {
namespace {

// Each channel's first value.
template <class P>
struct Centres {
  SILUET_INLINE float operator()(size_t channel) const {
    return P::LoadOne(x, channel * stride).lane;
  }

  const void* x;
  size_t stride;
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
struct SetStatistics {
  SILUET_INLINE void operator()(size_t channel, Sums sums) const {
    arrays.SetStatistics(channel, centres(channel), sums, count);
  }

  NormArrays<float> arrays;
  Centres<P> centres;
  size_t count;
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
    const auto channel = walk.ByLane(
        block, thread, [&](size_t c) { return CoefficientsOf<typename P::V>(arrays, c); });
    const auto load = [&](const auto& at) { return P::Load(x, walk.Offset(block, at), at.Here()); };
    Traverse(walk.Start(block, thread), load, [&](const auto& at, const Pack& pack) {
      const auto values = P::Widen(pack);
      const auto z = P::Each([&](unsigned i) { return channel[i].Normalize(values[i]); });
      P::Store(activation(z).value, out, walk.Offset(block, at), at.Here());
    });
  }

  AnyActivation<P> activation;
  Walk walk;
  NormArrays<float> arrays;
  const void* x;
  void* out;
};

}  // namespace

size_t DeviceBackend::NormWorkspace(const siluet_norm& norm) const {
  return sizeof(Sums) * norm.channels *
         WithWalk(norm, true, [](auto, const auto& walk) { return walk.PartialsPerChannel(); });
}

void DeviceBackend::BatchStatistics(const siluet_norm& norm, const void* x,
                                    const Executor* executor) const {
  WithWalk(norm, ArePackAligned(x), [&]<class P>(P, const auto& walk) {
    const Centres<P> centres{x, norm.channels_last ? 1 : norm.spatial};
    const SetStatistics<P> conclude{NormArrays<float>(norm), centres, norm.batch * norm.spatial};
    ReduceByChannel(norm, walk, MomentTerms<P>{centres}, conclude, executor->context);
  });
}

void DeviceBackend::UpdateRunning(const siluet_norm& norm, size_t count,
                                  const Executor* executor) const {
  Launch<Form::kIndependent>(executor->context, DivideRoundingUp(norm.channels, kBlockThreads),
                             UpdateRunningBody{NormArrays<float>(norm), norm.channels, count});
}

void DeviceBackend::BatchApply(const siluet_norm& norm, const void* x, void* out,
                               const Executor* executor) const {
  WithWalk(norm, ArePackAligned(x, out), [&]<class P, class Walk>(P, const Walk& walk) {
    const ApplyBody<P, Walk> body{
        {norm.activation, norm.parameter}, walk, NormArrays<float>(norm), x, out};
    Launch<Form::kIndependent>(executor->context, walk.Blocks(), body);
  });
}

}  // namespace siluet::cuda
