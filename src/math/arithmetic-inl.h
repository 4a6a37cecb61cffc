// Polynomials, rounding and double-length products.

namespace siluet::SILUET_TARGET {

template <class T>
inline constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;

template <class T>
inline constexpr int kExponentBias = std::numeric_limits<T>::max_exponent - 1;

template <class T>
inline constexpr T kLargest = std::numeric_limits<T>::max();

template <class T>
inline constexpr T kSmallestNormal = std::numeric_limits<T>::min();

template <class T>
inline constexpr T kInfinity = std::numeric_limits<T>::infinity();

// Adding this rounds to a multiple of 2^-kBits, and leaves that multiple in the sum's low bits.
template <class T, int kBits = 0>
inline constexpr T kRounder = T{1.5} * static_cast<T>(1ULL << (kMantissaBits<T> - kBits));

template <const auto& kCoefficients, size_t kPower = 0, class V>
SILUET_INLINE V Polynomial(V x) {
  constexpr auto kCoefficient = kCoefficients[kPower];
  if constexpr (kPower + 1 == kCoefficients.size()) {
    return Splat<V>(kCoefficient);
  } else if constexpr (kPower + 2 == kCoefficients.size() && kCoefficients.back() == 1) {
    return Add(x, Splat<V>(kCoefficient));
  } else {
    return MulAdd(Polynomial<kCoefficients, kPower + 1>(x), x, Splat<V>(kCoefficient));
  }
}

template <class V>
inline constexpr bool kHasPieces = kLookupBits<V> == 5;

// The polynomial of the piece that the bits of `key` choose, as in Lookup.
template <const auto& kPieces, int kShift, size_t kPower = 0, class V>
SILUET_INLINE V Piecewise(V key, V x) {
  if constexpr (kPower + 1 == kPieces.size()) {
    return Lookup<kShift>(kPieces[kPower], key);
  } else {
    const V higher = Piecewise<kPieces, kShift, kPower + 1>(key, x);  // first, to spare registers
    return MulAdd(higher, x, Lookup<kShift>(kPieces[kPower], key));
  }
}

// The shift that gives each binade of the key eight pieces.
inline constexpr int kByEighths = kMantissaBits<float> - 3;

template <class V>
SILUET_INLINE Pair<V> SplatPair(Pair<Lane<V>> a) {
  return {Splat<V>(a.hi), Splat<V>(a.lo)};
}

template <class V>
SILUET_INLINE Pair<V> Product(Pair<V> a, V b) {
  const V hi = Mul(a.hi, b);
  return {hi, MulAdd(a.lo, b, ProductError(a.hi, b, hi))};
}

}  // namespace siluet::SILUET_TARGET
