// Every formula compiles twice. For the Whole range it guards against overflow and underflow; for
// the Ordinary range, |x| ≤ its Reach(), the guards would change nothing and are left out. Both
// give the same bits there, so a kernel may choose for many elements at once.

namespace siluet::SILUET_TARGET {

// A range also says how exact results must be. A rough one aims at ForFloat16 or ForBfloat16, which
// have digits to spare; its formulas keep within a hundredth of that type's last place.
template <bool kIsGuarded, class Aim>
struct Domain {
  using Unguarded = Domain<false, Aim>;
  static constexpr bool kGuarded = kIsGuarded;
  static constexpr bool kRough = !std::is_void_v<Aim>;
  template <class V>
  using AimOf = std::conditional_t<kRough, Aim, Lane<V>>;
};

template <class Aim = void>
struct Ordinary : Domain<false, Aim> {};

template <class Aim = void>
struct Whole : Domain<true, Aim> {};

template <class Range, class V>
using Aim = typename Range::template AimOf<V>;

// Powers of two up to this can be squared, or multiplied by any parameter, and stay normal; and
// beside them 1 is negligible.
template <class T>
inline constexpr T kOrdinaryExponent = sizeof(T) == sizeof(float) ? 60 : 500;

// Divided by 2 to this power, every factor that a formula has becomes zero.
template <class T>
inline constexpr T kVanishingExponent = sizeof(T) == sizeof(float) ? 240 : 1200;

// Guards on the input. Their limits must lie outside the formula's reach.
template <class Range, class V>
SILUET_INLINE V AtLeast(Range /*range*/, V x, Lane<V> lowest) {
  return Range::kGuarded ? Max(x, Splat<V>(lowest)) : x;
}

template <class Range, class V>
SILUET_INLINE V AtMost(Range /*range*/, V x, Lane<V> highest) {
  return Range::kGuarded ? Min(x, Splat<V>(highest)) : x;
}

template <class Range, class V>
SILUET_INLINE V Confine(Range range, V x, Lane<V> lowest, Lane<V> highest) {
  return AtMost(range, AtLeast(range, x, lowest), highest);
}

// A result vanishes either by a kHuge divisor or by a kTiny factor.
enum class Extreme : uint8_t { kHuge, kTiny };

// The whole part of an exponent beyond kOrdinaryExponent. It is taken out of a power of two before
// the arithmetic, and the result is divided by it afterwards. A local that holds one should not be
// const, or GCC copies it through memory and the Whole range takes twice as long.
template <class V, class Range, Extreme kExtreme>
struct Excess {
  SILUET_INLINE explicit Excess(V /*exponent*/) {}
  SILUET_INLINE V RemoveFrom(V power) const { return power; }
  SILUET_INLINE V RemoveFromExponent(V exponent) const { return exponent; }
  SILUET_INLINE V Restore(V result) const { return result; }
};

template <class V, class Aim, Extreme kExtreme>
class Excess<V, Whole<Aim>, kExtreme> {
  using T = Lane<V>;
  static constexpr bool kHuge = kExtreme == Extreme::kHuge;

 public:
  SILUET_INLINE explicit Excess(V exponent) {
    const V start = Splat<V>(kRounder<T> - kOrdinaryExponent<T>);
    const V rounded = kHuge ? Add(start, exponent) : Sub(start, exponent);
    rounded_ = Max(rounded, Splat<V>(kRounder<T>));
    exponent_bits_ = ShiftBitsLeft<kMantissaBits<T>>(rounded_);
  }

  SILUET_INLINE V RemoveFrom(V power) const {
    return kHuge ? SubBits(power, exponent_bits_) : AddBits(power, exponent_bits_);
  }

  SILUET_INLINE auto Any() const { return Gt(rounded_, Splat<V>(kRounder<T>)); }

  SILUET_INLINE V RemoveFromExponent(V exponent) const {
    const V amount = Sub(rounded_, Splat<V>(kRounder<T>));
    return kHuge ? Sub(exponent, amount) : Add(exponent, amount);
  }

  // Works on the bits, since a multiplication that underflows stalls many CPUs. Adding the edge of
  // the subnormal range rounds a result below it to the digits that it will keep.
  SILUET_INLINE V Restore(V result) const {
    const V magnitude = Abs(result);
    const V edge = AddBits(Splat<V>(kSmallestNormal<T>), exponent_bits_);
    const V subnormal = SubBits(Add(magnitude, edge), edge);
    const V normal = SubBits(magnitude, exponent_bits_);
    return CopySignToAbs(IfThenElse(Lt(magnitude, edge), subnormal, normal), result);
  }

 private:
  V rounded_;
  V exponent_bits_;
};

}  // namespace siluet::SILUET_TARGET
