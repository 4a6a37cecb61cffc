// The fused blocks' C and C++ interfaces. Their numbers are tested through NumPy.

#include <gtest/gtest.h>

#include <array>
#include <utility>
#include <vector>

#include "cpp/support.h"
#include "siluet/fused.hpp"

namespace siluet::testing {
namespace {

TEST(Fused, GatedUnitsOnSpans) {
  const std::array<double, 2> gate{1, 9};
  const std::array<double, 2> up{2, -9};
  std::array<double, 2> out{};
  swiglu(gate, up, out);
  EXPECT_NEAR(out[1], -80.990005, 1e-6);
  geglu(gate, up, out);
  EXPECT_NEAR(out[0], 1.6826895, 1e-7);
  glu({{SILUET_SWISH, 1.702}, 7, 1}, gate, up, out);
  EXPECT_NEAR(out[1], -41.999719, 1e-6);

  std::array<double, 2> grad{1, 1};
  glu_backward({SILUET_SILU}, grad, gate, up, grad, out);
  EXPECT_NEAR(grad[0], 1.8553410, 1e-7);
  EXPECT_NEAR(out[0], 0.7310586, 1e-7);
  EXPECT_TRUE(Refuses([&] { glu_backward({SILUET_SILU}, grad, gate, up, out, out); },
                      "grad_up overlaps grad_gate"));
}

// The check may refuse more than it must, but never less, and never the layouts that are in use.
TEST(Fused, OverlappingMatricesAreRefused) {
  constexpr size_t kRows = 3;
  constexpr size_t kWidth = 4;
  std::array<float, 200> memory{};
  const siluet_glu unit{SILUET_RELU, 0, SILUET_FLOAT32, 0, 0, kRows, kWidth};
  const auto accepts = [&](size_t shift, size_t row_stride, size_t step) {
    const siluet_input_matrix in{memory.data(), row_stride, step};
    return siluet_glu_forward(&unit, in, in, {&memory[shift], row_stride, step}, nullptr) ==
           SILUET_OK;
  };
  for (size_t layout = 0; layout < size_t{40} * 30 * 4; ++layout) {
    const size_t shift = 1 + layout % 40;
    const size_t row_stride = layout / 40 % 30;
    const size_t step = layout / 1200;
    std::array<int, 200> uses{};
    for (size_t i = 0; i < kRows * kWidth; ++i) {
      const size_t offset = i / kWidth * row_stride + i % kWidth * step;
      ++uses[offset];
      ++uses[offset + shift];
    }
    EXPECT_FALSE(std::ranges::max(uses) > 1 && accepts(shift, row_stride, step)) << layout;
  }
  EXPECT_TRUE(accepts(kWidth, 2 * kWidth, 1));
  EXPECT_TRUE(accepts(1, 2 * kWidth + 3, 2));
}

TEST(Fused, DropoutRepeatsItsMaskInBackward) {
  const std::vector<float> ones(100, 1);
  std::vector<float> y(ones.size());
  std::vector<float> grad(ones.size());
  const Mask mask{.p = 0.5, .seed = 1, .stream = 2};
  dropout(SILUET_RELU, mask, ones, y);
  dropout_backward(SILUET_RELU, mask, ones, ones, grad);
  EXPECT_EQ(y, grad);
  EXPECT_NEAR(std::ranges::count(y, 0), 50, 20);
}

TEST(Fused, NormChecksEverythingBeforeItWrites) {
  const std::vector<float> x{1, 2, 3, 6};
  std::vector<float> out(4, 7);
  std::vector<float> state(8, 7);
  const std::span<float> parts(state);
  const Norm<float> good{.batch = 2,
                         .channels = 2,
                         .mean = parts.subspan(0, 2),
                         .variance = parts.subspan(2, 2),
                         .running_mean = parts.subspan(4, 2),
                         .running_variance = parts.subspan(6, 2)};
  const auto with = [&](const auto& change) {
    Norm<float> norm = good;
    change(norm);
    return [&, norm] { norm.forward(x, out); };
  };
  std::array<std::byte, 1> tiny{};
  EXPECT_TRUE(Refuses(with([](auto& n) { n.batch = 3; }), "has 4 elements, but needs 6"));
  EXPECT_TRUE(Refuses(with([](auto& n) { n.mean = {}; }), "mean is a null pointer"));
  EXPECT_TRUE(
      Refuses(with([](auto& n) { n.running_mean = n.mean; }), "running_mean overlaps mean"));
  EXPECT_TRUE(
      Refuses(with([](auto& n) { n.running_variance = {}; }), "running_variance is a null"));
  EXPECT_TRUE(
      Refuses(with([&](auto& n) { n.weight = std::span(out).first(2); }), "out overlaps weight"));
  EXPECT_TRUE(Refuses(with([&](auto& n) { n.workspace = tiny; }), "workspace has 1 elements"));
  EXPECT_EQ(out, std::vector<float>(4, 7));
  EXPECT_EQ(state, std::vector<float>(8, 7));

  good.forward(x, out);
  EXPECT_EQ(std::vector(state.begin(), state.begin() + 4), (std::vector<float>{2, 4, 1, 4}));
}

TEST(Fused, RmsNormAddsAResidualInPlace) {
  std::vector<float> x{1, 1, -1, 0};
  std::vector<float> residual{2, 3, 1, 0};
  const std::vector<float> grad_sum{10, 20, 30, 40};
  std::array<float, 1> mean_square{};
  const Norm<float> norm{.channels = 4,
                         .groups = 1,
                         .eps = 0,
                         .variance = mean_square,
                         .rms = true,
                         .join = SILUET_ADD_THEN_NORM,
                         .other = residual,
                         .sum = residual,
                         .grad_sum = grad_sum};
  norm.forward(x, x);
  EXPECT_EQ(residual, (std::vector<float>{3, 4, 0, 0}));
  EXPECT_EQ(mean_square[0], 6.25);
  EXPECT_FLOAT_EQ(x[1], 1.6);

  std::vector<float> grad{0, 0, 5, 0};
  std::vector<float> grad_weight(4);
  std::vector<float> grad_bias(4);
  norm.backward(grad, residual, grad, grad_weight, grad_bias);
  EXPECT_EQ(grad, (std::vector<float>{10, 20, 32, 40}));
}

TEST(Fused, JoinsCheckEverythingBeforeTheyWrite) {
  std::vector<float> memory(32, 7);
  const auto array = [&](size_t start) { return std::span(memory).subspan(start, 4); };
  const auto x = array(0);
  const auto grad = array(4);
  const auto out = array(8);
  const Norm<float> good{.channels = 4,
                         .groups = 1,
                         .mean = array(12).first(1),
                         .variance = array(13).first(1),
                         .join = SILUET_NORM_THEN_GATE,
                         .other = array(16),
                         .grad_other = array(20)};
  Norm<float> norm;
  const auto forward = [&] { std::exchange(norm, good).forward(x, out); };
  const auto backward = [&] {
    std::exchange(norm, good).backward(grad, x, out, array(24), array(28));
  };
  norm = good;
  norm.join = static_cast<siluet_join>(5);
  EXPECT_TRUE(Refuses(forward, "unknown join number 5"));
  norm.join = SILUET_NO_JOIN;
  EXPECT_TRUE(Refuses(forward, "other is given, but no join"));
  norm.other = {};
  EXPECT_TRUE(Refuses(forward, "other is a null pointer"));
  norm.other = array(16).first(3);
  EXPECT_TRUE(Refuses(forward, "other has 3 elements"));
  norm.other = array(7);
  EXPECT_TRUE(Refuses(forward, "out overlaps part of other"));
  norm.other = array(12);
  EXPECT_TRUE(Refuses(forward, "mean overlaps other"));
  norm.join = SILUET_ADD_THEN_NORM;
  EXPECT_TRUE(Refuses(forward, "sum is a null pointer"));
  norm.join = SILUET_ADD_THEN_NORM;
  norm.sum = out;
  EXPECT_TRUE(Refuses(forward, "sum overlaps out"));
  norm = {.channels = 4, .rms = true};
  EXPECT_TRUE(Refuses(forward, "RMSNorm needs one group"));

  norm.grad_other = {};
  EXPECT_TRUE(Refuses(backward, "grad_other is a null pointer"));
  norm.grad_other = x;
  EXPECT_TRUE(Refuses(backward, "grad_other overlaps x"));
  norm.grad_other = out;
  EXPECT_TRUE(Refuses(backward, "grad_other overlaps grad_x"));
  norm.grad_other = array(24);
  EXPECT_TRUE(Refuses(backward, "grad_weight overlaps grad_other"));
  norm.grad_sum = grad;
  EXPECT_TRUE(Refuses(backward, "this join has no sum"));
  norm.join = SILUET_ADD_THEN_NORM;
  norm.grad_sum = array(7);
  EXPECT_TRUE(Refuses(backward, "grad_x overlaps part of grad_sum"));
  EXPECT_EQ(memory, std::vector<float>(32, 7));

  EXPECT_NO_THROW(forward());
  EXPECT_NO_THROW(backward());
}

TEST(Fused, ScratchDoesNotGrowWithTheBatch) {
  for (const size_t groups : {0, 1, 8}) {
    for (const size_t spatial : {1, 6400}) {
      const auto bytes = [&](size_t batch) {
        return Norm<float>{.batch = batch, .channels = 64, .spatial = spatial, .groups = groups}
            .workspace_size();
      };
      EXPECT_EQ(bytes(size_t{1} << 30), bytes(size_t{1} << 20));
      EXPECT_LT(bytes(size_t{1} << 30), size_t{2} << 20);
    }
  }
}

}  // namespace
}  // namespace siluet::testing
