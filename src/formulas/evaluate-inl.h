// How kernels build and call a formula.

namespace siluet::SILUET_TARGET {

template <class Formula>
Formula MakeFormula([[maybe_unused]] double parameter) {
  if constexpr (std::is_constructible_v<Formula, double>) {
    return Formula(parameter);
  } else {
    return Formula();
  }
}

// Which lanes of a magnitude are in the Ordinary range. NaN is not.
template <class Formula, class V>
SILUET_INLINE auto IsOrdinary(const Formula& formula, V magnitude) {
  return Le(magnitude, Splat<V>(formula.Reach()));
}

template <class Range, class V>
SILUET_INLINE V KeepNaN(Range /*range*/, V x, V result) {
  return Range::kGuarded ? IfThenElse(IsNaN(x), x, result) : result;
}

template <class Formula, class V>
SILUET_INLINE V ValueOf(const Formula& formula, auto range, V x) {
  return KeepNaN(range, x, formula.Value(range, x));
}

template <class Formula, class V>
SILUET_INLINE V SlopeOf(const Formula& formula, auto range, V x) {
  return KeepNaN(range, x, formula.Derivative(range, x));
}

}  // namespace siluet::SILUET_TARGET
