// The logistic function σ, its rescaling tanh, and its integral softplus.

namespace siluet::SILUET_TARGET {

// factor · σ(z), from e = e^-z. The factor must be finite where σ vanishes.
template <class V, class Range>
SILUET_INLINE V TimesLogistic(V factor, const Power<V, Range, Extreme::kHuge>& e) {
  return e.excess.Restore(Div(factor, e.Plus(Splat<V>(1))));
}

// factor · σ'(z) = factor · e / (1 + e)², from e = e^|z|.
template <class V, class Range>
SILUET_INLINE V TimesLogisticSlope(V factor, const Power<V, Range, Extreme::kHuge>& e) {
  const V power = e.Value();
  const V divisor = Add(power, Splat<V>(1));
  return e.excess.Restore(Div(Mul(factor, power), Mul(divisor, divisor)));
}

template <class V>
class Sigmoid {
 public:
  SILUET_INLINE Lane<V> Reach() const { return decay_.reach; }

  SILUET_INLINE V Value(auto range, V x) const {
    return TimesLogistic(Splat<V>(1), decay_(range, x));
  }
  SILUET_INLINE V Derivative(auto range, V x) const {
    return TimesLogisticSlope(Splat<V>(1), decay_(range, Neg(Abs(x))));
  }

 private:
  Exponential<V, Extreme::kHuge> decay_{{-1}};
};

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
    } else {
      return ByAddition(range, Confine(range, x, -Reach(), Reach()));
    }
  }
  // 4 σ'(2x): 1 - tanh² x would cancel.
  SILUET_INLINE V Derivative(auto range, V x) const {
    return TimesLogisticSlope(Splat<V>(4), growth_(range, Abs(x)));
  }

 private:
  // With x = k ln(2)/2 + r, the first part's tanh is (2^k - 1) / (2^k + 1), and the second's is a
  // short polynomial. The subtractions are turned so that -0 keeps its sign.
  template <class Range>
  SILUET_INLINE V ByAddition(Range /*range*/, V x) const {
    const V one = Splat<V>(1);
    const V rounder = Splat<V>(kRounder<Lane<V>>);
    const V rounded = MulAdd(x, Splat<V>(2 * kLog2E.hi), rounder);
    const V r = NegMulAdd(Sub(rounded, rounder), Splat<V>(kLn2.hi / 2), x);
    const V square = Mul(r, r);
    const V t = Mul(r, MulAdd(square, Polynomial<kSmallTanh<Aim<Range, V>>>(square), one));
    const V power = WholePower(rounded);
    const V plus = Add(one, power);
    const V minus = Sub(one, power);
    return Div(MulSub(plus, t, minus), NegMulAdd(minus, t, plus));
  }

  Exponential<V, Extreme::kHuge> growth_{{2}};
};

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
