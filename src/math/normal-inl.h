// The normal distribution's tail: Φ(-a) = e^(-a²/2) / NormalDivisor(a).

namespace siluet::SILUET_TARGET {

// For 0 ≤ a ≤ kNormalEnd. The divisor tends to √(2π) a, so only what it has beyond that line is
// approximated, and that part's error counts for less and less.
template <class V>
SILUET_INLINE V NormalDivisor(V a) {
  using T = Lane<V>;
  V remainder;
  if constexpr (kLookupBits<V> == 5) {
    constexpr int kShift = kMantissaBits<T> - 3;  // eight pieces a binade
    const V piece = Add(a, Splat<V>(1));
    remainder = Lookup<kShift>(kNormalPieces[3], piece);
    remainder = MulAdd(remainder, a, Lookup<kShift>(kNormalPieces[2], piece));
    remainder = MulAdd(remainder, a, Lookup<kShift>(kNormalPieces[1], piece));
    remainder = MulAdd(remainder, a, Lookup<kShift>(kNormalPieces[0], piece));
  } else {
    const V u = Div(a, Add(a, Splat<V>(kNormalPivot<T>)));
    remainder = MulAdd(u, Polynomial<kNormal<T>>(Sub(u, Splat<V>(0.5))), Splat<V>(2));
  }
  return FusedMulAdd(a, Splat<V>(kSqrtTwoPi.hi), remainder);
}

// base - a Φ(-a), where e^(-a²/2) = 2^(a · rate). There is no room for a plain table's error.
template <class V>
SILUET_INLINE V LessNormalTail(auto range, V base, V a, Pair<V> rate) {
  if constexpr (kLookupBits<V> == 5) {
    // The pieces leave room for one more rounding, which lets the division run beside the power.
    const auto e = Exp2<Extreme::kTiny, V, 5, true>(range, a, rate);
    return NegMulAdd(Div(a, NormalDivisor(a)), e.excess.Restore(e.Value()), base);
  } else {
    const auto e = Exp2<Extreme::kTiny, V, 0>(range, a, rate);
    return Sub(base, e.excess.Restore(Div(e.Times(a), NormalDivisor(a))));
  }
}

}  // namespace siluet::SILUET_TARGET
