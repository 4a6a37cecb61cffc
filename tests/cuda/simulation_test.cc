// The CUDA kernels' own bodies on a simulated grid, under AddressSanitizer, beside the CPU's.
//
// Arrays have their exact sizes, so a stray access is caught. Outputs replace inputs, so an element
// that is written twice, or never, comes out wrong.

#include <gtest/gtest.h>

#include <cmath>

#include "accuracy/expect_contract.h"
#include "cpp/support.h"
#include "cuda/comparison.h"
#include "siluet/fused.hpp"
#include "siluet/siluet.hpp"

namespace siluet::accuracy {
namespace {

using detail::check;
using testing::Normal;

template <class T>
class Simulation : public ::testing::Test {};
TYPED_TEST_SUITE(Simulation, DeviceTypes);

TYPED_TEST(Simulation, KeepsTheContract) {
  const auto run = [](siluet_activation activation, siluet_dtype dtype, Direction direction,
                      const Operands& operands, size_t count) {
    CudaBackend()->Elementwise(activation, dtype, direction, operands, count, Device());
  };
  const std::array<Contender, 1> one_lane{{{"one lane", run}}};
  ExpectContract<TypeParam>(one_lane, 10'000);
}

TYPED_TEST(Simulation, ElementwiseAndDropout) {
  const uint64_t seed_offset = 99;
  const siluet_dropout dropout{SILUET_SELU, 0, kDtype<TypeParam>, 0.3, true,
                               1ULL << 40,  7, &seed_offset};
  for (const size_t count : {1, 7, 8, 2049, 10'000, 4'200'003}) {
    for (const size_t shift : {0, 1}) {
      const auto x = Normal<TypeParam>(count + shift, 1, 5);
      const auto run = [&](int kind, const Executor* on) {
        auto data = Normal<TypeParam>(count + shift, 2);
        TypeParam* out = &data[shift];
        if (kind == 0) check(siluet_forward(SILUET_MISH, 0, dropout.dtype, out, out, count, on));
        if (kind == 1)
          check(siluet_backward(SILUET_GELU, 0, dropout.dtype, out, &x[shift], out, count, on));
        if (kind == 2) check(siluet_dropout_forward(&dropout, out, out, count, on));
        if (kind == 3) check(siluet_dropout_backward(&dropout, out, &x[shift], out, count, on));
        return data;
      };
      const int kinds = count < 1'000'000 ? 4 : shift == 0 ? 1 : 0;  // a large one takes two steps
      for (int kind = 0; kind < kinds; ++kind) ExpectClose(run(kind, Device()), run(kind, nullptr));
    }
  }
}

TYPED_TEST(Simulation, Gated) {
  for (const size_t width : {1, 12, 64, 3420}) {
    for (const size_t step : {1, 2}) {
      const size_t rows = width == 1 ? 600 : 5;
      const siluet_glu glu{SILUET_SWISH, 1.702, kDtype<TypeParam>, step == 1 ? 0.0 : 3.0, 1,
                           rows,         width};
      const size_t stride = 2 * width + (width == 12 ? 3 : 0);
      const size_t up = step == 1 ? width : 1;
      const auto grad = Normal<TypeParam>(width, 2);  // the same for every row
      const auto run = [&](Direction direction, const Executor* on) {
        auto data = Normal<TypeParam>((rows - 1) * stride + 2 * width, 1);
        const siluet_input_matrix gate_in{data.data(), stride, step};
        const siluet_input_matrix up_in{&data[up], stride, step};
        const siluet_output_matrix gate_out{data.data(), stride, step};
        check(direction == Direction::kForward
                  ? siluet_glu_forward(&glu, gate_in, up_in, gate_out, on)
                  : siluet_glu_backward(&glu, {grad.data(), 0, 1}, gate_in, up_in, gate_out,
                                        {&data[up], stride, step}, on));
        return data;
      };
      for (const Direction d : kDirections) ExpectClose(run(d, Device()), run(d, nullptr), 8);
    }
  }
}

TEST(Device, PassesNoGradientThroughAFlatPart) {
  const std::vector<float> x{-1, 1, -1, 1};
  const std::vector<float> grad{INFINITY, 2, NAN, 2};
  const std::vector<float> expected{0, 2, 0, 2};
  std::vector<float> out(4);
  std::vector<float> unused(4);
  relu_backward(grad, x, out, Device());
  EXPECT_EQ(out, expected);
  glu_backward({SILUET_RELU}, grad, x, x, out, unused, Device());
  EXPECT_EQ(out, expected);

  siluet_norm norm{};  // of mean 0 and variance 1
  norm.activation = SILUET_RELU;
  norm.batch = 4;
  norm.channels = norm.spatial = 1;
  check(siluet_batch_norm_input_gradient(&norm, grad.data(), x.data(), nullptr, nullptr, 0,
                                         out.data(), Device()));
  EXPECT_EQ(out, expected);
}

TEST(Device, RefusesWhatItHasNoKernelFor) {
  std::vector<double> x(4);
  EXPECT_TRUE(testing::Refuses([&] { silu(x, x, Device()); }, "no CUDA kernel for float64"));
  std::vector<float> data(4);
  std::array<float, 2> statistics{};
  siluet_norm norm{};
  norm.batch = 4;
  norm.channels = norm.spatial = 1;
  norm.mean = statistics.data();
  norm.variance = &statistics[1];
  const auto forward = [&] {
    check(siluet_norm_forward(&norm, data.data(), data.data(), Device()));
  };
  EXPECT_TRUE(testing::Refuses(forward, "without a workspace"));
}

}  // namespace
}  // namespace siluet::accuracy
