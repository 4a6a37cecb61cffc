// LayerNorm and RMSNorm, in one kernel.

#include "cuda/layer_norm.h"
#include "cuda/moments.h"

namespace siluet::cuda {
namespace {

template <class P>
struct LayerForwardBody {
  using Values = typename P::Values;
  using Inputs = std::array<Pack, 2>;  // x and other

  SILUET_INLINE Moments operator()(unsigned block, unsigned thread) const {
    const bool joins_first = Is(SILUET_ADD_THEN_NORM) || Is(SILUET_GATE_THEN_NORM);
    Moments moments;
    ForEachPack(block, thread, joins_first, [&](const auto& at, const Inputs& packs) {
      Values u = AfterSum(packs);
      if (Is(SILUET_GATE_THEN_NORM)) u = P::Product(activation(P::Widen(packs[1])).value, u);
      const unsigned count = at.Here().count;
      // A constant count spares the full packs a test for each lane.
      moments = moments + (count == P::kLanes ? Moments::Of(u, P::kLanes, arrays.rms)
                                              : Moments::Of(u, count, arrays.rms));
    });
    return moments;
  }

  SILUET_INLINE unsigned Across() const { return walk.Across(); }

  SILUET_INLINE void Finish(unsigned block, unsigned thread, Moments moments) const {
    if (!walk.HasRow(block, thread)) return;
    const size_t row = walk.Row(block, thread);
    if (walk.LeadsTeam(thread)) arrays.SetStatistics(row, moments.mean, moments.Variance());
    const RowStatistics<P> statistics{{moments.mean},
                                      {arrays.InverseDeviationOf(moments.Variance())}};

    ForEachPack(block, thread, true, [&](const auto& at, const Inputs& packs) {
      const auto normalize = [&](const Values& u) {
        return ColumnParameters<P>(arrays, at.offset - row * width, at.Here())
            .Apply(statistics.Standardize(u));
      };
      // Each use of the activation is costly to compile, so all the joins share this one.
      Values y = AfterSum(packs);
      if (Is(SILUET_ADD_THEN_NORM)) P::Store(y, join.sum, at.offset, at.Here());
      if (!Is(SILUET_GATE_THEN_NORM)) y = normalize(y);
      if (Is(SILUET_NORM_THEN_ADD)) y = P::Sum(y, P::Widen(packs[1]));
      const Values value = activation(join.IsGated() ? P::Widen(packs[1]) : y).value;
      y = join.IsGated() ? P::Product(value, y) : value;
      if (Is(SILUET_GATE_THEN_NORM)) y = normalize(y);
      P::Store(y, out, at.offset, at.Here());
    });
  }

  SILUET_INLINE bool Is(siluet_join kind) const { return join.kind == kind; }

  SILUET_INLINE void ForEachPack(unsigned block, unsigned thread, bool needs_other,
                                 const auto& use) const {
    const void* other = needs_other ? join.other : nullptr;
    const auto load = [&](const auto& at) {
      return Inputs{P::Load(x, at.offset, at.Here()), LoadIfGiven<P>(other, at)};
    };
    Traverse(walk.Start(block, thread), load, use);
  }

  // x, or SILUET_ADD_THEN_NORM's sum as it will be stored.
  SILUET_INLINE Values AfterSum(const Inputs& packs) const {
    const Values values = P::Widen(packs[0]);
    return Is(SILUET_ADD_THEN_NORM) ? P::Rounded(P::Sum(values, P::Widen(packs[1]))) : values;
  }

  AnyActivation<P> activation;
  RowWalk<P::kLanes> walk;
  NormArrays<float> arrays;
  JoinOperands join;
  size_t width;
  const void* x;
  void* out;
};

}  // namespace

void LayerForward(const NormOperands& norm, const void* x, void* out, void* stream) {
  const bool aligned =
      ArePackAligned(x, out, norm.join.other, norm.join.sum, norm.weight, norm.bias);
  WithPacks(norm.dtype, [&]<class P>(P) {
    const LayerForwardBody<P> body{{norm.activation, norm.parameter},
                                   WholeRows<P>(norm, aligned),
                                   NormArrays<float>(norm),
                                   norm.join,
                                   norm.channels,
                                   x,
                                   out};
    Launch<Form::kTeamSums>(stream, body.walk.Blocks(), body);
  });
}

}  // namespace siluet::cuda
