// The activations straight from their definitions, on the C library's functions, in a type with
// far more digits than the one under test. Shares nothing with src/.
#pragma once

#include <cmath>

#include "siluet/siluet.h"

#ifdef __CUDACC__
#define SILUET_ANYWHERE __host__ __device__
#else
#define SILUET_ANYWHERE
#endif

namespace siluet::reference {

using std::erfc, std::exp, std::expm1, std::log1p, std::sqrt;

#if defined(__HAVE_FLOAT128) && __HAVE_FLOAT128 && defined(__x86_64__) && !defined(__CUDACC__)
using Quad = __float128;
inline Quad erfc(Quad x) { return erfcf128(x); }
inline Quad exp(Quad x) { return expf128(x); }
inline Quad expm1(Quad x) { return expm1f128(x); }
inline Quad log1p(Quad x) { return log1pf128(x); }
inline Quad sqrt(Quad x) { return sqrtf128(x); }
#else
using Quad = long double;  // 113 bits on aarch64
#endif

template <class R>
struct Exact {
  R value;
  R derivative;
  R crossing = 0;         // x or βx, where the derivative crosses zero in [-2.5, -0.25]
  bool absolute = false;  // whether the function promises only an absolute error
};

// A decimal constant to 32 digits: whole + first / 10^16 + second / 10^32.
template <class R>
SILUET_ANYWHERE R Decimal(int whole, long long first, long long second) {
  return R(whole) + (R(first) + R(second) / R(1e16)) / R(1e16);
}

template <class R>
SILUET_ANYWHERE R Pi() {
  return Decimal<R>(3, 1415926535897932, 3846264338327950);
}

template <class R>
SILUET_ANYWHERE Exact<R> sigmoid(R x, R /*parameter*/ = 0) {
  const R e = exp(x < 0 ? x : -x);
  const R larger = 1 / (1 + e);
  return {x < 0 ? e * larger : larger, e * larger * larger};
}

template <class R>
SILUET_ANYWHERE Exact<R> swish(R x, R beta) {
  const Exact<R> s = sigmoid(beta * x);
  return {x * s.value, s.value + beta * x * s.derivative, beta * x};
}

template <class R>
SILUET_ANYWHERE Exact<R> silu(R x, R /*parameter*/) {
  return swish(x, R(1));
}

template <class R>
SILUET_ANYWHERE Exact<R> gelu(R x, R /*parameter*/) {
  const R cdf = erfc(-x / sqrt(R(2))) / 2;
  return {x * cdf, cdf + x * exp(-x * x / 2) / sqrt(2 * Pi<R>()), x};
}

template <class R>
SILUET_ANYWHERE Exact<R> gelu_fast(R x, R parameter) {
  const Exact<R> exact = gelu(x, parameter);
  return {.value = exact.value, .derivative = exact.derivative, .absolute = true};
}

template <class R>
SILUET_ANYWHERE Exact<R> gelu_tanh(R x, R /*parameter*/) {
  const R scale = 2 * sqrt(2 / Pi<R>());
  const R cubic = R(44715) / 1000000;
  const Exact<R> s = sigmoid(scale * (x + cubic * x * x * x));
  return {x * s.value, s.value + x * s.derivative * scale * (1 + 3 * cubic * x * x), x};
}

template <class R>
SILUET_ANYWHERE Exact<R> gelu_sigmoid(R x, R /*parameter*/) {
  return swish(x, R(1702) / 1000);
}

template <class R>
SILUET_ANYWHERE Exact<R> elu(R x, R alpha) {
  return x > 0 ? Exact<R>{x, 1} : Exact<R>{alpha * expm1(x), alpha * exp(x)};
}

template <class R>
SILUET_ANYWHERE Exact<R> selu(R x, R /*parameter*/) {
  const R lambda = Decimal<R>(1, 507009873554804, 9341933498529460);
  const Exact<R> e = elu(x, Decimal<R>(1, 6732632423543772, 8481704299167170));
  return {lambda * e.value, lambda * e.derivative};
}

template <class R>
SILUET_ANYWHERE Exact<R> leaky_relu(R x, R slope) {
  return x > 0 ? Exact<R>{x, 1} : Exact<R>{slope * x, slope};
}

template <class R>
SILUET_ANYWHERE Exact<R> identity(R x, R /*parameter*/) {
  return {x, 1};
}

template <class R>
SILUET_ANYWHERE Exact<R> relu(R x, R /*parameter*/) {
  return leaky_relu(x, R(0));
}

template <class R>
SILUET_ANYWHERE Exact<R> relu6(R x, R /*parameter*/ = 0) {
  return x >= 6 ? Exact<R>{6, 0} : relu(x, R(0));
}

template <class R>
SILUET_ANYWHERE Exact<R> hardsigmoid(R x, R /*parameter*/ = 0) {
  const Exact<R> r = relu6(x + 3);
  return {r.value / 6, r.derivative / 6};
}

template <class R>
SILUET_ANYWHERE Exact<R> hardswish(R x, R /*parameter*/) {
  const Exact<R> h = hardsigmoid(x);
  return {x * h.value, h.value + x * h.derivative, x};
}

template <class R>
SILUET_ANYWHERE Exact<R> tanh(R x, R /*parameter*/ = 0) {
  const R m = expm1(x < 0 ? 2 * x : -2 * x);
  return {(x < 0 ? m : -m) / (m + 2), 4 * sigmoid(2 * x).derivative};
}

template <class R>
SILUET_ANYWHERE Exact<R> softplus(R x, R /*parameter*/ = 0) {
  return {x > 0 ? x + log1p(exp(-x)) : log1p(exp(x)), sigmoid(x).value};
}

template <class R>
SILUET_ANYWHERE Exact<R> mish(R x, R /*parameter*/) {
  const Exact<R> s = softplus(x);
  const Exact<R> t = tanh(s.value);
  return {x * t.value, t.value + x * t.derivative * s.derivative, x};
}

template <class R>
SILUET_ANYWHERE Exact<R> Evaluate(siluet_activation activation, double parameter, double input) {
  const R nan = NAN;
  if (input != input) return {nan, nan};
  // The limits at ±∞: far past the tested type's range, while its cube is within R's.
  const R far = sizeof(R) > sizeof(double) ? R(1e300) * R(1e300) : R(1e80);
  const R x = input == HUGE_VAL ? far : input == -HUGE_VAL ? -far : R(input);
  switch (activation) {
#define SILUET_CASE(NAME, name, ...) \
  case SILUET_##NAME:                \
    return name(x, R(parameter));
    SILUET_ACTIVATIONS(SILUET_CASE, SILUET_CASE)
#undef SILUET_CASE
    default:
      return {nan, nan};
  }
}

}  // namespace siluet::reference
