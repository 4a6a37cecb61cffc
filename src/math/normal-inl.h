// The normal distribution's tail: Φ(-a) is e^(-a²/2) times a ratio that varies slowly.

namespace siluet::SILUET_TARGET {

// e^(-a²/2). With kExactScale the scale is a whole power of two, and so not from a table.
template <bool kExactScale = false, class Range, class V>
SILUET_INLINE Power<V, Range, Extreme::kTiny> Gaussian(Range range, V a) {
  if constexpr (kCoarse<V> || (kHasPieces<V> && !kExactScale)) {
    constexpr Pair<Lane<V>> kRate = Narrow<Lane<V>>({-kLog2E.hi / 2, -kLog2E.lo / 2});
    const Pair<V> rate = Product(SplatPair<V>(kRate), a);
    return Exp2<Extreme::kTiny>(range, a, rate, rate.hi);
  } else {
    const V square = Mul(a, a);
    // A shortened ln 2 takes GELU to 3.89 ULP, which leaves no room for any other difference.
    constexpr bool kMayShorten = Range::kRough || (kDividesExactly && !kHasPieces<V>);
    NaturalReduction<V, Range, Extreme::kTiny, -2, kMayShorten> reduced(square);
    const V r = Range::kRough ? reduced.r : Add(reduced.r, ProductError(a, a, square));
    const V polynomial = Polynomial<kGaussian<Aim<Range, V>>>(r);
    return {reduced.exponent.Scale(reduced.excess), Range::kRough ? polynomial : Mul(r, polynomial),
            reduced.excess};
  }
}

// factor · Φ(-a) / e^(-a²/2), for 0 ≤ a ≤ kNormalEnd.
template <class Range, class V>
SILUET_INLINE V TimesNormalRatio(Range /*range*/, V factor, V a) {
  using A = Aim<Range, V>;
  if constexpr (Range::kRough && !kHasPieces<V>) {
    return Div(Mul(factor, Polynomial<kRoughNormalTop<A>>(a)),
               Polynomial<kRoughNormalBottom<A>>(a));
  } else {
    // At full length, that form would round too often. The ratio's reciprocal tends to √(2π) a, so
    // only what it has beyond that line is approximated, and that part's error counts for little.
    V beyond;
    if constexpr (kHasPieces<V>) {
      beyond = Piecewise<kNormalPieces, kByEighths>(Add(a, Splat<V>(1)), a);
    } else {
      const V fall = Div(Polynomial<kNormalTop<A>>(a), Polynomial<kNormalBottom<A>>(a));
      beyond = NegMulAdd(a, fall, Splat<V>(2));
    }
    return Div(factor, FusedMulAdd(a, Splat<V>(kSqrtTwoPi.hi), beyond));
  }
}

// Φ(-a) for 0 ≤ a ≤ kTailEnd, with no exponential. Needs kHasPieces.
template <class Range, class V>
SILUET_INLINE V NearNormalTail(Range /*range*/, V a) {
  const V rate = MulAdd(a, Splat<V>(kTailSlope), Splat<V>(kTailStart));
  const V piece = MulAdd(a, rate, Splat<V>(kRounder<float>));
  return Piecewise<kTailPieces<Aim<Range, V>>, 0>(piece, Sub(a, Lookup<0>(kTailCentres, piece)));
}

}  // namespace siluet::SILUET_TARGET
