// The exponentials: 2^(x · rate) for a double-length rate, in the forms that formulas need.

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

  // As in Fraction, with a bottom of 1.
  SILUET_INLINE V Top() const { return Value(); }
  SILUET_INLINE V TimesBottom(V x) const { return x; }
  SILUET_INLINE V DivideByOnePlus(V x) const { return Div(x, Plus(Splat<V>(1))); }

  V scale;
  V rest;
  Excess<V, Range, kExtreme> excess;
};

// A power as scale · top / bottom. That takes half the multiplications of a polynomial, and a
// formula that divides in any case needs no second division for it.
template <class V, class Range>
struct Fraction {
  SILUET_INLINE V Top() const { return Mul(scale, top); }
  SILUET_INLINE V TimesBottom(V x) const { return Mul(x, bottom); }
  // Dividing first leaves x exactly as it is where the power is negligible.
  SILUET_INLINE V DivideByOnePlus(V x) const {
    return Mul(x, Div(bottom, MulAdd(scale, top, bottom)));
  }

  V scale;
  V top;
  V bottom;
  Excess<V, Range, Extreme::kHuge> excess;
};

// 2^(x · rate) = 2^k · 2^r, where k is taken from a single-length estimate of the rate. The
// exponent may come to kVanishingExponent towards kExtreme, and to kOrdinaryExponent the other way.
template <Extreme kExtreme, class V, class Range>
  requires(!kCoarse<V>)
SILUET_INLINE Power<V, Range, kExtreme> Exp2(Range range, V x, Pair<V> rate, V estimate) {
  constexpr int kBits = kLookupBits<V>;
  const Exponent<V, kBits> exponent(x, estimate);
  Excess<V, Range, kExtreme> excess(exponent.k());
  const V r = exponent.Remainder(range, x, rate);
  const V polynomial = Polynomial<kExp2<Aim<Range, V>, kBits>>(r);
  return {exponent.Scale(excess), Range::kRough ? polynomial : Mul(r, polynomial), excess};
}

// A GPU has a power of its own, which does for results bound for 16 bits.
template <Extreme kExtreme, class V, class Range>
  requires kCoarse<V>
SILUET_INLINE Power<V, Range, kExtreme> Exp2(Range /*range*/, V x, Pair<V> rate, V /*estimate*/) {
  const V exponent = MulAdd(x, rate.hi, Mul(x, rate.lo));
  const Excess<V, Range, kExtreme> excess(exponent);
  return {ApproximateExp2(excess.RemoveFromExponent(exponent)), Splat<V>(1), excess};
}

// The same for a divisor, in whichever form is quicker. 2^r = (c + r) / (c - r), where c is
// r coth(r ln(2) / 2): an even function that hardly varies.
template <class V, class Range>
SILUET_INLINE auto Exp2ToDivideBy(Range range, V x, Pair<V> rate, V estimate) {
  if constexpr (kPrefersFractions<V>) {
    const Exponent<V> exponent(x, estimate);
    Excess<V, Range, Extreme::kHuge> excess(exponent.k());
    const V r = exponent.Remainder(range, x, rate);
    const V c = Polynomial<kCoth<Aim<Range, V>>>(Mul(r, r));
    return Fraction<V, Range>{exponent.Scale(excess), Add(c, r), Sub(c, r), excess};
  } else {
    return Exp2<Extreme::kHuge>(range, x, rate, estimate);
  }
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
    return Exp2<kExtreme>(range, Confined(range, x), SplatPair<V>(rate), Splat<V>(rate.hi));
  }

  SILUET_INLINE auto ToDivideBy(auto range, V x) const {
    return Exp2ToDivideBy(range, Confined(range, x), SplatPair<V>(rate), Splat<V>(rate.hi));
  }

  Pair<T> rate;
  T reach = kLargest<T>;
  T lowest = -kLargest<T>;
  T highest = kLargest<T>;
};

// x ↦ e^-x, for a formula that divides by it.
template <class V>
struct Decay : Exponential<V, Extreme::kHuge> {
  Decay() : Exponential<V, Extreme::kHuge>({-1}) {}

  template <class Range>
  SILUET_INLINE auto ToDivideBy(Range range, V x) const {
    if constexpr (kPrefersFractions<V>) {
      NaturalReduction<V, Range, Extreme::kHuge, -1> reduced(this->Confined(range, x));
      const V r = reduced.r;
      const V c = Polynomial<kNaturalCoth<Aim<Range, V>>>(Mul(r, r));
      return Fraction<V, Range>{reduced.exponent.Scale(reduced.excess), Sub(c, r), Add(c, r),
                                reduced.excess};
    } else {
      return (*this)(range, x);
    }
  }
};

}  // namespace siluet::SILUET_TARGET
