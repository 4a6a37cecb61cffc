// The norms' CUDA kernels on the simulated grid, beside the CPU's. As in simulation_test.cc, arrays
// have their exact sizes and outputs replace inputs.

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "cpp/support.h"
#include "cuda/comparison.h"
#include "siluet/fused.hpp"

namespace siluet::accuracy {
namespace {

using detail::check;
using testing::Normal;
using testing::SameBits;

struct Case {
  size_t batch;
  size_t channels;
  size_t spatial;
  size_t groups;
  bool channels_last = false;
  bool rms = false;
  siluet_join join = SILUET_NO_JOIN;
  siluet_activation activation = SILUET_SILU;
  bool has_parameters = true;
  size_t shift = 0;  // the elements by which the data misses a pack's alignment
};

template <class T>
struct Results {
  std::vector<float> statistics;  // the mean, the variance, and the running ones
  std::vector<T> out;
  std::vector<T> sum;
  std::vector<T> grad_x;
  std::vector<T> grad_other;
  std::vector<float> parameter_gradients;
};

template <class T>
Results<T> Train(const Case& c, const Executor* on) {
  const size_t count = c.batch * c.channels * c.spatial;
  const size_t statistics = c.groups == 0 ? c.channels : c.batch * c.groups;
  const auto data = [&](uint64_t seed, double deviation, double mean = 0) {
    std::vector<T> shifted(c.shift + count);
    std::ranges::copy(Normal<T>(count, seed, deviation, mean), &shifted[c.shift]);
    return shifted;
  };
  const auto x = data(1, 2, 3);
  const auto other = data(5, 1);
  const auto weight = Normal<float>(c.channels, 2, 0.5);
  const auto bias = Normal<float>(c.channels, 3, 0.5);
  Results<T> r{std::vector<float>(4 * statistics, 1),  x, other, data(4, 1), other,
               std::vector<float>(2 * c.channels, NAN)};

  const bool has_sum = c.join == SILUET_ADD_THEN_NORM;
  siluet_joined_norm joined{
      .norm = {c.activation, 0, kDtype<T>, c.batch, c.channels, c.spatial, c.channels_last,
               c.groups, 0.5, c.has_parameters ? weight.data() : nullptr,
               c.has_parameters ? bias.data() : nullptr, r.statistics.data(),
               &r.statistics[statistics], &r.statistics[2 * statistics],
               &r.statistics[3 * statistics], 0.1, nullptr},
      .rms = c.rms,
      .join = c.join,
      .other = c.join != SILUET_NO_JOIN ? &r.sum[c.shift] : nullptr,
      .sum = &r.sum[c.shift],
      .grad_sum = has_sum ? &other[c.shift] : nullptr,
      .grad_other = &r.grad_other[c.shift]};
  size_t bytes = 0;
  check(siluet_joined_norm_workspace_size(&joined, on, &bytes));
  std::vector<double> workspace(bytes / sizeof(double), NAN);
  joined.norm.workspace = workspace.data();
  check(siluet_joined_norm_forward(&joined, &r.out[c.shift], &r.out[c.shift], on));

  if (c.join != SILUET_NO_JOIN) joined.other = joined.grad_other;
  T* grad = &r.grad_x[c.shift];
  check(siluet_joined_norm_backward(&joined, grad, has_sum ? &r.sum[c.shift] : &x[c.shift], grad,
                                    r.parameter_gradients.data(),
                                    &r.parameter_gradients[c.channels], on));
  return r;
}

template <class T>
void ExpectTheCpusResults(const Case& c) {
  SCOPED_TRACE(::testing::Message()
               << c.batch << " x " << c.channels << " x " << c.spatial << ", groups " << c.groups
               << ", last " << c.channels_last << ", rms " << c.rms << ", join " << c.join);
  const Results<T> device = Train<T>(c, Device());
  Results<T> cpu = Train<T>(c, nullptr);
  const bool gated = c.join == SILUET_GATE_THEN_NORM || c.join == SILUET_NORM_THEN_GATE;
  // A gate multiplies the errors, and a 16-bit gate uses the hardware's approximations.
  const double scale = gated ? 8 : 1;
  ExpectClose(device.statistics, cpu.statistics, scale);
  ExpectClose(device.out, cpu.out, scale);
  EXPECT_TRUE(SameBits(device.sum, cpu.sum));
  ExpectClose(device.grad_other, cpu.grad_other, scale);
  ExpectClose(device.parameter_gradients, cpu.parameter_gradients,
              scale * std::sqrt(c.batch * c.spatial));
  // x's gradient may follow from the rounded grad_other, so where the two sides have rounded that
  // differently, the comparison says nothing.
  for (size_t i = 0; c.join == SILUET_NORM_THEN_ADD && sizeof(T) == 2 && i < cpu.out.size(); ++i) {
    if (device.grad_other[i] != cpu.grad_other[i]) cpu.grad_x[i] = device.grad_x[i];
  }
  ExpectClose(device.grad_x, cpu.grad_x, scale);
}

template <class T>
void ExpectTheCpusResultsInEachLayout(std::initializer_list<Case> cases) {
  for (Case c : cases) {
    for (const siluet_join join : {SILUET_NO_JOIN, SILUET_NORM_THEN_ADD}) {
      for (const bool last : {false, true}) {
        c.join = join;
        c.channels_last = last;
        ExpectTheCpusResults<T>(c);
      }
    }
  }
}

constexpr std::array kJoins{SILUET_NO_JOIN, SILUET_NORM_THEN_ADD, SILUET_ADD_THEN_NORM,
                            SILUET_GATE_THEN_NORM, SILUET_NORM_THEN_GATE};

template <class T>
class SimulatedNorm : public ::testing::Test {};
TYPED_TEST_SUITE(SimulatedNorm, DeviceTypes);

TYPED_TEST(SimulatedNorm, BatchNorm) {
  ExpectTheCpusResultsInEachLayout<TypeParam>({{2, 1, 1, 0},
                                               {700, 3, 1, 0},
                                               {3, 530, 2, 0},
                                               {40, 24, 49, 0},
                                               {70, 3, 256, 0},
                                               {3, 2, 4099, 0}});
}

TYPED_TEST(SimulatedNorm, GroupNorm) {
  ExpectTheCpusResultsInEachLayout<TypeParam>({{1, 1, 2, 1},
                                               {5, 6, 1, 3},
                                               {3, 530, 3, 2},
                                               {7, 24, 49, 8},
                                               {3, 16, 256, 16},
                                               {2, 6, 2048, 1},
                                               {2, 4, 16400, 2},
                                               {1, 2, 16387, 1}});
}

// From a team of one thread, through one warp and several, to a block that takes many steps.
TYPED_TEST(SimulatedNorm, LayerNormAndRmsNorm) {
  for (const auto& [rows, width] : std::initializer_list<std::pair<size_t, size_t>>{
           {1, 1}, {700, 3}, {67, 24}, {33, 128}, {9, 771}, {5, 1544}, {3, 4096}, {2, 20'003}}) {
    for (const siluet_join join : kJoins) {
      for (const bool rms : {false, true})
        ExpectTheCpusResults<TypeParam>({rows, width, 1, 1, false, rms, join});
    }
  }
}

TYPED_TEST(SimulatedNorm, WithoutParametersAndWithOtherActivations) {
  for (const siluet_join join : kJoins) {
    for (const siluet_activation activation : {SILUET_IDENTITY, SILUET_RELU, SILUET_SIGMOID})
      ExpectTheCpusResults<TypeParam>({5, 40, 1, 1, false, true, join, activation, false});
  }
}

TYPED_TEST(SimulatedNorm, AlignmentChangesNoBit) {
  for (Case c : std::initializer_list<Case>{{3, 8, 64, 0, false, false, SILUET_NORM_THEN_ADD},
                                            {3, 8, 64, 2, false, false, SILUET_NORM_THEN_ADD},
                                            {3, 8, 64, 2, true, false, SILUET_NORM_THEN_ADD},
                                            {3, 512, 1, 1, false, false, SILUET_ADD_THEN_NORM},
                                            {3, 512, 1, 1, false, true, SILUET_GATE_THEN_NORM}}) {
    const auto aligned = Train<TypeParam>(c, Device());
    c.shift = 1;
    const auto shifted = Train<TypeParam>(c, Device());
    EXPECT_TRUE(SameBits(aligned.out, std::span(shifted.out).subspan(1)));
    EXPECT_TRUE(SameBits(aligned.grad_x, std::span(shifted.grad_x).subspan(1)));
    EXPECT_TRUE(SameBits(aligned.parameter_gradients, shifted.parameter_gradients));
  }
}

TEST(SimulatedLayerNorm, VarianceSurvivesALargeMeanAndNeedsNoWorkspace) {
  std::vector<float> x(4096);
  for (size_t i = 0; i < x.size(); ++i) x[i] = i % 2 == 0 ? 65535 : 65537;
  std::array<float, 1> mean{};
  std::array<float, 1> variance{};
  const Norm<float> norm{
      .channels = x.size(), .groups = 1, .mean = mean, .variance = variance, .executor = Device()};
  norm.forward(x, x);
  EXPECT_EQ(mean[0], 65536);
  EXPECT_EQ(variance[0], 1);
}

}  // namespace
}  // namespace siluet::accuracy
