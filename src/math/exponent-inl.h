// Range reduction: an exponential becomes a power of two, which the bits can take as it is, times
// the exponential of a small remainder.

namespace siluet::SILUET_TARGET {

// 2^(j / 2^kBits), with j taken off the bits in advance: Scale adds it along with the exponent.
template <class T, int kBits>
inline constexpr auto kScaleTable = [] {
  using Bits = std::conditional_t<sizeof(T) == sizeof(uint32_t), uint32_t, uint64_t>;
  auto table = kExp2Table<T, kBits>;
  for (Bits j = 0; j < table.size(); ++j) {
    table[j] = std::bit_cast<T>(std::bit_cast<Bits>(table[j]) - (j << (kMantissaBits<T> - kBits)));
  }
  return table;
}();

// The multiple k of 2^-kBits that is nearest to x · rate.
template <class V, int kBits = 0>
class Exponent {
  using T = Lane<V>;

 public:
  SILUET_INLINE Exponent(V x, V rate) : rounded_(MulAdd(x, rate, Splat<V>(kShift))) {}

  SILUET_INLINE V k() const { return Sub(rounded_, Splat<V>(kShift)); }

  // x · rate - k. The product is never rounded first, so a large exponent costs no accuracy.
  template <class Range>
  SILUET_INLINE V Remainder(Range /*range*/, V x, Pair<V> rate) const {
    const V r = FusedMulSub(x, rate.hi, k());
    return Range::kRough ? r : MulAdd(x, rate.lo, r);
  }

  // 2^k, less the excess.
  SILUET_INLINE V Scale(const auto& excess) const {
    if constexpr (kBits == 0) {
      return Times(Splat<V>(1), excess);
    } else if constexpr (kScalesQuickly) {
      return Times(Lookup<0>(kExp2Table<T, kBits>, rounded_), excess);
    } else {
      return excess.RemoveFrom(AddBits(Lookup<0>(kScaleTable<T, kBits>, rounded_), Bits()));
    }
  }

  // factor · 2^⌊k⌋, less the excess. Both the factor and the result must be normal.
  SILUET_INLINE V Times(V factor, const auto& excess) const {
    if constexpr (kScalesQuickly) {
      return MulByFloorPow2(factor, excess.RemoveFromExponent(k()));
    } else {
      return excess.RemoveFrom(AddBits(SubBits(factor, Splat<V>(1)), Bits()));
    }
  }

 private:
  // With the exponent's bias in it, one shift of the sum's bits gives a whole power of two.
  static constexpr T kShift = kRounder<T, kBits> + (kBits == 0 ? kExponentBias<T> : 0);

  SILUET_INLINE V Bits() const { return ShiftBitsLeft<kMantissaBits<T> - kBits>(rounded_); }

  V rounded_;
};

// e^(x / kDivisor) = 2^k e^(r / kDivisor). For a divisor that is a power of two, r takes one
// operation fewer than a remainder in base 2, if the formula has room for a shortened ln 2.
template <class V, class Range, Extreme kExtreme, int kDivisor = 1, bool kMayShorten = true>
struct NaturalReduction {
  using T = Lane<V>;

  SILUET_INLINE explicit NaturalReduction(V x, V rate = Splat<V>(kLog2E.hi / kDivisor))
      : exponent(x, rate), excess(exponent.k()), r(Remainder(x)) {}

  Exponent<V> exponent;
  Excess<V, Range, kExtreme> excess;
  V r;

 private:
  SILUET_INLINE V Remainder(V x) const {
    const V k = exponent.k();
    if constexpr (kMayShorten && kHasFma && sizeof(T) == sizeof(float)) {
      // The nearest float to ln 2 is unusually near: kOrdinaryExponent times its error is under
      // 2^-23. So its low part counts only where there is an excess.
      constexpr Pair<T> kStep = Narrow<T>(kLn2);
      const V coarse = NegMulAdd(k, Splat<V>(kDivisor * kStep.hi), x);
      if constexpr (Range::kGuarded) {
        return NegMulAdd(IfThenElseZero(excess.Any(), k), Splat<V>(kDivisor * kStep.lo), coarse);
      }
      return coarse;
    } else {
      // Cody and Waite's method: the high part is so short that its product with k is exact.
      constexpr Pair<T> kStep = SplitAt<T>(kLn2, kMantissaBits<T> - 10);
      return NegMulAdd(k, Splat<V>(kDivisor * kStep.lo),
                       NegMulAdd(k, Splat<V>(kDivisor * kStep.hi), x));
    }
  }
};

}  // namespace siluet::SILUET_TARGET
