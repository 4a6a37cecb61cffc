// A gated unit, around its activation: f(Gate(gate)) · Up(up). Clamps let NaN through, and pass
// the gradient at the limit itself.

namespace siluet::SILUET_TARGET {

template <class V>
class Gating {
  using T = Lane<V>;

 public:
  // A limit of 0 is none.
  Gating(double limit, double up_offset)
      : plain_(limit == 0 && up_offset == 0),
        limit_(limit == 0 ? kInfinity<T> : static_cast<T>(limit)),
        up_offset_(static_cast<T>(up_offset)) {}

  SILUET_INLINE V Gate(V gate) const {
    return plain_ ? gate : IfThenElse(Beyond(gate), Splat<V>(limit_), gate);
  }

  // `value` and `slope` are the activation's, at Gate(gate).
  SILUET_INLINE V Output(V value, V up) const { return Mul(value, Up(up)); }

  SILUET_INLINE V GateGradient(V grad, V slope, V gate, V up) const {
    const V gradient = Mul(grad, Mul(slope, Up(up)));
    return plain_ ? gradient : IfThenZeroElse(Beyond(gate), gradient);
  }

  SILUET_INLINE V UpGradient(V grad, V value, V up) const {
    const V gradient = Mul(grad, value);
    return plain_ ? gradient : IfThenZeroElse(Beyond(Abs(up)), gradient);
  }

 private:
  SILUET_INLINE auto Beyond(V x) const { return Gt(x, Splat<V>(limit_)); }

  SILUET_INLINE V Up(V up) const {
    if (plain_) return up;
    const V clipped = IfThenElse(Beyond(Abs(up)), CopySignToAbs(Splat<V>(limit_), up), up);
    return Add(clipped, Splat<V>(up_offset_));
  }

  bool plain_;
  T limit_;
  T up_offset_;
};

}  // namespace siluet::SILUET_TARGET
