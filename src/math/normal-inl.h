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

}  // namespace siluet::SILUET_TARGET
