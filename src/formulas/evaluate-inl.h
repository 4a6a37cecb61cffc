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

// A formula derives from this if it is constant on a whole interval.
struct PartlyFlat {};

template <class Formula>
inline constexpr bool kIsPartlyFlat = std::is_base_of_v<PartlyFlat, Formula>;

// No gradient passes a flat part, not even ∞ or NaN. `gradient` has been multiplied by the slope.
template <class V>
SILUET_INLINE V ZeroWhereFlat(V slope, V gradient) {
  return IfThenZeroElse(Eq(slope, Splat<V>(0)), gradient);
}

}  // namespace siluet::SILUET_TARGET
