// GELU, exact and fast, and its two common approximations, each held to its own definition.

namespace siluet::SILUET_TARGET {

// With a = |x|: x Φ(x) = max(x, 0) - a Φ(-a), which cancels on neither side.
// Worst: the value 3.89 ULP at -8.62562847, the derivative 4.07 at -12.8633966.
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
      return IfThenElse(Le(a, Splat<V>(kTailEnd)), near, LessTail(range, base, a));
    }
    return LessTail(range, base, a);
  }

  // Φ(-a) - a φ(a) at -a, and 1 minus that at a.
  SILUET_INLINE V Derivative(auto range, V x) const {
    const V a = AtMost(range, Abs(x), kNormalEnd<T>);
    const auto e = Gaussian(range, a);
    const V ratio = TimesNormalRatio(range, Splat<V>(1), a);
    const V factor = NegMulAdd(a, Splat<V>(1 / kSqrtTwoPi.hi), ratio);
    const V tail = e.excess.Restore(e.Times(factor));
    return IfThenElse(Lt(x, Splat<V>(0)), tail, Sub(Splat<V>(1), tail));
  }

 private:
  // base - a Φ(-a). The scale is a power of two, so it may as well come last.
  template <class Range>
  static SILUET_INLINE V LessTail(Range range, V base, V a) {
    const auto e = Gaussian<true>(range, a);
    const V unscaled = TimesNormalRatio(range, e.Grown(a), a);
    if constexpr (Range::kGuarded) return Sub(base, e.excess.Restore(Mul(e.scale, unscaled)));
    return NegMulAdd(e.scale, unscaled, base);
  }
};

// Gelu's form, held to an absolute error alone. The tail's sixteenth root is a short polynomial, so
// there is no exponential and no division.
// Worst: the value 4.7e-7 at 4.17585278, the derivative 2.6e-6 at 0.11459288.
template <class V>
class GeluFast {
 public:
  SILUET_INLINE Lane<V> Reach() const { return kLargest<Lane<V>>; }

  SILUET_INLINE V Value(auto /*range*/, V x) const {
    const V a = WhereTailCounts(x, Abs(x));
    return NegMulAdd(a, SixteenthPower(Polynomial<kFastGelu>(a)), Max(Splat<V>(-0.0), x));
  }

  SILUET_INLINE V Derivative(auto /*range*/, V x) const {
    const V a = WhereTailCounts(x, Abs(x));
    const V line = WhereTailCounts(x, Sub(Splat<V>(kGeluLowest), a));
    const V tail = Mul(line, SixteenthPower(Polynomial<kFastGeluSlope>(a)));
    return IfThenElse(Lt(x, Splat<V>(0)), tail, Sub(Splat<V>(1), tail));
  }

 private:
  // Zero further out, which gives the limits exactly where a clamp would not.
  static SILUET_INLINE V WhereTailCounts(V x, V factor) {
    return IfThenElseZero(Lt(Abs(x), Splat<V>(kFastGeluEnd)), factor);
  }

  static SILUET_INLINE V SixteenthPower(V x) {
    const V square = Mul(x, x);
    const V fourth = Mul(square, square);
    const V eighth = Mul(fourth, fourth);
    return Mul(eighth, eighth);
  }
};

// x σ(z), with z = 2 √(2/π) (x + 0.044715 x³). In the tail z is large, and needs double length.
// Worst: the value 3.59 ULP at -3.19600987, the derivative 7.48 at -4.96732903.
template <class V>
class GeluTanh {
  using T = Lane<V>;

 public:
  // Where z · log₂ e comes to kOrdinaryExponent.
  SILUET_INLINE T Reach() const { return sizeof(T) == sizeof(float) ? 7.4 : 16.4; }

  SILUET_INLINE V Value(auto range, V x) const {
    const V factor = AtLeast(range, x, kLowest);
    return TimesLogistic(factor, ExpOfMinusZ(range, AtMost(range, factor, Reach())));
  }

  SILUET_INLINE V Derivative(auto range, V x) const {
    const V finite = Confine(range, x, kLowest, Reach());
    const V slope = MulAdd(Mul(finite, finite), Splat<V>(-3 * kGeluTanhCubic.hi * kLn2.hi),
                           Splat<V>(-kGeluTanhLinear.hi * kLn2.hi));
    return SelfGatedSlope(Splat<V>(1), Mul(finite, slope), ExpOfMinusZ(range, finite));
  }

 private:
  // Below this, value and derivative vanish.
  static constexpr T kLowest = sizeof(T) == sizeof(float) ? -11 : -22;

  // x² and its factor are cut so short that the rate's high part is exact. The low part then has
  // what was cut from both, and is long enough to need no more parts.
  static constexpr int kSquareBits = sizeof(T) == sizeof(float) ? 5 : 20;
  static constexpr int kFactorBits = sizeof(T) == sizeof(float) ? 15 : 26;

  // e^-z = 2^(x · rate), with rate = kGeluTanhCubic x² + kGeluTanhLinear.
  template <class Range>
  static SILUET_INLINE auto ExpOfMinusZ(Range range, V x) {
    if constexpr (Range::kRough) {
      const V rate = MulAdd(Mul(x, x), Splat<V>(kGeluTanhCubic.hi), Splat<V>(kGeluTanhLinear.hi));
      return Exp2ToDivideBy(range, x, Pair<V>{rate}, rate);
    } else {
      constexpr Pair<T> kCubic = SplitAt<T>(kGeluTanhCubic, kFactorBits);
      constexpr Pair<T> kConstant = SplitAt<T>(kGeluTanhLinear, kSquareBits + kFactorBits);
      const V rounder = Splat<V>(kRounder<T, kSquareBits>);
      const V square = Sub(MulAdd(x, x, rounder), rounder);
      const V hi = MulAdd(square, Splat<V>(kCubic.hi), Splat<V>(kConstant.hi));
      const V lo = MulAdd(FusedMulSub(x, x, square), Splat<V>(kGeluTanhCubic.hi),
                          MulAdd(square, Splat<V>(kCubic.lo), Splat<V>(kConstant.lo)));
      // A fraction holds a little past its interval, so it can do with k from the high part.
      return Exp2ToDivideBy(range, x, Pair<V>{hi, lo}, kPrefersFractions<V> ? hi : Add(hi, lo));
    }
  }
};

// Worst: the value 3.17 ULP at -16.7386475, the derivative 7.11 at -9.78974533.
template <class V>
struct GeluSigmoid : Swish<V> {
  GeluSigmoid() : Swish<V>(kGeluSigmoidBeta) {}
};

}  // namespace siluet::SILUET_TARGET
