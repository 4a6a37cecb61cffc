// The self-gated activations x / g(x), where g falls from e^-z to 1: SiLU, Swish and Mish.

namespace siluet::SILUET_TARGET {

// (x / g)' = (g + w e) / g², where g = offset + e and x g' = -w e.
template <class V>
SILUET_INLINE V SelfGatedSlope(V offset, V w, const auto& e) {
  const V top = e.Top();
  const V g = Add(top, e.TimesBottom(offset));
  return e.excess.Restore(Div(e.TimesBottom(MulAdd(w, top, g)), Mul(g, g)));
}

// Worst: the value 3.36 ULP at -1.87257922, the derivative 6.38 at -16.6628094.
template <class V>
class Silu {
 public:
  SILUET_INLINE Lane<V> Reach() const { return decay_.reach; }

  SILUET_INLINE V Value(auto range, V x) const {
    return TimesLogistic(AtLeast(range, x, decay_.lowest), decay_.ToDivideBy(range, x));
  }
  SILUET_INLINE V Derivative(auto range, V x) const {
    return SelfGatedSlope(Splat<V>(1), decay_.Confined(range, x), decay_.ToDivideBy(range, x));
  }

 private:
  Decay<V> decay_;
};

// Worst at β = 0.7: the value 3.18 ULP at -16.9343224, the derivative 6.93 at -23.8182468.
template <class V>
class Swish {
  using T = Lane<V>;

 public:
  explicit Swish(double beta) : Swish(Precise{beta}) {}
  explicit Swish(Precise beta) : decay_(-beta), beta_(Narrow<T>(beta)) {}

  SILUET_INLINE Lane<V> Reach() const { return decay_.reach; }

  SILUET_INLINE V Value(auto range, V x) const {
    const T lowest = beta_.hi > 0 ? decay_.lowest : -kInfinity<T>;
    const T highest = beta_.hi < 0 ? decay_.highest : kInfinity<T>;
    return TimesLogistic(Confine(range, x, lowest, highest), Exp(range, x));
  }
  SILUET_INLINE V Derivative(auto range, V x) const {
    const V finite = decay_.Confined(range, x);
    const V z = MulAdd(finite, Splat<V>(beta_.hi), Mul(finite, Splat<V>(beta_.lo)));
    return SelfGatedSlope(Splat<V>(1), z, Exp(range, x));
  }

 private:
  // e^-βx. No sweep can try every β, and at worst a fraction's roundings add up to 4.3 ULP.
  template <class Range>
  SILUET_INLINE auto Exp(Range range, V x) const {
    if constexpr (Range::kRough) {
      return decay_.ToDivideBy(range, x);
    } else {
      return decay_(range, x);
    }
  }

  Exponential<V, Extreme::kHuge> decay_;
  Pair<T> beta_;
};

// With e = e^-x and h = 1 / (2 + 4e), x tanh(softplus x) = x / (e + ½ + h). In this form the
// error of e enters once; as a ratio of quadratics in e^x, Mish would round too often.
// Worst: the value 3.19 ULP at -68.6926956, the derivative 6.29 at -4.89239311.
template <class V>
class Mish {
 public:
  SILUET_INLINE Lane<V> Reach() const { return decay_.reach; }

  SILUET_INLINE V Value(auto range, V x) const {
    // Too small to change e, but it keeps a subnormal x from slowing each step to it.
    const auto e = decay_(range, kCoarse<V> ? x : Add(x, Splat<V>(0x1p-80)));
    const V g = e.Plus(Add(H(e), Splat<V>(0.5)));
    return e.excess.Restore(Div(AtLeast(range, x, decay_.lowest), g));
  }
  SILUET_INLINE V Derivative(auto range, V x) const {
    const auto e = decay_(range, x);
    const V h = H(e);
    const V two_h = Add(h, h);
    const V finite = decay_.Confined(range, x);
    const V w = NegMulAdd(Mul(two_h, two_h), finite, finite);
    return SelfGatedSlope(Add(h, Splat<V>(0.5)), w, e);
  }

 private:
  static SILUET_INLINE V H(const auto& e) {
    return Div(Splat<V>(0.25), Add(e.Value(), Splat<V>(0.5)));
  }

  Decay<V> decay_;
};

}  // namespace siluet::SILUET_TARGET
