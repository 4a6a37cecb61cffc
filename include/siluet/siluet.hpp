// siluet's C++ API: a typed layer over the C API, in this header alone.
//
//   std::vector<float> x = ..., y(x.size());
//   siluet::silu(x, y);
//
// Bad arguments throw std::invalid_argument, and nothing is written.
#ifndef SILUET_SILUET_HPP_
#define SILUET_SILUET_HPP_

#include <cstdint>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "siluet/siluet.h"

namespace siluet {

using Executor = siluet_executor;

// Storage only. To use another library's 16-bit types, specialize `dtype_of` for them.
struct float16 {
  std::uint16_t bits;
};
struct bfloat16 {
  std::uint16_t bits;
};

template <class T>
inline constexpr siluet_dtype dtype_of = SILUET_DTYPE_COUNT;
template <>
inline constexpr siluet_dtype dtype_of<float> = SILUET_FLOAT32;
template <>
inline constexpr siluet_dtype dtype_of<double> = SILUET_FLOAT64;
template <>
inline constexpr siluet_dtype dtype_of<float16> = SILUET_FLOAT16;
template <>
inline constexpr siluet_dtype dtype_of<bfloat16> = SILUET_BFLOAT16;

// A writable span, vector or array of one of those types. It sets the type of the inputs.
template <class Range>
concept Output = std::convertible_to<Range&, std::span<std::ranges::range_value_t<Range>>> &&
                 (dtype_of<std::ranges::range_value_t<Range>> != SILUET_DTYPE_COUNT);

template <class Out>
using Input = std::span<const std::ranges::range_value_t<Out>>;

namespace detail {

template <class Out>
inline constexpr siluet_dtype dtype_in = dtype_of<std::ranges::range_value_t<Out>>;

inline void check(siluet_status status) {
  if (status == SILUET_INVALID_ARGUMENT) throw std::invalid_argument(siluet_last_error());
  if (status != SILUET_OK) throw std::runtime_error(siluet_last_error());
}

inline void check_size(const char* name, std::size_t size, std::size_t expected) {
  if (size == expected) return;
  throw std::invalid_argument(std::string(name) + " has " + std::to_string(size) +
                              " elements, but needs " + std::to_string(expected));
}

// Null for an empty span, which is an absent array.
template <class Element>
Element* optional(const char* name, std::span<Element> array, std::size_t size) {
  if (array.empty()) return nullptr;
  check_size(name, array.size(), size);
  return array.data();
}

}  // namespace detail

// An activation chosen at run time.
struct Activation {
  Activation(siluet_activation which, double value) : kind(which), parameter(value) {}

  // With its default parameter.
  Activation(siluet_activation which) : kind(which) {  // NOLINT(google-explicit-constructor)
    if (const auto* info = siluet_describe(kind)) parameter = info->default_parameter;
  }

  static Activation named(const std::string& name) {
    siluet_activation kind{};
    detail::check(siluet_find_activation(name.c_str(), &kind));
    return kind;
  }

  siluet_activation kind;
  double parameter = 0;
};

// out[i] = f(x[i]). `out` may be `x`.
template <Output Out>
void forward(Activation f, Input<Out> x, Out&& out, const Executor* executor = nullptr) {
  detail::check_size("out", std::size(out), x.size());
  detail::check(siluet_forward(f.kind, f.parameter, detail::dtype_in<Out>, x.data(), std::data(out),
                               x.size(), executor));
}

// out[i] = grad[i] * f'(x[i]). `out` may be `grad` or `x`.
template <Output Out>
void backward(Activation f, Input<Out> grad, Input<Out> x, Out&& out,
              const Executor* executor = nullptr) {
  detail::check_size("grad", grad.size(), x.size());
  detail::check_size("out", std::size(out), x.size());
  detail::check(siluet_backward(f.kind, f.parameter, detail::dtype_in<Out>, grad.data(), x.data(),
                                std::data(out), x.size(), executor));
}

// silu(x, out), silu_backward(grad, x, out), swish(x, out, beta), and so on down the list.
#define SILUET_FUNCTIONS(name, activation, ...)                                 \
  template <Output Out>                                                         \
  void name(Input<Out> x, Out&& out, __VA_ARGS__) {                             \
    siluet::forward(activation, x, out, executor);                              \
  }                                                                             \
  template <Output Out>                                                         \
  void name##_backward(Input<Out> grad, Input<Out> x, Out&& out, __VA_ARGS__) { \
    siluet::backward(activation, grad, x, out, executor);                       \
  }
#define SILUET_PLAIN(NAME, name, ...) \
  SILUET_FUNCTIONS(name, Activation(SILUET_##NAME, 0), const Executor* executor = nullptr)
#define SILUET_TUNED(NAME, name, Formula, definition, parameter, default_parameter) \
  SILUET_FUNCTIONS(name, Activation(SILUET_##NAME, parameter),                      \
                   double parameter = default_parameter, const Executor* executor = nullptr)

SILUET_ACTIVATIONS(SILUET_PLAIN, SILUET_TUNED)

// gelu(x, out, Approximate::tanh) is gelu_tanh(x, out).
enum class Approximate : std::uint8_t {
  none = SILUET_GELU,
  tanh = SILUET_GELU_TANH,
  sigmoid = SILUET_GELU_SIGMOID,
  fast = SILUET_GELU_FAST
};
SILUET_FUNCTIONS(gelu, static_cast<siluet_activation>(approximate), Approximate approximate,
                 const Executor* executor = nullptr)

#undef SILUET_TUNED
#undef SILUET_PLAIN
#undef SILUET_FUNCTIONS

inline Executor cuda_executor(void* stream) {
  Executor executor{};
  detail::check(siluet_cuda_executor(stream, &executor));
  return executor;
}

inline void set_num_threads(int count) { detail::check(siluet_set_num_threads(count)); }

inline int get_num_threads() {
  int count = 0;
  detail::check(siluet_get_num_threads(&count));
  return count;
}

inline std::string_view get_target() {
  const char* name = nullptr;
  detail::check(siluet_get_target(&name));
  return name;
}

}  // namespace siluet

#endif  // SILUET_SILUET_HPP_
