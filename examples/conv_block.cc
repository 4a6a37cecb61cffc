// YOLO's Conv block: a training step of convolution, BatchNorm and SiLU, and then inference with
// the BatchNorm folded away. The convolution is the caller's; here, a plain 1 × 1 one.

#include <algorithm>
#include <cmath>
#include <print>
#include <siluet/fused.hpp>
#include <vector>

namespace {

using Floats = std::vector<float>;

constexpr size_t kBatch = 4;
constexpr size_t kPixels = 400;
constexpr size_t kIn = 8;
constexpr size_t kOut = 16;

// Calls visit(input index, kernel index, output index) for each product, channels last.
void ForEachProduct(const auto& visit) {
  for (size_t pixel = 0; pixel < kBatch * kPixels; ++pixel) {
    for (size_t o = 0; o < kOut; ++o) {
      for (size_t i = 0; i < kIn; ++i) visit(pixel * kIn + i, o * kIn + i, pixel * kOut + o);
    }
  }
}

Floats Convolve(const Floats& x, const Floats& kernel) {
  Floats z(kBatch * kPixels * kOut);
  ForEachProduct([&](size_t in, size_t k, size_t out) { z[out] += x[in] * kernel[k]; });
  return z;
}

}  // namespace

int main() {
  Floats x(kBatch * kPixels * kIn);
  Floats kernel(kOut * kIn);
  siluet::lecun_normal(x, 1, /*seed=*/1);
  siluet::lecun_normal(kernel, kIn, /*seed=*/2);

  Floats weight(kOut, 1);
  Floats bias(kOut);
  Floats mean(kOut);
  Floats variance(kOut);
  Floats running_mean(kOut);
  Floats running_variance(kOut, 1);
  const siluet::Norm<float> tail{.activation = SILUET_SILU,
                                 .batch = kBatch,
                                 .channels = kOut,
                                 .spatial = kPixels,
                                 .channels_last = true,
                                 .eps = 1e-3,
                                 .weight = weight,
                                 .bias = bias,
                                 .mean = mean,
                                 .variance = variance,
                                 .running_mean = running_mean,
                                 .running_variance = running_variance,
                                 .momentum = 0.03};

  // One step down the loss Σ y² / 2, whose gradient is y. Backward needs only z and its statistics.
  Floats z = Convolve(x, kernel);
  Floats y(z.size());
  tail.forward(z, y);
  Floats grad_z(z.size());
  Floats grad_weight(kOut);
  Floats grad_bias(kOut);
  tail.backward(y, z, grad_z, grad_weight, grad_bias);
  constexpr float kRate = 1e-4F;
  ForEachProduct(
      [&](size_t in, size_t k, size_t out) { kernel[k] -= kRate * grad_z[out] * x[in]; });
  for (size_t o = 0; o < kOut; ++o) {
    weight[o] -= kRate * grad_weight[o];
    bias[o] -= kRate * grad_bias[o];
  }

  // Inference, first as it stands and then folded: a convolution, and bias + SiLU in place.
  tail.infer(Convolve(x, kernel), y);
  Floats folded_bias(kOut);
  tail.fold(kernel, folded_bias);
  z = Convolve(x, kernel);
  siluet::Norm<float>{
      .activation = SILUET_SILU, .batch = kBatch * kPixels, .channels = kOut, .bias = folded_bias}
      .infer(z, z);

  const bool same =
      std::ranges::equal(y, z, [](float a, float b) { return std::abs(a - b) < 1e-5F; });
  std::println("{}", same ? "folding changes nothing" : "folding changed the result");
}
