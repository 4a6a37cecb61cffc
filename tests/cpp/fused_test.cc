// The fused blocks' C and C++ interfaces. Their numbers are tested through NumPy.

#include <gtest/gtest.h>

#include <array>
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
