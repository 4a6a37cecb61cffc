// The convolution block on spans. For strided and concatenated images, and for padding that differs
// from side to side, see conv.h. It also explains each field. An empty span is an absent array.
#ifndef SILUET_CONV_HPP_
#define SILUET_CONV_HPP_

#include <algorithm>
#include <cstddef>

#include "siluet/conv.h"
#include "siluet/siluet.hpp"

namespace siluet {

// out = after(convolve(before(x)) + bias), on channels-last images of type T.
template <class T>
struct Conv {
  struct Stage {
    Activation activation = SILUET_IDENTITY;
    double eps = 1e-5;
    std::span<const float> mean{};
    std::span<const float> variance{};
    std::span<const float> weight{};
    std::span<const float> bias{};
    std::span<const float> gate{};
    std::span<const T> residual{};
    bool residual_first = false;
  };

  struct Results {
    std::span<T> out{};
    std::span<float> mean{};
    std::span<float> variance{};
    std::span<float> pooled{};
  };

  struct ResultGradients {
    std::span<const T> out{};
    std::span<const float> mean{};
    std::span<const float> variance{};
    std::span<const float> pooled{};
  };

  struct Gradients {
    std::span<T> x{};
    bool add_to_x = false;
    std::span<float> kernel{};
    std::span<float> bias{};
    std::span<float> before_mean{};
    std::span<float> before_variance{};
    std::span<float> before_weight{};
    std::span<float> before_bias{};
    std::span<float> before_gate{};
    std::span<T> before_residual{};
  };

  siluet_conv_kind kind = SILUET_CONV_NONE;
  std::size_t batch = 1;
  std::size_t height = 1;
  std::size_t width = 1;
  std::size_t channels = 1;
  std::size_t out_channels = 0;  // read only if pointwise
  std::size_t size = 3;          // This, the stride and the padding are read only if depthwise.
  std::size_t stride = 1;
  std::size_t padding = 0;
  std::span<const float> kernel{};
  std::span<const float> bias{};
  Stage before{};
  Stage after{};
  std::span<std::byte> workspace{};
  const Executor* executor = nullptr;

  std::size_t out_height() const { return out_length(height); }
  std::size_t out_width() const { return out_length(width); }
  std::size_t out_size() const { return batch * out_height() * out_width() * outputs(); }

  std::size_t workspace_size() const {
    const siluet_conv conv = describe_shape();
    const siluet_conv_part x{nullptr, channels, 0};
    std::size_t bytes = 0;
    detail::check(siluet_conv_workspace_size(&conv, &x, 1, executor, &bytes));
    return bytes;
  }

  void forward(std::span<const T> x, const Results& results) const {
    const Call call(*this, x, results);
    detail::check(siluet_conv_forward(&call.conv, &call.x, 1, &call.results, executor));
  }

  void backward(std::span<const T> x, const Results& results, const ResultGradients& given,
                const Gradients& wanted) const {
    using detail::optional;
    const Call call(*this, x, results);
    const siluet_conv_result_gradients of_results{
        optional("out's gradient", given.out, out_size()), 0,
        optional("mean's gradient", given.mean, outputs()),
        optional("variance's gradient", given.variance, outputs()),
        optional("pooled's gradient", given.pooled, batch * outputs())};
    void* const of_x = optional("x's gradient", wanted.x, x.size());
    const siluet_conv_gradients of_inputs{
        of_x != nullptr ? &of_x : nullptr,
        wanted.add_to_x,
        optional("the kernel's gradient", wanted.kernel, kernel.size()),
        optional("the bias's gradient", wanted.bias, outputs()),
        optional("before_mean", wanted.before_mean, channels),
        optional("before_variance", wanted.before_variance, channels),
        optional("before_weight", wanted.before_weight, channels),
        optional("before_bias", wanted.before_bias, channels),
        optional("before_gate", wanted.before_gate, batch * channels),
        optional("before_residual", wanted.before_residual, x.size())};
    detail::check(siluet_conv_backward(&call.conv, &call.x, 1, &call.results, &of_results,
                                       &of_inputs, executor));
  }

 private:
  // The C structs of one call, with every span's size checked. They point at one another.
  struct Call {
    Call(const Conv& block, std::span<const T> input, const Results& spans)
        : conv(block.describe_shape()), x{input.data(), block.channels, 0} {
      using detail::check_size, detail::optional;
      // This also checks the shape, on which the sizes below rest.
      const std::size_t bytes = block.workspace_size();
      if (!block.workspace.empty()) {
        check_size("workspace", block.workspace.size(), std::max(block.workspace.size(), bytes));
        conv.workspace = block.workspace.data();
      }
      const std::size_t outputs = block.outputs();
      check_size("x", input.size(), block.batch * block.height * block.width * block.channels);
      check_size("kernel", block.kernel.size(), block.kernel_size());
      conv.kernel = optional("kernel", block.kernel, block.kernel_size());
      conv.bias = optional("bias", block.bias, outputs);
      conv.before = block.describe(block.before, block.channels, input.size(), before);
      conv.after = block.describe(block.after, outputs, block.out_size(), after);
      results = {optional("out", spans.out, block.out_size()),
                 optional("mean", spans.mean, outputs),
                 optional("variance", spans.variance, outputs),
                 optional("pooled", spans.pooled, block.batch * outputs)};
    }
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;

    siluet_conv conv;
    siluet_conv_part x;
    siluet_conv_stage before{};
    siluet_conv_stage after{};
    siluet_conv_results results{};
  };

  std::size_t outputs() const { return kind == SILUET_CONV_POINTWISE ? out_channels : channels; }

  std::size_t kernel_size() const {
    if (kind == SILUET_CONV_NONE) return 0;
    return channels * (kind == SILUET_CONV_DEPTHWISE ? size * size : out_channels);
  }

  // 0 for a shape that the calls refuse.
  std::size_t out_length(std::size_t length) const {
    if (kind != SILUET_CONV_DEPTHWISE) return length;
    const std::size_t padded = length + 2 * padding;
    return padded < size || stride == 0 ? 0 : (padded - size) / stride + 1;
  }

  siluet_conv describe_shape() const {
    return {kind,    dtype_of<T>, batch,   height,  width,   out_channels, size,    stride, padding,
            padding, padding,     padding, nullptr, nullptr, nullptr,      nullptr, nullptr};
  }

  // Fills in `described` and returns it, or null if the stage does nothing.
  const siluet_conv_stage* describe(const Stage& stage, std::size_t count, std::size_t elements,
                                    siluet_conv_stage& described) const {
    using detail::optional;
    described = {stage.activation.kind,
                 stage.activation.parameter,
                 stage.eps,
                 optional("a stage's mean", stage.mean, count),
                 optional("a stage's variance", stage.variance, count),
                 optional("a stage's weight", stage.weight, count),
                 optional("a stage's bias", stage.bias, count),
                 optional("a stage's gate", stage.gate, batch * count),
                 optional("a stage's residual", stage.residual, elements),
                 0,
                 stage.residual_first};
    const bool has_no_array = stage.mean.empty() && stage.variance.empty() &&
                              stage.weight.empty() && stage.bias.empty() && stage.gate.empty() &&
                              stage.residual.empty();
    return has_no_array && stage.activation.kind == SILUET_IDENTITY ? nullptr : &described;
  }
};

}  // namespace siluet

#endif  // SILUET_CONV_HPP_
