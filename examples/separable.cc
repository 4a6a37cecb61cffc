// Trains a depthwise convolution, BatchNorm, SiLU and a pointwise convolution to give back their
// input. The images between SiLU and the second convolution are never stored.

#include <print>
#include <siluet/conv.hpp>
#include <siluet/fused.hpp>
#include <vector>

namespace {

using Floats = std::vector<float>;
using Conv = siluet::Conv<float>;

constexpr size_t kBatch = 4;
constexpr size_t kSide = 20;
constexpr size_t kChannels = 8;
constexpr size_t kElements = kBatch * kSide * kSide * kChannels;

struct Trained {
  Trained(size_t count, float value) : values(count, value), gradient(count) {}

  void Step() {
    for (size_t i = 0; i < values.size(); ++i) values[i] -= gradient[i];
  }

  Floats values;
  Floats gradient;
};

}  // namespace

int main() {
  Floats x(kElements);
  Trained taps(kChannels * 9, 0);
  Trained weight(kChannels, 1);
  Trained bias(kChannels, 0);
  Trained mixing(kChannels * kChannels, 0);
  siluet::lecun_normal(x, 1, /*seed=*/1);
  siluet::lecun_normal(taps.values, 9, /*seed=*/2);
  siluet::lecun_normal(mixing.values, kChannels, /*seed=*/3);

  Floats z(kElements);
  Floats mean(kChannels);
  Floats variance(kChannels);
  const Conv depthwise{.kind = SILUET_CONV_DEPTHWISE,
                       .batch = kBatch,
                       .height = kSide,
                       .width = kSide,
                       .channels = kChannels,
                       .size = 3,
                       .padding = 1,
                       .kernel = taps.values};
  const Conv::Results measured{.out = z, .mean = mean, .variance = variance};
  const Conv pointwise{.kind = SILUET_CONV_POINTWISE,
                       .batch = kBatch,
                       .height = kSide,
                       .width = kSide,
                       .channels = kChannels,
                       .out_channels = kChannels,
                       .kernel = mixing.values,
                       .before = {.activation = SILUET_SILU,
                                  .mean = mean,
                                  .variance = variance,
                                  .weight = weight.values,
                                  .bias = bias.values}};

  Floats y(kElements);
  Floats grad_y(kElements);
  Floats grad_z(kElements);
  Floats grad_mean(kChannels);
  Floats grad_variance(kChannels);
  Floats losses(400);
  for (float& loss : losses) {
    depthwise.forward(x, measured);
    pointwise.forward(z, {.out = y});
    for (size_t i = 0; i < kElements; ++i) {
      grad_y[i] = (y[i] - x[i]) / kElements;
      loss += grad_y[i] * (y[i] - x[i]) / 2;
    }

    pointwise.backward(z, {}, {.out = grad_y},
                       {.x = grad_z,
                        .kernel = mixing.gradient,
                        .before_mean = grad_mean,
                        .before_variance = grad_variance,
                        .before_weight = weight.gradient,
                        .before_bias = bias.gradient});
    // The statistics' gradients complete BatchNorm's backward pass.
    depthwise.backward(x, measured, {.out = grad_z, .mean = grad_mean, .variance = grad_variance},
                       {.kernel = taps.gradient});
    for (Trained* array : {&taps, &weight, &bias, &mixing}) array->Step();
  }
  std::println("from {:.3f} to {:.3f}", losses.front(), losses.back());
  if (losses.back() < losses.front() / 2) std::println("the loss fell by more than half");
}
