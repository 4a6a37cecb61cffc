// Highway's words, and those of cpu/vocabulary-inl.h, on one lane; then the formulas in them.
#pragma once

#include "math/prelude.h"

#ifdef __CUDACC__
#include "cuda/device.h"
#endif

#define SILUET_TARGET cuda

namespace siluet::cuda {

template <bool kIsCoarse>
struct One {
  float lane;
};

template <class V>
using Lane = float;

// Results bound for 16 bits have thirteen to spare, and half the time of float32's an element.
template <class V>
inline constexpr bool kCoarse = std::is_same_v<V, One<true>>;

template <class V>
inline constexpr int kLookupBits = 0;

inline constexpr bool kHasFma = true;
inline constexpr bool kDividesExactly = false;
inline constexpr bool kScalesQuickly = false;

template <class V>
inline constexpr bool kPrefersFractions = false;

template <int kShift, class Table, class V>
V Lookup(const Table& table, V key) = delete;

template <class V>
SILUET_INLINE V Splat(double value) {
  return {static_cast<float>(value)};
}

// clang-format off
#define SILUET_WORD template <bool C> SILUET_INLINE
SILUET_WORD One<C> Add(One<C> a, One<C> b) { return {a.lane + b.lane}; }
SILUET_WORD One<C> Sub(One<C> a, One<C> b) { return {a.lane - b.lane}; }
SILUET_WORD One<C> Mul(One<C> a, One<C> b) { return {a.lane * b.lane}; }
SILUET_WORD One<C> Neg(One<C> a) { return {-a.lane}; }
SILUET_WORD One<C> Abs(One<C> a) { return {fabsf(a.lane)}; }
SILUET_WORD One<C> Min(One<C> a, One<C> b) { return {fminf(a.lane, b.lane)}; }
SILUET_WORD One<C> Max(One<C> a, One<C> b) { return {fmaxf(a.lane, b.lane)}; }
SILUET_WORD One<C> CopySignToAbs(One<C> a, One<C> sign) { return {copysignf(a.lane, sign.lane)}; }
SILUET_WORD One<C> MulAdd(One<C> a, One<C> b, One<C> c) { return {fmaf(a.lane, b.lane, c.lane)}; }
SILUET_WORD One<C> MulSub(One<C> a, One<C> b, One<C> c) { return MulAdd(a, b, Neg(c)); }
SILUET_WORD One<C> NegMulAdd(One<C> a, One<C> b, One<C> c) { return MulAdd(Neg(a), b, c); }
SILUET_WORD One<C> FusedMulAdd(One<C> a, One<C> b, One<C> c) { return MulAdd(a, b, c); }
SILUET_WORD One<C> FusedMulSub(One<C> a, One<C> b, One<C> c) { return MulSub(a, b, c); }
SILUET_WORD One<C> ProductError(One<C> a, One<C> b, One<C> ab) { return FusedMulSub(a, b, ab); }
SILUET_WORD One<C> ApproximateExp2(One<C> a) { return {HardwareExp2(a.lane)}; }

SILUET_WORD bool Eq(One<C> a, One<C> b) { return a.lane == b.lane; }
SILUET_WORD bool Lt(One<C> a, One<C> b) { return a.lane < b.lane; }
SILUET_WORD bool Le(One<C> a, One<C> b) { return a.lane <= b.lane; }
SILUET_WORD bool Gt(One<C> a, One<C> b) { return a.lane > b.lane; }
SILUET_WORD bool IsNaN(One<C> a) { return a.lane != a.lane; }
SILUET_INLINE bool And(bool a, bool b) { return a && b; }
SILUET_WORD One<C> IfThenElse(bool m, One<C> yes, One<C> no) { return {m ? yes.lane : no.lane}; }
SILUET_WORD One<C> IfThenElseZero(bool m, One<C> yes) { return {m ? yes.lane : 0}; }
SILUET_WORD One<C> IfThenZeroElse(bool m, One<C> no) { return {m ? 0 : no.lane}; }

SILUET_WORD uint32_t BitsOf(One<C> a) { return std::bit_cast<uint32_t>(a.lane); }
SILUET_WORD One<C> IfNegativeThenElse(One<C> a, One<C> yes, One<C> no) {
  return IfThenElse(static_cast<int32_t>(BitsOf(a)) < 0, yes, no);
}
SILUET_WORD One<C> FromBits(uint32_t bits) { return {std::bit_cast<float>(bits)}; }
SILUET_WORD One<C> AddBits(One<C> a, One<C> b) { return FromBits<C>(BitsOf(a) + BitsOf(b)); }
SILUET_WORD One<C> SubBits(One<C> a, One<C> b) { return FromBits<C>(BitsOf(a) - BitsOf(b)); }
template <int kShift, bool C>
SILUET_INLINE One<C> ShiftBitsLeft(One<C> a) { return FromBits<C>(BitsOf(a) << kShift); }

template <class U>
SILUET_INLINE U SplatWord(uint32_t word) { return word; }
SILUET_INLINE uint32_t Add(uint32_t a, uint32_t b) { return a + b; }
SILUET_INLINE bool Lt(uint32_t a, uint32_t b) { return a < b; }
SILUET_INLINE uint32_t SwapHalves(uint32_t word) { return std::rotl(word, 16); }
SILUET_INLINE uint32_t Xor3(uint32_t a, uint32_t b, uint32_t c) { return a ^ b ^ c; }
// clang-format on

SILUET_INLINE Pair<uint32_t> WideProduct(uint32_t a, uint32_t b) {
  const uint64_t product = uint64_t{a} * b;
  return {static_cast<uint32_t>(product >> 32), static_cast<uint32_t>(product)};
}

// Formulas divide only by numbers whose reciprocals are normal, so one correction does what the
// compiler's general division does in three times the instructions.
SILUET_WORD One<C> Div(One<C> a, One<C> b) {
  const float reciprocal = HardwareReciprocal(b.lane);
  const float quotient = a.lane * reciprocal;
  if constexpr (C) return {quotient};
  const float surplus = fminf(fmaf(quotient, b.lane, -a.lane), FLT_MAX);  // ∞ leaves NaN
  return {fmaf(-surplus, reciprocal, quotient)};                          // keeps -0
}
#undef SILUET_WORD

}  // namespace siluet::cuda

#include "formulas/all-inl.h"
