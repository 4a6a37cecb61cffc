// The fused blocks on spans. For strided matrices and BatchNorm's separate steps, see fused.h.
#ifndef SILUET_FUSED_HPP_
#define SILUET_FUSED_HPP_

#include <algorithm>
#include <type_traits>

#include "siluet/fused.h"
#include "siluet/siluet.hpp"

namespace siluet {

// f(min(gate, limit)) * (clamp(up, -limit, limit) + up_offset). A limit of 0 is none.
struct Gate {
  Activation activation;
  double limit = 0;
  double up_offset = 0;
};

// Backward must be given the same mask as forward.
struct Mask {
  double p;
  std::uint64_t seed;
  std::uint64_t stream = 0;
  bool alpha = false;
};

namespace detail {

inline siluet_glu describe(const Gate& unit, siluet_dtype dtype, std::size_t count) {
  const Activation& f = unit.activation;
  return {f.kind, f.parameter, dtype, unit.limit, unit.up_offset, 1, count};
}

inline siluet_dropout describe(Activation f, const Mask& mask, siluet_dtype dtype) {
  return {f.kind, f.parameter, dtype, mask.p, mask.alpha, mask.seed, mask.stream, nullptr};
}

}  // namespace detail

template <Output Out>
void glu(const Gate& unit, Input<Out> gate, Input<Out> up, Out&& out,
         const Executor* executor = nullptr) {
  detail::check_size("up", up.size(), gate.size());
  detail::check_size("out", std::size(out), gate.size());
  const siluet_glu call = detail::describe(unit, detail::dtype_in<Out>, gate.size());
  detail::check(siluet_glu_forward(&call, {gate.data(), 0, 1}, {up.data(), 0, 1},
                                   {std::data(out), 0, 1}, executor));
}

template <Output Out>
void glu_backward(const Gate& unit, Input<Out> grad, Input<Out> gate, Input<Out> up,
                  Out&& grad_gate, std::span<std::ranges::range_value_t<Out>> grad_up,
                  const Executor* executor = nullptr) {
  detail::check_size("grad", grad.size(), gate.size());
  detail::check_size("up", up.size(), gate.size());
  detail::check_size("grad_gate", std::size(grad_gate), gate.size());
  detail::check_size("grad_up", grad_up.size(), gate.size());
  const siluet_glu call = detail::describe(unit, detail::dtype_in<Out>, gate.size());
  detail::check(siluet_glu_backward(&call, {grad.data(), 0, 1}, {gate.data(), 0, 1},
                                    {up.data(), 0, 1}, {std::data(grad_gate), 0, 1},
                                    {grad_up.data(), 0, 1}, executor));
}

template <Output Out>
void swiglu(Input<Out> gate, Input<Out> up, Out&& out, const Executor* executor = nullptr) {
  glu({SILUET_SILU}, gate, up, out, executor);
}

template <Output Out>
void geglu(Input<Out> gate, Input<Out> up, Out&& out, const Executor* executor = nullptr) {
  glu({SILUET_GELU}, gate, up, out, executor);
}

template <Output Out>
void dropout(Activation f, const Mask& mask, Input<Out> x, Out&& out,
             const Executor* executor = nullptr) {
  detail::check_size("out", std::size(out), x.size());
  const siluet_dropout call = detail::describe(f, mask, detail::dtype_in<Out>);
  detail::check(siluet_dropout_forward(&call, x.data(), std::data(out), x.size(), executor));
}

template <Output Out>
void dropout_backward(Activation f, const Mask& mask, Input<Out> grad, Input<Out> x, Out&& out,
                      const Executor* executor = nullptr) {
  detail::check_size("grad", grad.size(), x.size());
  detail::check_size("out", std::size(out), x.size());
  const siluet_dropout call = detail::describe(f, mask, detail::dtype_in<Out>);
  detail::check(
      siluet_dropout_backward(&call, grad.data(), x.data(), std::data(out), x.size(), executor));
}

template <Output Out>
void lecun_normal(Out&& out, std::size_t fan_in, std::uint64_t seed,
                  const Executor* executor = nullptr) {
  detail::check(siluet_lecun_normal(detail::dtype_in<Out>, fan_in, seed, std::data(out),
                                    std::size(out), executor));
}

// A normalization of data of type T and the activation behind it. The fields are those of
// siluet_joined_norm; an empty span is an absent array.
template <class T>
struct Norm {
  using Parameter = std::conditional_t<std::is_same_v<T, double>, double, float>;

  Activation activation = SILUET_IDENTITY;
  std::size_t batch = 1;
  std::size_t channels = 1;
  std::size_t spatial = 1;
  bool channels_last = false;
  std::size_t groups = 0;
  double eps = 1e-5;
  std::span<const Parameter> weight{};
  std::span<const Parameter> bias{};
  std::span<Parameter> mean{};
  std::span<Parameter> variance{};
  std::span<Parameter> running_mean{};
  std::span<Parameter> running_variance{};
  double momentum = 0.1;
  std::span<std::byte> workspace{};
  const Executor* executor = nullptr;
  bool rms = false;
  siluet_join join = SILUET_NO_JOIN;
  std::span<const T> other{};
  std::span<T> sum{};
  std::span<const T> grad_sum{};
  std::span<T> grad_other{};

  std::size_t workspace_size() const { return workspace_size(describe()); }

  // Training: writes `mean` and `variance`, and updates the running ones.
  void forward(std::span<const T> x, std::span<T> out) const {
    const siluet_joined_norm joined = describe();
    detail::check(siluet_joined_norm_forward(&joined, data("x", x), data("out", out), executor));
  }

  void backward(std::span<const T> grad, std::span<const T> x, std::span<T> grad_x,
                std::span<Parameter> grad_weight, std::span<Parameter> grad_bias) const {
    using detail::optional;
    const siluet_joined_norm joined = describe();
    detail::check(siluet_joined_norm_backward(
        &joined, data("grad", grad), data("x", x), data("grad_x", grad_x),
        optional("grad_weight", grad_weight, channels), optional("grad_bias", grad_bias, channels),
        executor));
  }

  // Inference: by the running statistics or, where there are none, f(x * weight + bias).
  void infer(std::span<const T> x, std::span<T> out) const {
    const siluet_joined_norm joined = describe_inference();
    detail::check(
        siluet_joined_batch_norm_apply(&joined, data("x", x), data("out", out), executor));
  }

  // Folds `infer`, but for its join and activation, into a convolution's kernel and bias.
  void fold(std::span<T> kernel, std::span<Parameter> kernel_bias) const {
    const siluet_norm norm = describe_inference().norm;
    const std::size_t fan_in = kernel.size() / std::max<std::size_t>(channels, 1);
    detail::check_size("kernel", kernel.size(), channels * fan_in);
    detail::check(siluet_batch_norm_fold(&norm, fan_in, kernel.data(),
                                         detail::optional("kernel_bias", kernel_bias, channels),
                                         executor));
  }

 private:
  template <class Element>
  Element* data(const char* name, std::span<Element> array) const {
    detail::check_size(name, array.size(), batch * channels * spatial);
    return array.data();
  }

  std::size_t workspace_size(const siluet_joined_norm& joined) const {
    std::size_t bytes = 0;
    detail::check(siluet_joined_norm_workspace_size(&joined, executor, &bytes));
    return bytes;
  }

  siluet_joined_norm describe() const {
    using detail::optional;
    const std::size_t statistics = groups == 0 ? channels : batch * groups;
    const siluet_norm norm{activation.kind,
                           activation.parameter,
                           dtype_of<T>,
                           batch,
                           channels,
                           spatial,
                           channels_last,
                           groups,
                           eps,
                           optional("weight", weight, channels),
                           optional("bias", bias, channels),
                           optional("mean", mean, statistics),
                           optional("variance", variance, statistics),
                           optional("running_mean", running_mean, channels),
                           optional("running_variance", running_variance, channels),
                           momentum,
                           nullptr};
    const std::size_t count = batch * channels * spatial;
    siluet_joined_norm joined{norm,
                              rms,
                              join,
                              optional("other", other, count),
                              optional("sum", sum, count),
                              optional("grad_sum", grad_sum, count),
                              optional("grad_other", grad_other, count)};
    if (workspace.empty()) return joined;
    detail::check_size("workspace", workspace.size(),
                       std::max(workspace.size(), workspace_size(joined)));
    joined.norm.workspace = workspace.data();
    return joined;
  }

  siluet_joined_norm describe_inference() const {
    siluet_joined_norm joined = describe();
    joined.norm.mean = joined.norm.running_mean;
    joined.norm.variance = joined.norm.running_variance;
    return joined;
  }
};

}  // namespace siluet

#endif  // SILUET_FUSED_HPP_
