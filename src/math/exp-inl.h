// The exponentials: 2^(x · rate) for a double-length rate, and e^x - 1.

namespace siluet::SILUET_TARGET {

// scale · (1 + rest) or, where that is good enough, scale · rest. It is left unevaluated so that
// each use rounds as seldom as it can. Whatever is computed from it must pass through
// `excess.Restore` at the end.
template <class V, class Range, Extreme kExtreme>
struct Power {
  static constexpr bool kRough = kCoarse<V> || Range::kRough;

  SILUET_INLINE V Value() const { return Grown(scale); }
  SILUET_INLINE V Plus(V addend) const {
    const V sum = MulAdd(scale, rest, addend);
    return kRough ? sum : Add(scale, sum);
  }
  SILUET_INLINE V Times(V factor) const { return Grown(Mul(scale, factor)); }
  SILUET_INLINE V Grown(V x) const { return kRough ? Mul(x, rest) : MulAdd(x, rest, x); }

  V scale;
  V rest;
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

// 2^k, for `rounded` = k + kRounder.
template <class V>
SILUET_INLINE V WholePower(V rounded) {
  return AddBits(Splat<V>(1), ShiftBitsLeft<kMantissaBits<Lane<V>>>(rounded));
}

// 2^k less its excess, for k a multiple of 2^-kBits, and `rounded` = k + kRounder<T, kBits>.
template <int kBits, class V>
SILUET_INLINE V CoarsePower(V k, V rounded, const auto& excess) {
  using T = Lane<V>;
  V entry = Splat<V>(1);
  if constexpr (kScalesQuickly) {
    if constexpr (kBits > 0) entry = Lookup<0>(kExp2Table<T, kBits>, rounded);
    return MulByFloorPow2(entry, excess.RemoveFromExponent(k));
  } else {
    if constexpr (kBits > 0) entry = Lookup<0>(kScaleTable<T, kBits>, rounded);
    return excess.RemoveFrom(AddBits(entry, ShiftBitsLeft<kMantissaBits<T> - kBits>(rounded)));
  }
}

// 2^(x · rate) = 2^k · 2^r, with k a multiple of 2^-kBits and |r| ≤ 2^-(kBits + 1). The product is
// never rounded before k is subtracted, so a large exponent costs no accuracy. Without a table
// (kBits = 0) the scale is exact. The exponent may come to kVanishingExponent towards kExtreme, and
// to kOrdinaryExponent the other way.
template <Extreme kExtreme, class V, int kBits = kLookupBits<V>, class Range>
  requires(!kCoarse<V>)
SILUET_INLINE Power<V, Range, kExtreme> Exp2(Range /*range*/, V x, Pair<V> rate) {
  const V rounder = Splat<V>(kRounder<Lane<V>, kBits>);
  const V rounded = MulAdd(x, rate.hi, rounder);
  const V k = Sub(rounded, rounder);
  Excess<V, Range, kExtreme> excess(k);  // were it const, GCC would copy it through memory
  const V scale = CoarsePower<kBits>(k, rounded, excess);

  V r = FusedMulSub(x, rate.hi, k);
  if constexpr (!Range::kRough) r = MulAdd(x, rate.lo, r);
  const V polynomial = Polynomial<kExp2<Aim<Range, V>, kBits>>(r);
  return {scale, Range::kRough ? polynomial : Mul(r, polynomial), excess};
}

// A GPU has a power of its own, which does for results bound for 16 bits.
template <Extreme kExtreme, class V, int kBits = 0, class Range>
  requires kCoarse<V>
SILUET_INLINE Power<V, Range, kExtreme> Exp2(Range /*range*/, V x, Pair<V> rate) {
  const V exponent = MulAdd(x, rate.hi, Mul(x, rate.lo));
  const Excess<V, Range, kExtreme> excess(exponent);
  return {ApproximateExp2(excess.RemoveFromExponent(exponent)), Splat<V>(1), excess};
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

// factor · (e^x - 1), as 2^k (e^r - 1) + (2^k - 1), with r = x - k ln 2. Accurate for x ≤ 0, where
// 2^k damps the error of a single-length ln 2. Needs |k| ≤ kOrdinaryExponent.
template <class Range, class V>
SILUET_INLINE V Expm1(Range /*range*/, V x, V factor) {
  const V rounder = Splat<V>(kRounder<Lane<V>>);
  const V rounded = MulAdd(x, Splat<V>(kLog2E.hi), rounder);
  const V k = Sub(rounded, rounder);
  const V r = NegMulAdd(k, Splat<V>(kLn2.hi), x);
  const V fraction = MulAdd(Mul(r, r), Polynomial<kExpm1<Aim<Range, V>>>(r), r);
  if constexpr (kScalesQuickly) {
    const V scale = MulByFloorPow2(factor, k);
    return MulAdd(scale, fraction, Sub(scale, factor));
  } else {
    const V scale = WholePower(rounded);
    return Mul(factor, MulAdd(scale, fraction, Sub(scale, Splat<V>(1))));
  }
}

}  // namespace siluet::SILUET_TARGET
