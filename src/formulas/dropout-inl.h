namespace siluet::SILUET_TARGET {

// A kept y becomes scale · y + shift, and a dropped one a constant. NaN stays NaN.
template <class V>
class Dropping {
  using T = Lane<V>;

 public:
  explicit Dropping(const siluet_dropout& dropout)
      : threshold_(static_cast<uint32_t>(std::fmin(std::ceil(dropout.p * 0x1p32), 0x1p32 - 1))) {
    const double keep = 1 - dropout.p;
    if (keep == 0) return;
    const double dropped = dropout.alpha ? -kSeluSaturation.hi : 0;
    const double scale =
        dropout.alpha ? 1 / std::sqrt(keep + dropped * dropped * keep * dropout.p) : 1 / keep;
    scale_ = static_cast<T>(scale);
    shift_ = static_cast<T>(-scale * dropout.p * dropped);
    dropped_ = static_cast<T>(scale * keep * dropped);
  }

  // An element is dropped if its random word is below this.
  SILUET_INLINE uint32_t Threshold() const { return threshold_; }

  SILUET_INLINE V Output(auto is_dropped, V y) const {
    const V kept = MulAdd(y, Splat<V>(scale_), Splat<V>(shift_));
    return KeepNaN(Whole{}, y, IfThenElse(is_dropped, Splat<V>(dropped_), kept));
  }

  // `grad` has already passed through the activation.
  SILUET_INLINE V Gradient(auto is_dropped, V grad) const {
    return KeepNaN(Whole{}, grad, IfThenZeroElse(is_dropped, Mul(grad, Splat<V>(scale_))));
  }

 private:
  uint32_t threshold_;
  T scale_ = 0;
  T shift_ = 0;
  T dropped_ = 0;
};

}  // namespace siluet::SILUET_TARGET
