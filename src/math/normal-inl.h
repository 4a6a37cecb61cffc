// The normal distribution's tail: Φ(-a) = e^(-a²/2) / NormalDivisor(a).

namespace siluet::SILUET_TARGET {

// For 0 ≤ a ≤ kNormalEnd. The divisor tends to √(2π) a, so only what it has beyond that line is
// approximated, and that part's error counts for less and less.
template <class Range, class V>
SILUET_INLINE V NormalDivisor(Range /*range*/, V a) {
  V remainder;
  if constexpr (kHasPieces<V>) {
    remainder = Piecewise<kNormalPieces, kByEighths>(Add(a, Splat<V>(1)), a);
  } else {
    const V u = Div(a, Add(a, Splat<V>(kNormalPivot<Lane<V>>)));
    remainder = MulAdd(u, Polynomial<kNormal<Aim<Range, V>>>(Sub(u, Splat<V>(0.5))), Splat<V>(2));
  }
  return FusedMulAdd(a, Splat<V>(kSqrtTwoPi.hi), remainder);
}

// Φ(-a) for 0 ≤ a ≤ kTailEnd, with no exponential. Needs kHasPieces.
template <class Range, class V>
SILUET_INLINE V NearNormalTail(Range /*range*/, V a) {
  const V rate = MulAdd(a, Splat<V>(kTailSlope), Splat<V>(kTailStart));
  const V piece = MulAdd(a, rate, Splat<V>(kRounder<float>));
  return Piecewise<kTailPieces<Aim<Range, V>>, 0>(piece, Sub(a, Lookup<0>(kTailCentres, piece)));
}

}  // namespace siluet::SILUET_TARGET
