// The logistic function σ, its rescaling tanh, and its integral softplus.

namespace siluet::SILUET_TARGET {

// factor · σ(z), from e = e^-z. The factor must be finite where σ vanishes.
template <class V>
SILUET_INLINE V TimesLogistic(V factor, const auto& e) {
  return e.excess.Restore(e.DivideByOnePlus(factor));
}

// factor · σ'(z) = factor · e / (1 + e)², from e = e^-z or e^z. Past the Ordinary range it must be
// the larger of the two.
template <class V>
SILUET_INLINE V TimesLogisticSlope(V factor, const auto& e) {
  const V top = e.Top();
  const V divisor = Add(top, e.TimesBottom(Splat<V>(1)));
  return e.excess.Restore(Div(Mul(e.TimesBottom(factor), top), Mul(divisor, divisor)));
}

// Worst: the value 3.08 ULP at -15.3034277, the derivative 5.60 at -16.6465759.
template <class V>
class Sigmoid {
 public:
  SILUET_INLINE Lane<V> Reach() const { return decay_.reach; }

  SILUET_INLINE V Value(auto range, V x) const {
    return TimesLogistic(Splat<V>(1), decay_.ToDivideBy(range, x));
  }
  template <class Range>
  SILUET_INLINE V Derivative(Range range, V x) const {
    if constexpr (Range::kGuarded) x = IfThenElse(Gt(x, Splat<V>(Reach())), Neg(x), x);
    return TimesLogisticSlope(Splat<V>(1), decay_.ToDivideBy(range, x));
  }

 private:
  Decay<V> decay_;
};

// Worst: the value 3.93 ULP at -1.87483311, the derivative 5.60 at -8.32328796.
template <class V>
class Tanh {
 public:
  SILUET_INLINE Lane<V> Reach() const { return kHasPieces<V> ? kTanhEnd : growth_.reach; }

  template <class Range>
  SILUET_INLINE V Value(Range range, V x) const {
    if constexpr (kHasPieces<V>) {
      const V a = AtMost(range, Abs(x), kTanhEnd);
      const V piece = Add(a, Splat<V>(kTanhOffset));
      return CopySignToAbs(Piecewise<kTanhPieces<Aim<Range, V>>, kByEighths>(piece, a), x);
    } else if constexpr (Range::kRough) {
      using A = Aim<Range, V>;
      const V near = Confine(Whole{}, x, -kRoughTanhEnd, kRoughTanhEnd);
      const V square = Mul(near, near);
      return Div(Mul(near, Polynomial<kRoughTanhTop<A>>(square)),
                 Polynomial<kRoughTanhBottom<A>>(square));
    } else {
      return ByReduction(Confine(range, x, -Reach(), Reach()));
    }
  }
  // 4 σ'(2x): 1 - tanh² x would cancel.
  SILUET_INLINE V Derivative(auto range, V x) const {
    return TimesLogisticSlope(Splat<V>(4), growth_.ToDivideBy(range, Abs(x)));
  }

 private:
  // With x = k ln(2)/2 + r and n = r + r coth r, e^2x = 2^k n / (n - 2r). So tanh x is
  // ((2^k - 1) n + 2r) / ((2^k + 1) n - 2r), which is halved above and below. The subtractions are
  // turned so that -0 keeps its sign.
  static SILUET_INLINE V ByReduction(V x) {
    using T = Lane<V>;
    const V rounder = Splat<V>(kRounder<T> + kExponentBias<T> - 1);
    const V rounded = MulAdd(x, Splat<V>(2 * kLog2E.hi), rounder);
    const V r = NegMulAdd(Sub(rounded, rounder), Splat<V>(kLn2.hi / 2), x);
    const V square = Mul(r, r);
    const V n = MulAdd(square, Polynomial<kSmallCoth<T>>(square), Add(r, Splat<V>(1)));
    const V half_power = ShiftBitsLeft<kMantissaBits<T>>(rounded);
    const V half = Splat<V>(0.5);
    const V plus = Add(half_power, half);
    const V divisor = kHasFma ? MulSub(plus, n, r) : FusedMulAdd(plus, n, Neg(r));
    return Div(NegMulAdd(Sub(half, half_power), n, r), divisor);
  }

  Exponential<V, Extreme::kHuge> growth_{{2}};
};

// Worst: the value 3.12 ULP at -3.45489478, the derivative 3.08 at -15.3034277.
template <class V>
class Softplus {
 public:
  SILUET_INLINE Lane<V> Reach() const { return decay_.reach; }

  // max(x, 0) + ln(1 + e^-|x|)
  SILUET_INLINE V Value(auto range, V x) const {
    const auto e = decay_(range, Abs(x));
    return Add(Max(x, Splat<V>(0)), e.excess.Restore(Log1p(range, e.Value())));
  }
  SILUET_INLINE V Derivative(auto range, V x) const { return sigmoid_.Value(range, x); }

 private:
  Exponential<V, Extreme::kTiny> decay_{{-1}};
  Sigmoid<V> sigmoid_;
};

}  // namespace siluet::SILUET_TARGET
