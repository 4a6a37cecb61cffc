// Dense layers on spans. The layouts are dense.h's.
#ifndef SILUET_DENSE_HPP_
#define SILUET_DENSE_HPP_

#include <vector>

#include "siluet/dense.h"
#include "siluet/fused.hpp"

namespace siluet {
namespace detail {

template <class T>
T* sized(const char* name, std::span<T> array, std::size_t size) {
  check_size(name, array.size(), size);
  return array.data();
}

template <class T>
T* sized_or_absent(const char* name, std::span<T> array, std::size_t size) {
  return array.empty() ? nullptr : sized(name, array, size);
}

}  // namespace detail

// dropout(f(x * weight + bias)), over weights that the caller keeps. An empty bias is none.
class Dense {
 public:
  Dense(Activation f, std::size_t inputs, std::span<const float> weight,
        std::span<const float> bias = {}, const Executor* executor = nullptr)
      : executor_(executor) {
    layer_.activation = f.kind;
    layer_.parameter = f.parameter;
    layer_.inputs = std::max<std::size_t>(inputs, 1);
    layer_.outputs = weight.size() / layer_.inputs;
    layer_.weight = detail::sized("weight", weight, inputs * layer_.outputs);
    layer_.bias = detail::sized_or_absent("bias", bias, layer_.outputs);
  }

  void infer(std::span<const float> x, std::span<float> out) const { run(x, out, {}, nullptr); }

  // Keeps what `backward` needs.
  void forward(std::span<const float> x, std::span<float> out, const Mask& mask = {}) {
    slope_.resize(out.size());
    run(x, out, mask, slope_.data());
  }

  // Gradients with empty spans are not computed.
  void backward(std::span<const float> grad, std::span<const float> x, std::span<float> grad_x,
                std::span<float> grad_weight, std::span<float> grad_bias = {}) {
    const siluet_dense layer = on(x);
    detail::check_size("grad", grad.size(), layer.rows * layer.outputs);
    detail::check_size("forward's output", slope_.size(), grad.size());
    grad_sums_.resize(grad.size());
    const siluet_dense_gradients gradients{
        grad_sums_.data(), detail::sized_or_absent("grad_x", grad_x, x.size()),
        detail::sized_or_absent("grad_weight", grad_weight, layer.inputs * layer.outputs),
        detail::sized_or_absent("grad_bias", grad_bias, layer.outputs)};
    detail::check(
        siluet_dense_backward(&layer, grad.data(), x.data(), slope_.data(), gradients, executor_));
  }

 private:
  siluet_dense on(std::span<const float> x) const {
    siluet_dense layer = layer_;
    layer.rows = x.size() / layer.inputs;
    detail::check_size("x", x.size(), layer.rows * layer.inputs);
    return layer;
  }

  void run(std::span<const float> x, std::span<float> out, const Mask& mask, float* slope) const {
    siluet_dense layer = on(x);
    layer.p = mask.p;
    layer.alpha = mask.alpha;
    layer.seed = mask.seed;
    layer.stream = mask.stream;
    float* result = detail::sized("out", out, layer.rows * layer.outputs);
    detail::check(siluet_dense_forward(&layer, x.data(), result, slope, executor_));
  }

  siluet_dense layer_{};
  const Executor* executor_;
  std::vector<float> slope_;
  std::vector<float> grad_sums_;
};

// LLaMA's block, (SiLU(x W) * (x V)) W2, over weights that the caller keeps.
class FeedForward {
 public:
  template <class T>
  struct Weights {
    std::span<T> gate;
    std::span<T> up;
    std::span<T> down;
  };

  FeedForward(std::size_t width, Weights<const float> weights, Activation f = SILUET_SILU,
              const Executor* executor = nullptr)
      : executor_(executor) {
    block_.activation = f.kind;
    block_.parameter = f.parameter;
    block_.width = std::max<std::size_t>(width, 1);
    block_.hidden = weights.gate.size() / block_.width;
    block_.gate_weight = detail::sized("the gate weight", weights.gate, width * block_.hidden);
    block_.up_weight = detail::sized("the up weight", weights.up, weights.gate.size());
    block_.down_weight = detail::sized("the down weight", weights.down, weights.gate.size());
  }

  // Keeps what `backward` needs.
  void forward(std::span<const float> x, std::span<float> out) {
    block_.rows = x.size() / block_.width;
    saved_.resize(2 * block_.rows * block_.hidden);
    const siluet_feed_forward block = on(x, 1);
    detail::check(siluet_feed_forward_forward(&block, x.data(), detail::sized("out", out, x.size()),
                                              executor_));
  }

  void backward(std::span<const float> grad, std::span<const float> x, std::span<float> grad_x,
                Weights<float> grad_weights) {
    const siluet_feed_forward block = on(x, 2);
    const std::size_t size = block.width * block.hidden;
    const siluet_feed_forward_gradients gradients{
        detail::sized("grad_x", grad_x, x.size()),
        detail::sized("the gate weight's gradient", grad_weights.gate, size),
        detail::sized("the up weight's gradient", grad_weights.up, size),
        detail::sized("the down weight's gradient", grad_weights.down, size)};
    detail::check(siluet_feed_forward_backward(&block, detail::sized("grad", grad, x.size()),
                                               x.data(), gradients, executor_));
  }

 private:
  siluet_feed_forward on(std::span<const float> x, std::size_t wide_arrays) {
    detail::check_size("x", x.size(), block_.rows * block_.width);
    workspace_.resize(std::max(workspace_.size(), wide_arrays * block_.rows * block_.hidden));
    siluet_feed_forward block = block_;
    block.saved = saved_.data();
    block.workspace = workspace_.data();
    return block;
  }

  siluet_feed_forward block_{};
  const Executor* executor_;
  std::vector<float> saved_;
  std::vector<float> workspace_;
};

}  // namespace siluet

#endif  // SILUET_DENSE_HPP_
