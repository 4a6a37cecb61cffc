namespace siluet::SILUET_TARGET {

// With this many rounds, Philox's authors found that it passes the BigCrush tests.
inline constexpr int kDropoutRounds = 7;
inline constexpr size_t kElementsPerCounter = 8;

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

  // Whether each of a random word's two elements is dropped. Each is decided by its own half, and
  // borrows the other only to settle a tie, so the probability keeps all 32 bits.
  template <class U>
  SILUET_INLINE auto AreDropped(U word) const {
    const U threshold = SplatWord<U>(threshold_);
    return std::array{Lt(SwapHalves(word), threshold), Lt(word, threshold)};
  }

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
