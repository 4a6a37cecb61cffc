// The exponential linear units.

namespace siluet::SILUET_TARGET {

// slope · x for x > 0, else saturation · (e^x - 1).
template <class V>
class ExponentialLinear {
  using T = Lane<V>;

 public:
  ExponentialLinear(double slope, double saturation)
      : slope_(static_cast<T>(slope)), saturation_(static_cast<T>(saturation)) {}

  SILUET_INLINE T Reach() const { return exp_.reach; }

  SILUET_INLINE V Value(auto range, V x) const {
    const auto positive = Gt(x, Splat<V>(0));
    const V unscaled = IfThenElse(positive, x, Expm1(Confine(range, x, -Reach(), Reach())));
    return Mul(unscaled, IfThenElse(positive, Splat<V>(slope_), Splat<V>(saturation_)));
  }

  SILUET_INLINE V Derivative(auto range, V x) const {
    const auto e = exp_(range, x);
    const V negative_side = e.excess.Restore(e.Times(Splat<V>(saturation_)));
    return IfThenElse(Gt(x, Splat<V>(0)), Splat<V>(slope_), negative_side);
  }

 private:
  Exponential<V, Extreme::kTiny> exp_{{1}};
  T slope_;
  T saturation_;
};

template <class V>
struct Elu : ExponentialLinear<V> {
  explicit Elu(double alpha) : ExponentialLinear<V>(1, alpha) {}
};

template <class V>
struct Selu : ExponentialLinear<V> {
  Selu() : ExponentialLinear<V>(kSeluScale.hi, kSeluSaturation.hi) {}
};

}  // namespace siluet::SILUET_TARGET
