// Constants and parameters held to more digits than the lanes have. Scalar code, run once a call.
#pragma once

#include <cmath>

namespace siluet {

// A number of double length: lo goes on below the last place of hi.
template <class T>
struct Pair {
  T hi;
  T lo{};
};

// Name the shorter polynomials, for float lanes whose results are bound for 16 bits.
struct ForFloat16;
struct ForBfloat16;

using Precise = Pair<double>;

inline Precise operator*(Precise a, Precise b) {
  const double hi = a.hi * b.hi;
  return {hi, std::fma(a.hi, b.hi, -hi) + (a.hi * b.lo + a.lo * b.hi)};
}

constexpr Precise operator-(Precise a) { return {-a.hi, -a.lo}; }

template <class T>
constexpr Pair<T> Narrow(Precise a) {
  const auto hi = static_cast<T>(a.hi);
  return {hi, static_cast<T>((a.hi - hi) + a.lo)};
}

// The same, with a high part that is a multiple of 2^-bits.
template <class T>
constexpr Pair<T> SplitAt(Precise a, int bits) {
  const double rounder = 0x1.8p52 / static_cast<double>(1ULL << bits);
  const double hi = (a.hi + rounder) - rounder;
  return {static_cast<T>(hi), static_cast<T>((a.hi - hi) + a.lo)};
}

}  // namespace siluet
