// The exponential linear units.

namespace siluet::SILUET_TARGET {

// λx or x for x > 0, else saturation · (e^x - 1).
template <class V, bool kScaled>
class ExponentialLinear {
  using T = Lane<V>;

 public:
  // Zero has no exponent to add k to, so with that saturation k stays 0.
  explicit ExponentialLinear(double saturation)
      : saturation_(static_cast<T>(saturation)), rate_(saturation == 0 ? 0 : kLog2E.hi) {}

  SILUET_INLINE T Reach() const { return kOrdinaryExponent<T> * kLn2.hi; }

  // Past the reach e^x is negligible beside 1, so no guard but a clamp is needed.
  template <class Range>
  SILUET_INLINE V Value(Range range, V x) const {
    const auto e =
        SaturationTimesExp(typename Range::Unguarded{}, Confine(range, x, -Reach(), Reach()));
    const V negative_side = MulAdd(e.scale, e.rest, Sub(e.scale, Splat<V>(saturation_)));
    return IfNegativeThenElse(x, negative_side, kScaled ? Mul(x, Splat<V>(kSlope)) : x);
  }

  SILUET_INLINE V Derivative(auto range, V x) const {
    auto e = SaturationTimesExp(range, Confine(range, x, kLowest, Reach()));
    const V negative_side = e.excess.Restore(MulAdd(e.scale, e.rest, e.scale));
    return IfThenElse(Gt(x, Splat<V>(0)), Splat<V>(kSlope), negative_side);
  }

 private:
  static constexpr double kSlope = kScaled ? kSeluScale.hi : 1;
  static constexpr T kLowest = -kVanishingExponent<T> * kLn2.hi;

  // scale · (1 + rest), where the rest keeps its digits near 0.
  template <class Range>
  struct Parts {
    V scale;
    V rest;
    Excess<V, Range, Extreme::kTiny> excess;
  };

  template <class Range>
  SILUET_INLINE Parts<Range> SaturationTimesExp(Range /*range*/, V x) const {
    NaturalReduction<V, Range, Extreme::kTiny> reduced(x, Splat<V>(rate_));
    const V r = reduced.r;
    return {reduced.exponent.Times(Splat<V>(saturation_), reduced.excess),
            MulAdd(Mul(r, r), Polynomial<kExpm1<Aim<Range, V>>>(r), r), reduced.excess};
  }

  T saturation_;
  T rate_;
};

// Worst at α = 1: the value 1.00 ULP at -0.286867708, the derivative 2.41 at -41.5919876.
template <class V>
struct Elu : ExponentialLinear<V, false> {
  explicit Elu(double alpha) : ExponentialLinear<V, false>(alpha) {}
};

// Worst: the value 1.92 ULP at -0.152589262, the derivative 2.27 at -41.4659882.
template <class V>
struct Selu : ExponentialLinear<V, true> {
  Selu() : ExponentialLinear<V, true>(kSeluSaturation.hi) {}
};

}  // namespace siluet::SILUET_TARGET
