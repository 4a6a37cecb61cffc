// A gated unit, around its activation: f(gate) · up, or with clamps, f(Gate(gate)) · Up(up).

namespace siluet::SILUET_TARGET {

template <class V>
struct GatedGradients {
  V gate;
  V up;
};

// `value` and `slope` are the activation's.
template <class V>
SILUET_INLINE GatedGradients<V> DifferentiateGated(V grad, V value, V slope, V up) {
  return {Mul(grad, Mul(slope, up)), Mul(grad, value)};
}

// The clamps let NaN through, and pass the gradient at the limit itself.
template <class V>
class Clamps {
  using T = Lane<V>;

 public:
  // A limit of 0 is none.
  Clamps(double limit, double up_offset)
      : any_(limit != 0 || up_offset != 0),
        limit_(limit == 0 ? kInfinity<T> : static_cast<T>(limit)),
        up_offset_(static_cast<T>(up_offset)) {}

  SILUET_INLINE bool Any() const { return any_; }

  SILUET_INLINE V Gate(V gate) const { return IfThenElse(Beyond(gate), Splat<V>(limit_), gate); }

  SILUET_INLINE V Up(V up) const {
    const V clipped = IfThenElse(Beyond(Abs(up)), CopySignToAbs(Splat<V>(limit_), up), up);
    return Add(clipped, Splat<V>(up_offset_));
  }

  // Takes gate and up as they were before the clamps.
  SILUET_INLINE GatedGradients<V> Pass(GatedGradients<V> gradients, V gate, V up) const {
    return {IfThenZeroElse(Beyond(gate), gradients.gate),
            IfThenZeroElse(Beyond(Abs(up)), gradients.up)};
  }

 private:
  SILUET_INLINE auto Beyond(V x) const { return Gt(x, Splat<V>(limit_)); }

  bool any_;
  T limit_;
  T up_offset_;
};

}  // namespace siluet::SILUET_TARGET
