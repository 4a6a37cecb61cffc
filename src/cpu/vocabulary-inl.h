// The words that formulas are written in: Highway's own, and the few below. Included once for each
// target, between HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE.

#define SILUET_TARGET HWY_NAMESPACE
#if HWY_IS_ASAN || HWY_IS_TSAN  // forced inlining would make such a build ten times as slow
#define SILUET_INLINE inline
#else
#define SILUET_INLINE HWY_INLINE
#endif
#define SILUET_UNROLL HWY_UNROLL(16)
#define SILUET_LAMBDA HWY_ATTR __attribute__((always_inline))

namespace siluet::SILUET_TARGET {

namespace hn = hwy::HWY_NAMESPACE;

template <class V>
using Lane = hn::TFromV<V>;

// Lanes of float16 that are not converted. Beside a constant that is not negative, they compare as
// these integers do, and so they serve for Min and Max.
using Float16Bits = int16_t;

template <class V>
SILUET_INLINE V Splat(double value) {
  if constexpr (std::is_same_v<Lane<V>, Float16Bits>) {
    return hn::Set(hn::DFromV<V>(), hwy::BitCastScalar<Float16Bits>(hwy::F16FromF64(value)));
  } else {
    return hn::Set(hn::DFromV<V>(), static_cast<Lane<V>>(value));
  }
}

SILUET_INLINE auto IsNaN(hn::Vec<hn::ScalableTag<Float16Bits>> bits) {
  const hn::ScalableTag<Float16Bits> d;
  return Gt(And(bits, hn::Set(d, 0x7FFF)), hn::Set(d, 0x7C00));
}

template <class V>
SILUET_INLINE auto BitsOf(V v) {
  return hn::BitCast(hn::RebindToUnsigned<hn::DFromV<V>>(), v);
}

// Integer arithmetic on the bits of floating-point lanes.
template <class V>
SILUET_INLINE V AddBits(V a, V b) {
  return hn::BitCast(hn::DFromV<V>(), Add(BitsOf(a), BitsOf(b)));
}

template <class V>
SILUET_INLINE V SubBits(V a, V b) {
  return hn::BitCast(hn::DFromV<V>(), Sub(BitsOf(a), BitsOf(b)));
}

template <int kShift, class V>
SILUET_INLINE V ShiftBitsLeft(V v) {
  return hn::BitCast(hn::DFromV<V>(), hn::ShiftLeft<kShift>(BitsOf(v)));
}

// With SILUET_MIMIC_AVX512, the AVX2 target slowly computes AVX-512's bits, so that a CPU without
// those instructions can check them.
#ifdef SILUET_MIMIC_AVX512
inline constexpr bool kLikeAvx512 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
#else
inline constexpr bool kLikeAvx512 = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
#endif

// log₂ of the largest table that one instruction can index; 0 where a longer polynomial is quicker.
template <class V>
inline constexpr int kLookupBits = kLikeAvx512              ? (sizeof(Lane<V>) == 4 ? 5 : 4)
                                   : HWY_TARGET == HWY_AVX2 ? (sizeof(Lane<V>) == 4 ? 3 : 0)
                                                            : 0;

// table[(the bits of `key` >> kShift) mod size], for a table of 2^kLookupBits entries.
template <int kShift, class V, size_t kSize>
SILUET_INLINE V Lookup(const std::array<Lane<V>, kSize>& table, V key) {
  const hn::DFromV<V> d;
  auto index = BitsOf(key);
  if constexpr (kShift > 0) index = hn::ShiftRight<kShift>(index);
  // x86's permutations ignore the high bits, but gathers and Highway's assertions do not.
  constexpr bool kGathers = kSize > 2 * hn::MaxLanes(d);
  if constexpr (HWY_IS_DEBUG_BUILD || kGathers)
    index = And(index, Set(hn::DFromV<decltype(index)>(), kSize - 1));
  if constexpr (kGathers) {
    return hn::GatherIndex(d, table.data(), hn::BitCast(hn::RebindToSigned<decltype(d)>(), index));
  } else if constexpr (kSize == hn::MaxLanes(d)) {
    return hn::TableLookupLanes(hn::LoadU(d, table.data()), hn::IndicesFromVec(d, index));
  } else {
    return hn::TwoTablesLookupLanes(d, hn::LoadU(d, table.data()),
                                    hn::LoadU(d, table.data() + kSize / 2),
                                    hn::IndicesFromVec(d, index));
  }
}

// Whether MulAdd rounds only once.
inline constexpr bool kHasFma = HWY_NATIVE_FMA;

// Whether Div is always correctly rounded.
inline constexpr bool kDividesExactly = true;

// Whether MulByFloorPow2 is one instruction.
inline constexpr bool kScalesQuickly = kLikeAvx512;

// Whether an exponential is taken as a fraction, which is quicker than any but AVX-512's table. It
// rounds so often that only trying every input shows the bound to hold, so doubles do without it.
template <class V>
inline constexpr bool kPrefersFractions = !kLikeAvx512 && sizeof(Lane<V>) == sizeof(float);

// Whether the lanes use a GPU's approximations.
template <class V>
inline constexpr bool kCoarse = false;

// For lanes of uint32_t.
template <class U>
SILUET_INLINE U SplatWord(uint32_t word) {
  return hn::Set(hn::DFromV<U>(), word);
}

template <class U>
SILUET_INLINE U SwapHalves(U word) {
  const hn::Repartition<uint16_t, hn::DFromV<U>> d;
  return hn::BitCast(hn::DFromV<U>(), hn::Reverse2(d, hn::BitCast(d, word)));
}

template <class U>
SILUET_INLINE Pair<U> WideProduct(U a, U b) {
  const hn::DFromV<U> d;
  const U even = hn::BitCast(d, MulEven(a, b));
  const U odd = hn::BitCast(d, MulOdd(a, b));
  return {OddEven(odd, DupOdd(even)), OddEven(DupEven(odd), even)};
}

// a · b - product, where product is a · b rounded.
template <class V>
SILUET_INLINE V ProductError(V a, V b, V product) {
  if constexpr (HWY_NATIVE_FMA) {
    return MulSub(a, b, product);
  } else {
    // Dekker's method: products of half-length parts are exact.
    constexpr int kLowBits = (std::numeric_limits<Lane<V>>::digits + 1) / 2;
    const hn::DFromV<V> d;
    const hn::RebindToSigned<decltype(d)> di;
    const V high_bits = hn::BitCast(d, hn::Set(di, -(1 << kLowBits)));
    const V a_hi = And(a, high_bits);
    const V b_hi = And(b, high_bits);
    const V a_lo = Sub(a, a_hi);
    const V b_lo = Sub(b, b_hi);
    return MulAdd(a_lo, b_lo, MulAdd(a_lo, b_hi, MulAdd(a_hi, b_lo, MulSub(a_hi, b_hi, product))));
  }
}

// MulAdd without a rounding of the product, even on targets whose MulAdd has one.
template <class V>
SILUET_INLINE V FusedMulAdd(V a, V b, V c) {
  if constexpr (HWY_NATIVE_FMA) {
    return MulAdd(a, b, c);
  } else {
    const V product = Mul(a, b);
    const V sum = Add(product, c);
    const V c_part = Sub(sum, product);  // Knuth's two-sum
    const V sum_error = Add(Sub(product, Sub(sum, c_part)), Sub(c, c_part));
    return Add(sum, Add(sum_error, ProductError(a, b, product)));
  }
}

// The same for MulSub, where c is 0 or within a factor of two of the product.
template <class V>
SILUET_INLINE V FusedMulSub(V a, V b, V c) {
  if constexpr (HWY_NATIVE_FMA) return MulSub(a, b, c);
  const V product = Mul(a, b);
  return Add(Sub(product, c), ProductError(a, b, product));
}

}  // namespace siluet::SILUET_TARGET
