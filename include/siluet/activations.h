// The one list of activations. The C and C++ names, the kernels, the Python functions, the tests
// and the benchmarks all follow from it. Append only: a line's position is its C enum value.
#ifndef SILUET_ACTIVATIONS_H_
#define SILUET_ACTIVATIONS_H_

// PLAIN(enum suffix, name, formula type, definition)
// TUNED(enum suffix, name, formula type, definition, parameter, its default)
// clang-format off
#define SILUET_ACTIVATIONS(PLAIN, TUNED) \
  PLAIN(SILU, silu, Silu, "x * sigmoid(x)") \
  TUNED(SWISH, swish, Swish, "x * sigmoid(beta * x)", beta, 1.0) \
  PLAIN(GELU, gelu, Gelu, "x * normal_cdf(x)") \
  PLAIN(GELU_TANH, gelu_tanh, GeluTanh, "x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x^3))") \
  PLAIN(GELU_SIGMOID, gelu_sigmoid, GeluSigmoid, "x * sigmoid(1.702 * x)") \
  PLAIN(SELU, selu, Selu, "1.0507... * elu(x, alpha=1.6732...)") \
  TUNED(ELU, elu, Elu, "x if x > 0 else alpha * (exp(x) - 1)", alpha, 1.0) \
  PLAIN(RELU, relu, Relu, "max(x, 0)") \
  TUNED(LEAKY_RELU, leaky_relu, LeakyRelu, "x if x > 0 else negative_slope * x", \
        negative_slope, 0.01) \
  PLAIN(RELU6, relu6, Relu6, "min(max(x, 0), 6)") \
  PLAIN(HARDSIGMOID, hardsigmoid, HardSigmoid, "relu6(x + 3) / 6") \
  PLAIN(HARDSWISH, hardswish, HardSwish, "x * relu6(x + 3) / 6") \
  PLAIN(SIGMOID, sigmoid, Sigmoid, "1 / (1 + exp(-x))") \
  PLAIN(TANH, tanh, Tanh, "(exp(2 * x) - 1) / (exp(2 * x) + 1)") \
  PLAIN(SOFTPLUS, softplus, Softplus, "log(1 + exp(x))") \
  PLAIN(MISH, mish, Mish, "x * tanh(softplus(x))") \
  PLAIN(IDENTITY, identity, Identity, "x") \
  PLAIN(GELU_FAST, gelu_fast, GeluFast, "x * normal_cdf(x), to within 2^-20")
// clang-format on

#endif  // SILUET_ACTIVATIONS_H_
