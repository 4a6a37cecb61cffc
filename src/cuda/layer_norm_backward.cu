// The gradients of LayerNorm and RMSNorm: the parameters' by going down the columns, and then the
// inputs' by going along the rows. That order lets an output replace an input.

#include "cuda/channel_sums.h"
#include "cuda/layer_norm.h"

namespace siluet::cuda {
namespace {

// Repeats forward on a pack, and takes the gradient back as far as z. Lanes past a short pack have
// a gradient of zero.
template <class P>
struct LayerGradientSource {
  using Values = typename P::Values;

  struct Inputs {
    Pack x;
    Pack grad;
    Pack other;
  };

  struct Recomputed {
    Values u;
    Values standard;
    Values z;  // not with SILUET_GATE_THEN_NORM, which has no use for it
    Values dz;
    Evaluated<Values> f;
  };

  LayerGradientSource(const NormOperands& norm, GradientInputs gradient_inputs)
      : activation(norm.activation, norm.parameter),
        arrays(norm),
        join(norm.join),
        inputs(gradient_inputs),
        width(norm.channels) {
    if (join.kind == SILUET_ADD_THEN_NORM) join.other = nullptr;  // x is the sum already
  }

  SILUET_INLINE bool Is(siluet_join kind) const { return join.kind == kind; }

  // Calls use(cursor, Inputs), with the packs of `other`, which may be null.
  SILUET_INLINE void ForEachPack(const auto& start, const void* other, const auto& use) const {
    const auto load = [&](const auto& at) {
      return Inputs{P::Load(inputs.x, at.offset, at.Here()),
                    P::Load(inputs.grad, at.offset, at.Here()), LoadIfGiven<P>(other, at)};
    };
    Traverse(start, load, use);
  }

  SILUET_INLINE RowStatistics<P> StatisticsOf(size_t row) const {
    return {{arrays.Mean(row)}, {arrays.InverseDeviation(row)}};
  }

  SILUET_INLINE Recomputed Recompute(const Inputs& packs, const RowStatistics<P>& statistics,
                                     const ColumnParameters<P>& parameters) const {
    Recomputed r;
    r.u = P::Widen(packs.x);
    r.standard = statistics.Standardize(r.u);
    r.z = parameters.Apply(r.standard);
    if (Is(SILUET_NORM_THEN_ADD)) r.z = P::Sum(r.z, P::Widen(packs.other));
    r.f = activation(join.IsGated() ? P::Widen(packs.other) : r.z);
    r.dz = P::Widen(packs.grad);
    if (Is(SILUET_GATE_THEN_NORM)) {
      r.u = P::Product(r.f.value, r.u);
      r.standard = statistics.Standardize(r.u);
    } else if (Is(SILUET_NORM_THEN_GATE)) {
      r.dz = P::Product(r.dz, r.f.value);
    } else {
      r.dz = activation.StopWhereFlat(r.f.slope, P::Product(r.dz, r.f.slope));
    }
    return r;
  }

  AnyActivation<P> activation;
  NormArrays<float> arrays;
  JoinOperands join;
  GradientInputs inputs;
  size_t width;
};

// Goes down columns, and counts the rows so that it need not divide at each step.
template <unsigned kLanes>
struct RowCountingCursor : LineCursor<kLanes> {
  SILUET_INLINE RowCountingCursor(const LineCursor<kLanes>& start, size_t width)
      : LineCursor<kLanes>(start), row(start.offset / width), row_step(start.step / width) {}

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): Traverse knows the type
  SILUET_INLINE void Advance() {
    LineCursor<kLanes>::Advance();
    row += row_step;
  }

  size_t row;
  unsigned row_step;
};

// Σ dz and Σ dz x̂ down a thread's columns.
template <class P>
struct LayerColumnTerms {
  SILUET_INLINE auto operator()(const ColumnWalk<P>& walk, unsigned block, unsigned thread) const {
    const RowCountingCursor<P::kLanes> start(walk.Start(block, thread), source.width);
    const ColumnParameters<P> parameters(source.arrays, start.offset - start.row * source.width,
                                         start.Done() ? Extent{} : start.Here());
    typename P::Values plain{};
    typename P::Values weighted{};
    source.ForEachPack(start, source.join.other, [&](const auto& at, const auto& packs) {
      const auto r = source.Recompute(packs, source.StatisticsOf(at.row), parameters);
      plain = P::Sum(plain, r.dz);
      weighted = P::Each([&](unsigned i) { return MulAdd(r.dz[i], r.standard[i], weighted[i]); });
    });
    return P::Each([&](unsigned i) { return Sums{plain[i].lane, weighted[i].lane}; });
  }

  LayerGradientSource<P> source;
};

// Σ w dz and Σ w dz x̂ along a row. Every thread adds up its team's, which double would make slow.
struct RowSums {
  SILUET_INLINE RowSums operator+(RowSums other) const {
    return {plain + other.plain, weighted + other.weighted};
  }

  float plain = 0;
  float weighted = 0;
};

template <class P>
struct LayerBackwardBody {
  using V = typename P::V;
  using Values = typename P::Values;

  SILUET_INLINE RowSums operator()(unsigned block, unsigned thread) const {
    RowSums sums;
    if (!walk.HasRow(block, thread)) return sums;
    const auto statistics = source.StatisticsOf(walk.Row(block, thread));
    const auto add = [&](const auto&, const auto&, const auto& r, const Values& scaled) {
      SILUET_UNROLL
      for (unsigned i = 0; i < P::kLanes; ++i) {
        sums.plain += scaled[i].lane;
        sums.weighted = fmaf(scaled[i].lane, r.standard[i].lane, sums.weighted);
      }
    };
    ForEachPack(block, thread, statistics, source.join.other, add);
    return sums;
  }

  SILUET_INLINE unsigned Across() const { return walk.Across(); }

  SILUET_INLINE void Finish(unsigned block, unsigned thread, RowSums sums) const {
    if (!walk.HasRow(block, thread)) return;
    const JoinOperands& join = source.join;
    const auto statistics = source.StatisticsOf(walk.Row(block, thread));
    const Feedback<float> of_row = source.arrays.RowFeedback(statistics.inverse_deviation.lane,
                                                             sums.plain, sums.weighted, per_value);
    const Feedback<V> feedback{{of_row.slope}, {of_row.offset}};

    const auto store = [&](const auto& at, const auto& packs, const auto& r, const Values& scaled) {
      // Of up · f(other): writes grad_other, and gives up's gradient.
      const auto through_gate = [&](const Values& grad, const Values& up) {
        const auto d = P::Each([&](unsigned i) {
          return DifferentiateGated(grad[i], r.f.value[i], r.f.slope[i], up[i]);
        });
        const Values of_gate = P::Each([&](unsigned i) { return d[i].gate; });
        P::Store(source.activation.StopWhereFlat(r.f.slope, of_gate), join.grad_other, at.offset,
                 at.Here());
        return P::Each([&](unsigned i) { return d[i].up; });
      };
      Values dx = P::Each([&](unsigned i) {
        return InputGradient(scaled[i], r.u[i], statistics.mean, statistics.inverse_deviation,
                             feedback);
      });
      if (source.Is(SILUET_NORM_THEN_ADD)) P::Store(r.dz, join.grad_other, at.offset, at.Here());
      if (source.Is(SILUET_NORM_THEN_GATE)) through_gate(P::Widen(packs.grad), r.z);
      if (source.Is(SILUET_GATE_THEN_NORM)) dx = through_gate(dx, P::Widen(packs.x));
      if (join.grad_sum != nullptr) dx = P::Sum(dx, P::Widen(packs.other));
      P::Store(dx, grad_x, at.offset, at.Here());
    };
    // The one join that has a grad_sum needs no `other`, so the two share their registers.
    const void* other = join.grad_sum != nullptr ? join.grad_sum : join.other;
    ForEachPack(block, thread, statistics, other, store);
  }

  // Calls use(cursor, Inputs, Recomputed, w dz) along this thread's share of its row.
  SILUET_INLINE void ForEachPack(unsigned block, unsigned thread,
                                 const RowStatistics<P>& statistics, const void* other,
                                 const auto& use) const {
    const size_t row_start = walk.Row(block, thread) * source.width;
    source.ForEachPack(walk.Start(block, thread), other, [&](const auto& at, const auto& packs) {
      const ColumnParameters<P> parameters(source.arrays, at.offset - row_start, at.Here());
      const auto r = source.Recompute(packs, statistics, parameters);
      use(at, packs, r, P::Product(r.dz, parameters.weight));
    });
  }

  LayerGradientSource<P> source;
  RowWalk<P::kLanes> walk;
  float per_value;
  void* grad_x;
};

}  // namespace

void LayerBackward(const NormOperands& norm, GradientInputs inputs, void* grad_x,
                   ParameterGradients gradients, void* stream) {
  const bool aligned = ArePackAligned(inputs.grad, inputs.x, grad_x, norm.weight, norm.bias,
                                      norm.join.other, norm.join.grad_sum, norm.join.grad_other);
  WithPacks(norm.dtype, [&]<class P>(P) {
    const LayerGradientSource<P> source(norm, inputs);
    const LayerBackwardBody<P> rows{source, WholeRows<P>(norm, aligned),
                                    PerValue<float>(norm.channels), grad_x};
    const Partials partials =
        SumInParts(norm, ColumnWalk<P>(norm, aligned), LayerColumnTerms<P>{source}, stream);
    AddUpParameterGradients(partials, partials, gradients, stream);
    Launch<Form::kTeamSums>(stream, rows.walk.Blocks(), rows);
  });
}

}  // namespace siluet::cuda
