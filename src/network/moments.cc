// The mean-and-variance map of an activation.

#include "network/moments.h"

#include <cmath>
#include <vector>

#include "runtime/checks.h"
#include "runtime/float_modes.h"
#include "runtime/pool.h"
#include "siluet/network.h"
#include "siluet/siluet.hpp"

namespace siluet::network {
namespace {

// The midpoint rule, which for a normal density errs only at an activation's kinks.
class Quadrature {
 public:
  Quadrature(siluet_activation activation, double parameter) : f_(activation, parameter) {
    double total = 0;
    for (size_t i = 0; i < kPoints; ++i) total += weights_[i] = std::exp(-Point(i) * Point(i) / 2);
    for (double& weight : weights_) weight /= total;
  }

  siluet_moments After(siluet_moments z) {
    const double deviation = std::sqrt(z.variance);
    for (size_t i = 0; i < kPoints; ++i) values_[i] = z.mean + deviation * Point(i);
    forward(f_, values_, values_, &kSerialExecutor);
    siluet_moments y{};
    for (size_t i = 0; i < kPoints; ++i) y.mean += weights_[i] * values_[i];
    for (size_t i = 0; i < kPoints; ++i)
      y.variance += weights_[i] * (values_[i] - y.mean) * (values_[i] - y.mean);
    return y;
  }

 private:
  static constexpr size_t kPoints = 16384;
  static constexpr double kReach = 8;

  static double Point(size_t i) {
    return kReach * ((2 * static_cast<double>(i) + 1) / kPoints - 1);
  }

  const DefaultFloatModes modes_;
  Activation f_;
  std::vector<double> weights_ = std::vector<double>(kPoints);
  std::vector<double> values_ = std::vector<double>(kPoints);
};

double MeanSquare(siluet_moments moments) { return moments.variance + moments.mean * moments.mean; }

siluet_moments FixedPoint(siluet_activation activation, double parameter, double given_gain) {
  const double gain = GainFor(activation, parameter, given_gain);
  Quadrature quadrature(activation, parameter);
  double variance = given_gain == 0 ? 1 : gain * gain;  // of the first layer's sums
  siluet_moments moments{};
  for (int layer = 0; layer < SILUET_MOST_LAYERS; ++layer) {
    moments = quadrature.After({0, variance});
    const double next = gain * gain * MeanSquare(moments);
    if (next > 1e30) return {moments.mean, HUGE_VAL};
    if (next < 1e-30 || std::abs(next - variance) <= 1e-10 * variance) break;
    variance = next;
  }
  return moments;
}

}  // namespace

double GainFor(siluet_activation activation, double parameter, double given) {
  if (!std::isfinite(given) || given < 0 || given > 1e6)
    Refuse("the gain is ", given, ", but must be from 0 to 1e6");
  return given != 0 ? given
                    : 1 / std::sqrt(MeanSquare(Quadrature(activation, parameter).After({0, 1})));
}

}  // namespace siluet::network

using namespace siluet;

siluet_status siluet_moments_after(siluet_activation activation, double parameter, siluet_moments z,
                                   siluet_moments* out) {
  return StatusOf([&] {
    if (!std::isfinite(z.mean) || !std::isfinite(z.variance) || z.variance < 0) {
      Refuse("no normal distribution has the mean ", z.mean, " and the variance ", z.variance);
    }
    *NotNull("out", out) = network::Quadrature(activation, parameter).After(z);
  });
}

siluet_status siluet_fixed_point(siluet_activation activation, double parameter, double gain,
                                 siluet_moments* out) {
  return StatusOf([&] { *NotNull("out", out) = network::FixedPoint(activation, parameter, gain); });
}
