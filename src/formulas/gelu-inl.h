// GELU and its two common approximations, each held to its own definition.

namespace siluet::SILUET_TARGET {

// With a = |x|: x Φ(x) = max(x, 0) - a Φ(-a), which cancels on neither side.
template <class V>
class Gelu {
  using T = Lane<V>;

 public:
  // The pieces' end, or where a²/2 · log₂ e comes to kOrdinaryExponent.
  SILUET_INLINE T Reach() const {
    return kHasPieces<V> ? kTailEnd : sizeof(T) == sizeof(float) ? 9.1 : 26.3;
  }

  template <class Range>
  SILUET_INLINE V Value(Range range, V x) const {
    const V a = AtMost(range, Abs(x), kNormalEnd<T>);
    const V base = Max(Splat<V>(-0.0), x);
    if constexpr (kHasPieces<V>) {
      const V near = NegMulAdd(a, NearNormalTail(range, a), base);
      if constexpr (!Range::kGuarded) return near;
      return IfThenElse(Le(a, Splat<V>(kTailEnd)), near, Sub(base, Tail(range, a)));
    }
    return Sub(base, Tail(range, a));
  }

  // Φ(-a) - a φ(a) at -a, and 1 minus that at a.
  SILUET_INLINE V Derivative(auto range, V x) const {
    const V a = AtMost(range, Abs(x), kNormalEnd<T>);
    const auto e = Exp2<Extreme::kTiny>(range, a, Rate(a));
    const V ratio = Div(Splat<V>(1), NormalDivisor(range, a));
    const V factor = NegMulAdd(a, Splat<V>(1 / kSqrtTwoPi.hi), ratio);
    const V tail = e.excess.Restore(e.Times(factor));
    return IfThenElse(Lt(x, Splat<V>(0)), tail, Sub(Splat<V>(1), tail));
  }

 private:
  // a Φ(-a). At full length there is no room for a table's error.
  template <class Range>
  SILUET_INLINE V Tail(Range range, V a) const {
    constexpr int kBits = Range::kRough ? kLookupBits<V> : 0;
    const auto e = Exp2<Extreme::kTiny, V, kBits>(range, a, Rate(a));
    return e.excess.Restore(Div(e.Times(a), NormalDivisor(range, a)));
  }

  // e^(-a²/2) = 2^(a · Rate(a))
  SILUET_INLINE Pair<V> Rate(V a) const { return Product(SplatPair<V>(rate_), a); }

  Pair<T> rate_ = Narrow<T>(kLog2E * Precise{-0.5});
};

// x σ(z), with z = c x (x² + offset). In the tail z is large, and needs double length.
template <class V>
class GeluTanh {
  using T = Lane<V>;

 public:
  // Where z · log₂ e comes to kOrdinaryExponent.
  SILUET_INLINE T Reach() const { return sizeof(T) == sizeof(float) ? 7.4 : 16.4; }

  SILUET_INLINE V Value(auto range, V x) const {
    const V factor = AtLeast(range, x, kLowest);
    return TimesLogistic(factor, Decay(range, AtMost(range, factor, Reach())));
  }

  SILUET_INLINE V Derivative(auto range, V x) const {
    const V finite = Confine(range, x, kLowest, Reach());
    const V slope = MulAdd(Mul(finite, finite), Splat<V>(3 * kGeluTanhCubic.hi), Splat<V>(kLinear));
    return SelfGatedSlope(Splat<V>(1), Mul(finite, slope), Decay(range, finite));
  }

 private:
  static constexpr double kLinear = kGeluTanhCubic.hi * kGeluTanhOffset.hi;

  // Below this, value and derivative vanish.
  static constexpr T kLowest = sizeof(T) == sizeof(float) ? -11 : -22;

  // The offset's high part ends above the last place of x² + offset, so their difference is exact.
  static constexpr double kCoarseOffset = [] {
    constexpr double kShift = 1024.0 * (1ULL << (kMantissaBits<double> - kMantissaBits<T>));
    return (kGeluTanhOffset.hi + kShift / 2) - kShift / 2;
  }();

  // e^-z
  template <class Range>
  SILUET_INLINE auto Decay(Range range, V x) const {
    if constexpr (Range::kRough) {
      constexpr double kLinearRate = -kLinear * kLog2E.hi;
      const V rate = MulAdd(Mul(x, x), Splat<V>(rate_.hi), Splat<V>(kLinearRate));
      return Exp2<Extreme::kHuge>(range, x, Pair<V>{rate});
    }
    constexpr double kFineOffset = (kGeluTanhOffset.hi - kCoarseOffset) + kGeluTanhOffset.lo;
    const V offset = Splat<V>(kCoarseOffset);
    const V hi = MulAdd(x, x, offset);
    const V lo = Add(FusedMulAdd(x, x, Sub(offset, hi)), Splat<V>(kFineOffset));
    return Exp2<Extreme::kHuge>(range, x, Product(SplatPair<V>(rate_), Pair<V>{hi, lo}));
  }

  Pair<T> rate_ = Narrow<T>(-kGeluTanhCubic * kLog2E);
};

template <class V>
struct GeluSigmoid : Swish<V> {
  GeluSigmoid() : Swish<V>(kGeluSigmoidBeta) {}
};

}  // namespace siluet::SILUET_TARGET
