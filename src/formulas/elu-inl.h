// The exponential linear units.

namespace siluet::SILUET_TARGET {

// λx or x for x > 0, else saturation · (e^x - 1).
template <class V, bool kScaled>
class ExponentialLinear {
  using T = Lane<V>;

 public:
  explicit ExponentialLinear(double saturation) : saturation_(static_cast<T>(saturation)) {}

  SILUET_INLINE T Reach() const { return exp_.reach; }

  SILUET_INLINE V Value(auto range, V x) const {
    const V finite = Confine(range, x, -Reach(), Reach());
    return IfThenElse(Gt(x, Splat<V>(0)), kScaled ? Mul(x, Splat<V>(slope_)) : x,
                      Expm1(range, finite, Splat<V>(saturation_)));
  }

  SILUET_INLINE V Derivative(auto range, V x) const {
    const auto e = exp_(range, x);
    const V negative_side = e.excess.Restore(e.Times(Splat<V>(saturation_)));
    return IfThenElse(Gt(x, Splat<V>(0)), Splat<V>(slope_), negative_side);
  }

 private:
  Exponential<V, Extreme::kTiny> exp_{{1}};
  T slope_ = kScaled ? static_cast<T>(kSeluScale.hi) : 1;
  T saturation_;
};

template <class V>
struct Elu : ExponentialLinear<V, false> {
  explicit Elu(double alpha) : ExponentialLinear<V, false>(alpha) {}
};

template <class V>
struct Selu : ExponentialLinear<V, true> {
  Selu() : ExponentialLinear<V, true>(kSeluSaturation.hi) {}
};

}  // namespace siluet::SILUET_TARGET
