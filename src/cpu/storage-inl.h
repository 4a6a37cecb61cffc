// Between an element type in memory and the lanes that compute on it.

namespace siluet::SILUET_TARGET {

// Two of the ways to round take a half and a quarter of the instructions, for bfloat16.
enum class Rounding : uint8_t { kTiesToEven, kAnyTies, kNeedless };

// A full vector of stored elements widens to `Parts`, and packs again rounding to nearest. Lanes
// keep their order through the two steps, but between them only after InOrder, which FromOrder
// undoes.
template <class Stored>
struct Codec {
  using Element = Stored;
  using V = hn::Vec<hn::ScalableTag<Stored>>;
  using Parts = std::array<V, 1>;

  static SILUET_INLINE Parts Widen(V packed) { return {packed}; }
  template <Rounding>
  static SILUET_INLINE V Pack(const Parts& parts) {
    return parts[0];
  }
};

struct SixteenBitCodec {
  using Element = uint16_t;
  using D16 = hn::ScalableTag<uint16_t>;
  using D32 = hn::ScalableTag<uint32_t>;
  using D = hn::ScalableTag<float>;
  using Packed = hn::Vec<D16>;
  using V = hn::Vec<D>;
  using Parts = std::array<V, 2>;
};

template <>
struct Codec<hwy::float16_t> : SixteenBitCodec {
  static SILUET_INLINE Parts Widen(Packed packed) {
    return {Promote(hn::LowerHalf(DHalf(), packed)), Promote(hn::UpperHalf(DHalf(), packed))};
  }
  // Loading each half by itself spares a shuffle.
  static SILUET_INLINE Parts Widen(const Element* from) {
    return {Promote(hn::LoadU(DHalf(), from)),
            Promote(hn::LoadU(DHalf(), from + hn::Lanes(DHalf())))};
  }
  template <Rounding>
  static SILUET_INLINE Packed Pack(const Parts& parts) {
    return hn::Combine(D16(), hn::BitCast(DHalf(), hn::DemoteTo(DFloat16(), parts[1])),
                       hn::BitCast(DHalf(), hn::DemoteTo(DFloat16(), parts[0])));
  }

  static SILUET_INLINE Parts InOrder(const Parts& parts) { return parts; }
  static SILUET_INLINE Parts FromOrder(V lower, V upper) { return {lower, upper}; }

 private:
  using DHalf = hn::Half<D16>;
  using DFloat16 = hn::Rebind<hwy::float16_t, D>;

  static SILUET_INLINE V Promote(hn::Vec<DHalf> half) {
    const V v = hn::PromoteTo(D(), hn::BitCast(DFloat16(), half));
    if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) return v;
    // Where Highway emulates the conversion, infinity and NaN come out finite.
    const V infinity = Splat<V>(HUGE_VAL);
    return Or(v, IfThenElseZero(Ge(Abs(v), Splat<V>(0x1p16)), infinity));
  }
};

// Even and odd elements are the halves of 32-bit lanes, so neither direction needs a shuffle. The
// CPUs' own conversions would flush subnormals.
template <>
struct Codec<hwy::bfloat16_t> : SixteenBitCodec {
  static SILUET_INLINE Parts Widen(Packed packed) {
    const auto pairs = hn::BitCast(D32(), packed);
    return {hn::BitCast(D(), hn::ShiftLeft<16>(pairs)),
            hn::BitCast(D(), And(pairs, hn::Set(D32(), 0xFFFF0000)))};
  }

  // A NaN must have come from bfloat16 or from arithmetic: its low half is then zero, and cannot
  // carry into the sign.
  template <Rounding kRounding>
  static SILUET_INLINE Packed Pack(const Parts& parts) {
    const auto half = hn::Set(D32(), kRounding == Rounding::kAnyTies ? 0x8000 : 0);
    const auto even = Add(BitsOf(parts[0]), half);
    const auto odd = Add(BitsOf(parts[1]), half);
    const Packed kept = Interleave(hn::ShiftRight<16>(even), odd);
    if constexpr (kRounding != Rounding::kTiesToEven) return kept;
    const Packed dropped = Interleave(even, hn::ShiftLeft<16>(odd));
    // The top bit is set where dropped is over half, or is half and kept is odd.
    const Packed tie_broken = OrAnd(dropped, kept, hn::Set(D16(), 1));
    return Add(kept, hn::ShiftRight<15>(AverageRound(tie_broken, hn::Set(D16(), 0x7FFE))));
  }

  static SILUET_INLINE Parts InOrder(const Parts& parts) {
    return {hn::InterleaveWholeLower(D(), parts[0], parts[1]),
            hn::InterleaveWholeUpper(D(), parts[0], parts[1])};
  }

  // Takes any NaN.
  static SILUET_INLINE Parts FromOrder(V lower, V upper) {
    Parts parts{hn::ConcatEven(D(), upper, lower), hn::ConcatOdd(D(), upper, lower)};
    for (V& part : parts) part = IfThenElse(IsNaN(part), Splat<V>(NAN), part);
    return parts;
  }

 private:
  static SILUET_INLINE Packed Interleave(hn::Vec<D32> low_halves, hn::Vec<D32> high_halves) {
    return OddEven(hn::BitCast(D16(), high_halves), hn::BitCast(D16(), low_halves));
  }
};

template <class Stored, Rounding kRounding = Rounding::kTiesToEven, class Coder = Codec<Stored>>
class Storage {
  using Element = typename Coder::Element;
  using D = hn::ScalableTag<Element>;

 public:
  using V = typename Coder::V;
  using Parts = typename Coder::Parts;
  static constexpr size_t kParts = std::tuple_size_v<Parts>;
  static constexpr size_t kElements = hn::MaxLanes(D());

  // Load and Store touch only the first `count` elements.
  static SILUET_INLINE Parts Load(const Stored* from, size_t count = kElements) {
    const auto* elements = reinterpret_cast<const Element*>(from);
    if constexpr (std::is_same_v<Coder, Codec<hwy::float16_t>>) {
      if (count >= kElements) return Coder::Widen(elements);
    }
    return Coder::Widen(count >= kElements ? hn::LoadU(D(), elements)
                                           : hn::LoadN(D(), elements, count));
  }

  static SILUET_INLINE void Store(const Parts& parts, Stored* to, size_t count = kElements) {
    const auto packed = Coder::template Pack<kRounding>(parts);
    if (count >= kElements) {
      hn::StoreU(packed, D(), reinterpret_cast<Element*>(to));
    } else {
      hn::StoreN(packed, D(), reinterpret_cast<Element*>(to), count);
    }
  }

  // Past the caches, to an address aligned to the vector.
  static SILUET_INLINE void Stream(const Parts& parts, Stored* to) {
    hn::Stream(Coder::template Pack<kRounding>(parts), D(), reinterpret_cast<Element*>(to));
  }
};

// Tests magnitudes as they are stored, and as integers, so that NaN is the largest. Of a double it
// reads the upper word, and so may refuse one that is just within the limit.
template <class Stored>
class MagnitudeLimit {
  using Word = std::conditional_t<sizeof(Stored) == 2, int16_t, int32_t>;
  using D = hn::ScalableTag<Word>;
  using DStored = hn::ScalableTag<typename Codec<Stored>::Element>;
  using Bits = hwy::MakeUnsigned<Stored>;
  static constexpr int kShift = 8 * (sizeof(Bits) - sizeof(Word));

 public:
  SILUET_INLINE explicit MagnitudeLimit(double limit) {
    const auto highest = hwy::ConvertScalarTo<double>(hwy::HighestValue<Stored>());
    const auto bits =
        hwy::BitCastScalar<Bits>(hwy::ConvertScalarTo<Stored>(HWY_MIN(limit, highest)));
    highest_ = static_cast<Word>((bits >> kShift) - 1);
  }

  template <size_t kVectors>
  SILUET_INLINE bool Admits(const Stored* x) const {
    auto peak = Magnitudes(x);
    SILUET_UNROLL
    for (size_t v = 1; v < kVectors; ++v)
      peak = Max(peak, Magnitudes(x + v * hn::Lanes(DStored())));
    return hn::AllFalse(D(), Gt(peak, hn::Set(D(), highest_)));
  }

 private:
  static SILUET_INLINE hn::Vec<D> Magnitudes(const Stored* x) {
    const auto stored = hn::LoadU(DStored(), reinterpret_cast<const hn::TFromD<DStored>*>(x));
    if constexpr (sizeof(Stored) == 4) {
      return hn::BitCast(D(), Abs(stored));  // which a formula may reuse
    } else {
      constexpr Bits kUpperWord = Bits{hwy::LimitsMax<Word>()} << kShift;
      const auto mask = hn::Set(hn::ScalableTag<Bits>(), kUpperWord);
      return And(hn::BitCast(D(), stored), hn::BitCast(D(), mask));
    }
  }

  Word highest_;
};

}  // namespace siluet::SILUET_TARGET
