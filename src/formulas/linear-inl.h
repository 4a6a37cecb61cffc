// The activations that need no exponential. Slopes at the kinks are PyTorch's.

namespace siluet::SILUET_TARGET {

template <class V>
struct ExponentFree {
  SILUET_INLINE Lane<V> Reach() const { return kLargest<Lane<V>>; }
};

// The value is x or a small whole number, and the slope 0 or 1: no type has to round them.
template <class V>
struct Selecting : ExponentFree<V> {};

// `slope` for low < x < high, else 0.
template <class V>
SILUET_INLINE V SlopeBetween(V x, double low, double high, double slope) {
  return IfThenElseZero(And(Gt(x, Splat<V>(low)), Lt(x, Splat<V>(high))), Splat<V>(slope));
}

// For a fused block that has no activation.
template <class V>
struct Identity : Selecting<V> {
  SILUET_INLINE V Value(auto /*range*/, V x) const { return x; }
  SILUET_INLINE V Derivative(auto /*range*/, V /*x*/) const { return Splat<V>(1); }
};

// Exact.
template <class V>
struct Relu : Selecting<V>, PartlyFlat {
  SILUET_INLINE V Value(auto /*range*/, V x) const { return Max(x, Splat<V>(0)); }
  SILUET_INLINE V Derivative(auto /*range*/, V x) const {
    return IfThenElseZero(Gt(x, Splat<V>(0)), Splat<V>(1));
  }
};

// Worst at a slope of 0.01: the value 0.84 ULP at -2.55221734e+38, the derivative 0.24 at -inf.
template <class V>
class LeakyRelu : public ExponentFree<V> {
  using T = Lane<V>;

 public:
  explicit LeakyRelu(double slope)
      : slope_(static_cast<T>(slope)), lowest_(slope == 0 ? -kLargest<T> : -kInfinity<T>) {}

  SILUET_INLINE V Value(auto range, V x) const {
    return IfNegativeThenElse(x, Mul(AtLeast(range, x, lowest_), Splat<V>(slope_)), x);
  }
  SILUET_INLINE V Derivative(auto /*range*/, V x) const {
    return IfThenElse(Gt(x, Splat<V>(0)), Splat<V>(1), Splat<V>(slope_));
  }

 private:
  T slope_;
  T lowest_;  // keeps a zero slope from meeting -∞
};

// Exact.
template <class V>
struct Relu6 : Selecting<V>, PartlyFlat {
  SILUET_INLINE V Value(auto /*range*/, V x) const { return Min(Max(x, Splat<V>(0)), Splat<V>(6)); }
  SILUET_INLINE V Derivative(auto /*range*/, V x) const { return SlopeBetween(x, 0, 6, 1); }
};

// Worst: the value 1.33 ULP at -5.96046448e-07, the derivative 0.33 at -2.00012183.
template <class V>
struct HardSigmoid : ExponentFree<V>, PartlyFlat {
  // Adding before scaling keeps the digits near -3.
  SILUET_INLINE V Value(auto range, V x) const {
    return Mul(Relu6<V>().Value(range, Add(x, Splat<V>(3))), Splat<V>(1.0 / 6));
  }
  SILUET_INLINE V Derivative(auto /*range*/, V x) const { return SlopeBetween(x, -3, 3, 1.0 / 6); }
};

// Worst: the value 2.48 ULP at 0.00194513809, the derivative 1.33 at 2.50000072.
template <class V>
struct HardSwish : ExponentFree<V>, PartlyFlat {
  SILUET_INLINE V Value(auto range, V x) const {
    return Mul(Max(x, Splat<V>(-3)), HardSigmoid<V>().Value(range, x));
  }
  SILUET_INLINE V Derivative(auto /*range*/, V x) const {
    const V ramp = Mul(Add(x, Splat<V>(1.5)), Splat<V>(1.0 / 3));
    return IfThenElse(Lt(x, Splat<V>(3)), IfThenElseZero(Gt(x, Splat<V>(-3)), ramp), Splat<V>(1));
  }
};

}  // namespace siluet::SILUET_TARGET
