// The exponentials: 2^(x · rate) for a double-length rate, and e^x - 1.

namespace siluet::SILUET_TARGET {

// scale · (1 + fraction), left unevaluated so that each use rounds as seldom as it can.
// Whatever is computed from it must pass through `excess.Restore` at the end.
template <class V, class Range, Extreme kExtreme>
struct Power {
  SILUET_INLINE V Value() const { return kCoarse<V> ? scale : MulAdd(scale, fraction, scale); }
  SILUET_INLINE V Plus(V addend) const {
    return Add(scale, kCoarse<V> ? addend : MulAdd(scale, fraction, addend));
  }
  SILUET_INLINE V Times(V factor) const {
    const V product = Mul(scale, factor);
    return kCoarse<V> ? product : MulAdd(product, fraction, product);
  }

  V scale;
  V fraction;
  Excess<V, Range, kExtreme> excess;
};

// 2^(j / 2^kBits), with j taken off the bits in advance: Exp2 adds it along with the exponent.
template <class T, int kBits>
inline constexpr auto kScaleTable = [] {
  using Bits = std::conditional_t<sizeof(T) == sizeof(uint32_t), uint32_t, uint64_t>;
  auto table = kExp2Table<T, kBits>;
  for (Bits j = 0; j < table.size(); ++j) {
    table[j] = std::bit_cast<T>(std::bit_cast<Bits>(table[j]) - (j << (kMantissaBits<T> - kBits)));
  }
  return table;
}();

// 2^(x · rate) = 2^k · 2^r, with k a multiple of 2^-kBits and |r| ≤ 2^-(kBits + 1). The product is
// never rounded before k is subtracted, so a large exponent costs no accuracy. Without a table
// (kBits = 0) the scale is exact; kFiner makes up for a 32-entry table's rounding. The exponent may
// come to kVanishingExponent towards kExtreme, and to kOrdinaryExponent the other way.
template <Extreme kExtreme, class V, int kBits = kLookupBits<V>, bool kFiner = false, class Range>
  requires(!kCoarse<V>)
SILUET_INLINE Power<V, Range, kExtreme> Exp2(Range /*range*/, V x, Pair<V> rate) {
  using T = Lane<V>;
  const V rounder = Splat<V>(kRounder<T, kBits>);
  const V rounded = MulAdd(x, rate.hi, rounder);
  const V minus_k = Sub(rounder, rounded);
  const V r = MulAdd(x, rate.lo, FusedMulAdd(x, rate.hi, minus_k));

  V entry = Splat<V>(1);
  if constexpr (kBits > 0) entry = Lookup<0>(kScaleTable<T, kBits>, rounded);
  const V scale = AddBits(entry, ShiftBitsLeft<kMantissaBits<T> - kBits>(rounded));
  const Excess<V, Range, kExtreme> excess(minus_k);
  if constexpr (kFiner) {
    const V fraction = MulAdd(r, Polynomial<kExp2Finer>(r), Lookup<0>(kExp2Residues, rounded));
    return {excess.RemoveFrom(scale), fraction, excess};
  } else {
    return {excess.RemoveFrom(scale), Mul(r, Polynomial<kExp2<T, kBits>>(r)), excess};
  }
}

// For results bound for 16 bits, a rounded exponent and the hardware's power do; the fraction is 0.
template <Extreme kExtreme, class V, int kBits = 0, class Range>
  requires kCoarse<V>
SILUET_INLINE Power<V, Range, kExtreme> Exp2(Range /*range*/, V x, Pair<V> rate) {
  const V exponent = MulAdd(x, rate.hi, Mul(x, rate.lo));
  const Excess<V, Range, kExtreme> excess(Neg(exponent));
  return {ApproximateExp2(excess.RemoveFromExponent(exponent)), Splat<V>(0), excess};
}

// x ↦ e^(slope · x), followed towards kExtreme until results vanish, and held where it becomes
// negligible the other way.
template <class V, Extreme kExtreme>
struct Exponential {
  using T = Lane<V>;

  explicit Exponential(Precise slope) : rate(Narrow<T>(slope * kLog2E)) {
    if (slope.hi == 0) return;
    const T per_exponent = 1 / std::abs(rate.hi);
    const T vanishing = kVanishingExponent<T> * per_exponent;
    const bool vanishes_below = (slope.hi < 0) == (kExtreme == Extreme::kHuge);
    reach = kOrdinaryExponent<T> * per_exponent;
    lowest = vanishes_below ? -vanishing : -reach;
    highest = vanishes_below ? reach : vanishing;
  }

  SILUET_INLINE V Confined(auto range, V x) const { return Confine(range, x, lowest, highest); }

  SILUET_INLINE auto operator()(auto range, V x) const {
    return Exp2<kExtreme>(range, Confined(range, x), SplatPair<V>(rate));
  }

  Pair<T> rate;
  T reach = kLargest<T>;
  T lowest = -kLargest<T>;
  T highest = kLargest<T>;
};

// e^x - 1 = 2^k (e^r - 1) + (2^k - 1), with r = x - k ln 2. Accurate for x ≤ 0, where 2^k damps
// the error of a single-length ln 2. Needs |k| ≤ kOrdinaryExponent.
template <class V>
SILUET_INLINE V Expm1(V x) {
  using T = Lane<V>;
  const V rounder = Splat<V>(kRounder<T>);
  const V rounded = MulAdd(x, Splat<V>(kLog2E.hi), rounder);
  const V r = MulAdd(Sub(rounder, rounded), Splat<V>(kLn2.hi), x);
  const V fraction = MulAdd(Mul(r, r), Polynomial<kExpm1<T>>(r), r);
  const V scale = AddBits(Splat<V>(1), ShiftBitsLeft<kMantissaBits<T>>(rounded));
  return MulAdd(scale, fraction, Sub(scale, Splat<V>(1)));
}

}  // namespace siluet::SILUET_TARGET
