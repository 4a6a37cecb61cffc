// Convolution blocks of random shape and options, and the test of their results.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <limits>
#include <random>

#include "cpp/conv_reference.h"
#include "cpp/support.h"
#include "siluet/conv.hpp"

template <>
inline constexpr siluet_dtype siluet::dtype_of<hwy::float16_t> = SILUET_FLOAT16;
template <>
inline constexpr siluet_dtype siluet::dtype_of<hwy::bfloat16_t> = SILUET_BFLOAT16;

namespace siluet::testing {

template <class T>
struct Owner {
  std::span<T> Keep(std::vector<T> array) { return arrays.emplace_back(std::move(array)); }

  std::deque<std::vector<T>> arrays;
};

// A block of random shape and options, with all its arrays.
template <class T>
class RandomBlock {
 public:
  RandomBlock(siluet_conv_kind kind, uint64_t seed, size_t longest_side = 19) : random_(seed) {
    conv.kind = kind;
    conv.batch = Between(1, 3);
    conv.height = Between(1, longest_side);
    conv.width = Between(1, longest_side);
    conv.channels = Between(1, Toss() ? 20 : 200);
    conv.out_channels = kind == SILUET_CONV_POINTWISE ? Between(1, 90) : conv.channels;
    conv.size = Between(2, 7);
    conv.stride = Between(1, 2);
    conv.padding = Between(std::min(conv.height, conv.width) < conv.size ? conv.size / 2 : 0, 4);
    x = Images(conv.batch * conv.height * conv.width * conv.channels);
    conv.before = NewStage(conv.channels, x.size());
    const size_t outputs = conv.out_channels;
    if (kind != SILUET_CONV_NONE) {
      conv.kernel = Floats(outputs * Terms());
      conv.bias = Floats(Toss() ? outputs : 0);
    }
    const auto new_results = [&] {
      return typename Conv<T>::Results{Images(conv.out_size()), Floats(outputs), Floats(outputs),
                                       Floats(conv.batch * outputs)};
    };
    results = new_results();
    const auto grads = new_results();
    given = {Maybe(grads.out), Maybe(grads.mean), Maybe(grads.variance), Maybe(grads.pooled)};
    const auto like = [&](std::span<const float> array) { return Floats(array.size()); };
    const auto& before = conv.before;
    wanted = {Images(x.size()),    false,
              like(conv.kernel),   like(conv.bias),
              like(before.mean),   like(before.variance),
              like(before.weight), like(before.bias),
              like(before.gate),   Images(before.residual.size())};
  }

  typename Conv<T>::Stage NewStage(size_t channels, size_t elements) {
    const std::span<float> variance = Maybe(Floats(channels));
    for (float& value : variance) value = 0.1F + value * value;
    return {Toss() ? SILUET_SILU : SILUET_IDENTITY,
            1e-3,
            Maybe(Floats(channels)),
            variance,
            Maybe(Floats(channels)),
            Maybe(Floats(channels)),
            Maybe(Floats(conv.batch * channels)),
            Maybe(Images(elements)),
            Toss()};
  }

  // Of one result's sum.
  [[nodiscard]] size_t Terms() const {
    if (conv.kind == SILUET_CONV_NONE) return 1;
    return conv.kind == SILUET_CONV_DEPTHWISE ? conv.size * conv.size : conv.channels;
  }

  void RunBothWays() const {
    conv.forward(x, results);
    conv.backward(x, results, given, wanted);
  }

  [[nodiscard]] bool Equals(const RandomBlock& other) const {
    const auto same = [](const auto& a, const auto& b) { return SameBits(a, b); };
    return std::ranges::equal(images_.arrays, other.images_.arrays, same) &&
           std::ranges::equal(floats_.arrays, other.floats_.arrays, same);
  }

  Conv<T> conv;
  std::span<T> x;
  typename Conv<T>::Results results;
  typename Conv<T>::ResultGradients given;
  typename Conv<T>::Gradients wanted;

 private:
  size_t Between(size_t least, size_t most) { return least + random_() % (most - least + 1); }
  bool Toss() { return Between(0, 1) == 1; }
  std::span<T> Images(size_t count) { return images_.Keep(Normal<T>(count, random_(), 1)); }
  std::span<float> Floats(size_t count) { return floats_.Keep(Normal<float>(count, random_(), 1)); }

  template <class Element>
  std::span<Element> Maybe(std::span<Element> array) {
    return Toss() ? array : std::span<Element>();
  }

  std::mt19937_64 random_;
  Owner<T> images_;
  Owner<float> floats_;
};

// The manual's bound, for results that are each a sum of that many terms.
template <class T>
void ExpectWithinBound(const char* name, std::span<T> actual, const Sizeds& exact, size_t terms) {
  const double units = static_cast<double>(terms) / 2 + 24;
  const double rounding = sizeof(T) < 4 ? hwy::ConvertScalarTo<double>(hwy::Epsilon<T>()) / 2 : 0;
  const double smallest = std::is_same_v<T, hwy::float16_t> ? 0x1p-25 : 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double bound = units * std::numeric_limits<float>::epsilon() * exact[i].magnitude;
    ASSERT_NEAR(At(actual, i), exact[i].value,
                bound + rounding * (std::abs(exact[i].value) + bound) + smallest)
        << name << " " << i;
  }
}

template <class T>
void ExpectMeasurementsOfStoredResult(const RandomBlock<T>& block) {
  const size_t channels = block.conv.out_channels;
  const std::span<T> out = block.results.out;
  const size_t image = out.size() / block.conv.batch;
  const auto pixels = static_cast<double>(block.conv.out_height() * block.conv.out_width());
  const double values = pixels * static_cast<double>(block.conv.batch);
  Sizeds mean(channels);
  Sizeds variance(channels);
  Sizeds pooled(block.results.pooled.size());
  for (size_t i = 0; i < out.size(); ++i) {
    mean[i % channels] += Sized::Of(At(out, i));
    pooled[i / image * channels + i % channels] += Sized::Of(At(out, i) / pixels);
  }
  for (Sized& sum : mean) sum = {sum.value / values, sum.magnitude / values};
  for (size_t i = 0; i < out.size(); ++i) {
    variance[i % channels] +=
        Sized::Of(std::pow(At(out, i) - mean[i % channels].value, 2) / values);
  }
  ExpectWithinBound("mean", block.results.mean, mean, 0);
  ExpectWithinBound("variance", block.results.variance, variance, 0);
  ExpectWithinBound("pooled", block.results.pooled, pooled, image / channels);
}

// After RunBothWays.
template <class T>
void ExpectAllWithinBounds(const RandomBlock<T>& block) {
  const Conv<T>& conv = block.conv;
  const ConvReference<T> reference(conv, block.x);
  ExpectWithinBound("out", block.results.out, reference.Forward(), block.Terms());
  ExpectMeasurementsOfStoredResult(block);

  const auto exact = reference.Backward(block.results, block.given);
  const auto& ours = block.wanted;
  const size_t uses = conv.kind == SILUET_CONV_POINTWISE ? conv.out_channels : block.Terms();
  const size_t pixels =
      std::max(block.x.size() / conv.channels, conv.out_size() / conv.out_channels);
  ExpectWithinBound("x", ours.x, exact.x, uses);
  ExpectWithinBound("residual", ours.before_residual, exact.residual, uses);
  ExpectWithinBound("kernel", ours.kernel, exact.kernel, pixels);
  ExpectWithinBound("bias", ours.bias, exact.bias, pixels);
  ExpectWithinBound("mean", ours.before_mean, exact.mean, uses + pixels);
  ExpectWithinBound("variance", ours.before_variance, exact.variance, uses + pixels);
  ExpectWithinBound("weight", ours.before_weight, exact.weight, uses + pixels);
  ExpectWithinBound("shift", ours.before_bias, exact.shift, uses + pixels);
  ExpectWithinBound("gate", ours.before_gate, exact.gate, uses + pixels);
}

}  // namespace siluet::testing
