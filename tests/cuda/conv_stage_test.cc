// The convolution block's stage on the simulated grid, within the CPU's bounds.

#include <gtest/gtest.h>

#include "cpp/random_conv.h"
#include "cuda/comparison.h"

namespace siluet::testing {
namespace {

template <class T>
class SimulatedStage : public ::testing::Test {};
TYPED_TEST_SUITE(SimulatedStage, accuracy::DeviceTypes);

TYPED_TEST(SimulatedStage, ResultsAndGradientsAreWithinTheBound) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    RandomBlock<TypeParam> block(SILUET_CONV_NONE, seed, seed < 3 ? 60 : 12);
    block.conv.executor = accuracy::Device();
    std::vector<std::byte> not_numbers(block.conv.workspace_size(), std::byte{0xff});
    block.conv.workspace = not_numbers;
    block.RunBothWays();
    ExpectAllWithinBounds(block);
  }
}

TEST(SimulatedFloatStage, PoolsAndMeasuresWithoutStoringAndAddsGradientsInPlace) {
  std::vector<std::byte> workspace(4096);
  const Conv<float> conv{
      .batch = 2, .width = 2, .workspace = workspace, .executor = accuracy::Device()};
  const std::vector<float> x{1, 3, 5, 7};
  std::vector<float> mean(1);
  std::vector<float> variance(1);
  std::vector<float> pooled(2);
  conv.forward(x, {.mean = mean, .variance = variance, .pooled = pooled});
  EXPECT_EQ(std::tuple(mean[0], variance[0], pooled), std::tuple(4, 5, std::vector<float>{2, 6}));

  std::vector<float> of_x{10, 20, 30, 40};
  conv.backward(x, {}, {.pooled = pooled}, {.x = of_x, .add_to_x = true});
  conv.backward(x, {}, {.out = of_x, .mean = mean}, {.x = of_x});
  EXPECT_EQ(of_x, (std::vector<float>{12, 22, 34, 44}));
}

TEST(SimulatedFloatStage, RefusesConvolutionsAndNeedsAWorkspace) {
  for (const auto& [kind, cause] :
       {std::pair{SILUET_CONV_DEPTHWISE, "no CUDA kernel"}, {SILUET_CONV_NONE, "workspace"}}) {
    RandomBlock<float> block(kind, 1);
    block.conv.executor = accuracy::Device();
    EXPECT_TRUE(Refuses([&] { block.RunBothWays(); }, cause));
  }
}

}  // namespace
}  // namespace siluet::testing
