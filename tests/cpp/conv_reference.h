// The convolution block by its definition, in double. Each value carries the magnitude that its
// error bound is stated in.
#pragma once

#include <hwy/base.h>

#include <cmath>
#include <span>
#include <vector>

#include "siluet/conv.hpp"

namespace siluet::testing {

// A value, and what it would be if every term of it were positive.
struct Sized {
  double value = 0;
  double magnitude = 0;

  static Sized Of(double exact) { return {exact, std::abs(exact)}; }
  Sized operator+(Sized other) const { return {value + other.value, magnitude + other.magnitude}; }
  Sized operator*(Sized other) const { return {value * other.value, magnitude * other.magnitude}; }
  Sized operator*(double factor) const { return *this * Of(factor); }
  void operator+=(Sized other) { *this = *this + other; }
};

using Sizeds = std::vector<Sized>;

template <class T>
double At(std::span<T> array, size_t index, double if_absent = 0) {
  return array.empty() ? if_absent : hwy::ConvertScalarTo<double>(array[index]);
}

// The stages' activation must be SiLU or the identity.
template <class T>
class ConvReference {
 public:
  struct Gradients {
    Sizeds x, kernel, bias, mean, variance, weight, shift, gate, residual;
  };

  ConvReference(const Conv<T>& conv, std::span<const T> x)
      : conv_(conv),
        x_(x),
        outputs_(conv.kind == SILUET_CONV_POINTWISE ? conv.out_channels : conv.channels) {
    for (size_t i = 0; i < x.size(); ++i) {
      inputs_.push_back(Apply(conv.before, Sized::Of(At(x, i)), i, x.size(), conv.channels));
    }
  }

  [[nodiscard]] Sizeds Forward() const {
    Sizeds out(conv_.out_size());
    ForEachProduct([&](size_t in, size_t k, size_t o) {
      out[o] += inputs_[in].result * At(conv_.kernel, k, 1);
    });
    for (size_t o = 0; o < out.size(); ++o) {
      const Sized sum = out[o] + Sized::Of(At(conv_.bias, o % outputs_));
      out[o] = Apply(conv_.after, sum, o, out.size(), outputs_).result;
    }
    return out;
  }

  [[nodiscard]] Gradients Backward(const typename Conv<T>::Results& results,
                                   const typename Conv<T>::ResultGradients& given) const {
    const Sizeds by_channel(conv_.channels);
    Gradients of{Sizeds(x_.size()), Sizeds(conv_.kernel.size()),
                 Sizeds(outputs_),  by_channel,
                 by_channel,        by_channel,
                 by_channel,        Sizeds(conv_.batch * conv_.channels),
                 Sizeds(x_.size())};
    const Sizeds of_out = WholeGradient(results, given);
    for (size_t o = 0; o < of_out.size(); ++o) of.bias[o % outputs_] += of_out[o];
    Sizeds of_inputs(x_.size());
    ForEachProduct([&](size_t in, size_t k, size_t o) {
      of_inputs[in] += of_out[o] * At(conv_.kernel, k, 1);
      if (!of.kernel.empty()) of.kernel[k] += of_out[o] * inputs_[in].result;
    });
    for (size_t i = 0; i < x_.size(); ++i) BackThroughStage(i, of_inputs[i], of);
    return of;
  }

 private:
  struct Steps {
    size_t gate_index;
    double inverse_deviation;
    Sized normalized, activated, slope, result;
  };

  Steps Apply(const typename Conv<T>::Stage& stage, Sized v, size_t index, size_t elements,
              size_t channels) const {
    const size_t c = index % channels;
    Steps steps{};
    steps.gate_index = index / (elements / conv_.batch) * channels + c;
    steps.inverse_deviation =
        stage.variance.empty() ? 1 : 1 / std::sqrt(stage.variance[c] + stage.eps);
    steps.normalized = (v + Sized::Of(-At(stage.mean, c))) * steps.inverse_deviation;
    const Sized residual = Sized::Of(At(stage.residual, index));
    Sized z = steps.normalized * At(stage.weight, c, 1) + Sized::Of(At(stage.bias, c));
    if (stage.residual_first) z += residual;
    steps.activated = z;
    steps.slope = Sized::Of(1);
    if (stage.activation.kind == SILUET_SILU) {
      const double sigmoid = 1 / (1 + std::exp(-z.value));
      steps.activated.value *= sigmoid;
      steps.slope = {sigmoid * (1 + z.value * (1 - sigmoid)), 1 + z.magnitude};
    }
    steps.result = steps.activated * At(stage.gate, steps.gate_index, 1);
    if (!stage.residual_first) steps.result += residual;
    return steps;
  }

  void BackThroughStage(size_t i, Sized grad, Gradients& of) const {
    const Steps& steps = inputs_[i];
    const size_t c = i % conv_.channels;
    const double weight = At(conv_.before.weight, c, 1);
    const Sized of_z = grad * At(conv_.before.gate, steps.gate_index, 1) * steps.slope;
    of.gate[steps.gate_index] += grad * steps.activated;
    of.residual[i] = conv_.before.residual_first ? of_z : grad;
    of.shift[c] += of_z;
    of.weight[c] += of_z * steps.normalized;
    of.x[i] = of_z * (weight * steps.inverse_deviation);
    of.mean[c] += of.x[i] * -1;
    of.variance[c] += of.x[i] * steps.normalized * (-steps.inverse_deviation / 2);
  }

  [[nodiscard]] Sizeds WholeGradient(const typename Conv<T>::Results& results,
                                     const typename Conv<T>::ResultGradients& given) const {
    const size_t pixels = conv_.out_height() * conv_.out_width();
    const double per_pixel = 1 / static_cast<double>(pixels);
    const double per_value = per_pixel / static_cast<double>(conv_.batch);
    Sizeds whole(conv_.out_size());
    for (size_t o = 0; o < whole.size(); ++o) {
      const size_t c = o % outputs_;
      const double deviation = At(results.out, o) - At(results.mean, c);
      whole[o] = Sized::Of(At(given.out, o)) + Sized::Of(At(given.mean, c) * per_value) +
                 Sized::Of(At(given.variance, c) * 2 * deviation * per_value) +
                 Sized::Of(At(given.pooled, o / outputs_ / pixels * outputs_ + c) * per_pixel);
    }
    return whole;
  }

  // Calls visit(input's index, kernel's index, output's index).
  template <class Visit>
  void ForEachProduct(const Visit& visit) const {
    const size_t channels = conv_.channels;
    for (size_t o = 0; o < conv_.out_size(); ++o) {
      const size_t pixel = o / outputs_;
      const size_t c = o % outputs_;
      if (conv_.kind == SILUET_CONV_NONE) visit(o, 0, o);
      for (size_t i = 0; conv_.kind == SILUET_CONV_POINTWISE && i < channels; ++i) {
        visit(pixel * channels + i, c * channels + i, o);
      }
      const size_t taps = conv_.kind == SILUET_CONV_DEPTHWISE ? conv_.size * conv_.size : 0;
      const size_t line = pixel / conv_.out_width();
      for (size_t tap = 0; tap < taps; ++tap) {
        // In the padding above or to the left, these wrap round and are then too large.
        const size_t y =
            line % conv_.out_height() * conv_.stride + tap / conv_.size - conv_.padding;
        const size_t x =
            pixel % conv_.out_width() * conv_.stride + tap % conv_.size - conv_.padding;
        if (y >= conv_.height || x >= conv_.width) continue;
        const size_t image = line / conv_.out_height();
        visit(((image * conv_.height + y) * conv_.width + x) * channels + c, c * taps + tap, o);
      }
    }
  }

  const Conv<T>& conv_;
  std::span<const T> x_;
  size_t outputs_;
  std::vector<Steps> inputs_;
};

}  // namespace siluet::testing
