#pragma once

#include "cuda/packs.h"

namespace siluet::cuda {

template <class Values>
struct Evaluated {
  Values value;
  Values slope;
};

// Any activation, on a pack. The choice is a branch that all threads take alike, so it costs a few
// instructions a pack, and saves compiling each kernel for each activation.
template <class P>
class AnyActivation {
  using V = typename P::V;
  using Values = typename P::Values;

 public:
#define SILUET_MAKE(NAME, name, Formula, ...) , name##_(MakeFormula<Formula<V>>(parameter))
  AnyActivation(siluet_activation activation, double parameter)
      : activation_(activation),
        is_partly_flat_(IsPartlyFlat(activation)) SILUET_ACTIVATIONS(SILUET_MAKE, SILUET_MAKE)
  {
  }
#undef SILUET_MAKE

  // The compiler drops whichever half goes unused.
  SILUET_INLINE Evaluated<Values> operator()(const Values& x) const {
    Evaluated<Values> result;
    bool ordinary = true;
    Visit([&](const auto& formula) {
      SILUET_UNROLL
      for (const V lane : x) ordinary &= IsOrdinary(formula, Abs(lane));
      if (!ordinary) return;
      result.value = P::Each([&](unsigned i) { return ValueOf(formula, Ordinary{}, x[i]); });
      result.slope = P::Each([&](unsigned i) { return SlopeOf(formula, Ordinary{}, x[i]); });
    });
    if (!ordinary) {
      const auto whole = P::Each([&](unsigned i) { return InWholeRange(x[i]); });
      result.value = P::Each([&](unsigned i) { return whole[i].value; });
      result.slope = P::Each([&](unsigned i) { return whole[i].slope; });
    }
    return result;
  }

  // Takes gradients that have been multiplied by the slopes.
  SILUET_INLINE Values StopWhereFlat(const Values& slope, const Values& gradient) const {
    if (!is_partly_flat_) return gradient;
    return P::Each([&](unsigned i) { return ZeroWhereFlat(slope[i], gradient[i]); });
  }

  // The gradient before the activation.
  SILUET_INLINE Values Backward(const Values& grad, const Values& x) const {
    const Values slope = (*this)(x).slope;
    return StopWhereFlat(slope, P::Product(grad, slope));
  }

 private:
  static bool IsPartlyFlat(siluet_activation activation) {
#define SILUET_IS_FLAT(NAME, name, Formula, ...) kIsPartlyFlat<Formula<V>>,
    return std::array { SILUET_ACTIVATIONS(SILUET_IS_FLAT, SILUET_IS_FLAT) }
    [activation];
#undef SILUET_IS_FLAT
  }

  template <class Use>
  SILUET_INLINE void Visit(const Use& use) const {
    switch (activation_) {
#define SILUET_CASE(NAME, name, ...) \
  case SILUET_##NAME:                \
    return use(name##_);
      SILUET_ACTIVATIONS(SILUET_CASE, SILUET_CASE)
#undef SILUET_CASE
      default:
        __builtin_unreachable();
    }
  }

  SILUET_OUT_OF_LINE Evaluated<V> InWholeRange(V x) const {
    Evaluated<V> result{};
    Visit([&](const auto& formula) {
      result = {ValueOf(formula, Whole{}, x), SlopeOf(formula, Whole{}, x)};
    });
    return result;
  }

  siluet_activation activation_;
  bool is_partly_flat_;
#define SILUET_MEMBER(NAME, name, Formula, ...) Formula<V> name##_;
  SILUET_ACTIVATIONS(SILUET_MEMBER, SILUET_MEMBER)
#undef SILUET_MEMBER
};

}  // namespace siluet::cuda
