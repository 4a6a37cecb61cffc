#include "siluet/conv.hpp"

#include <gtest/gtest.h>

#include "cpp/random_conv.h"

namespace siluet::testing {
namespace {

constexpr std::array kKinds{SILUET_CONV_NONE, SILUET_CONV_DEPTHWISE, SILUET_CONV_POINTWISE};

template <class T>
class ConvBlock : public ::testing::Test {};
using StoredTypes = ::testing::Types<float, hwy::float16_t, hwy::bfloat16_t>;
TYPED_TEST_SUITE(ConvBlock, StoredTypes);

TYPED_TEST(ConvBlock, ResultsAndGradientsAreWithinTheBound) {
  for (uint64_t seed = 0; seed < 90; ++seed) {
    SCOPED_TRACE(seed);
    const RandomBlock<TypeParam> block(kKinds[seed % 3], seed);
    block.RunBothWays();
    ExpectAllWithinBounds(block);
  }
}

TYPED_TEST(ConvBlock, AStageAfterItIsWithinTheBound) {
  for (uint64_t seed = 100; seed < 130; ++seed) {
    SCOPED_TRACE(seed);
    RandomBlock<TypeParam> block(kKinds[seed % 3], seed);
    block.conv.after = block.NewStage(block.conv.out_channels, block.conv.out_size());
    block.conv.forward(block.x, block.results);
    const Sizeds exact = ConvReference<TypeParam>(block.conv, block.x).Forward();
    ExpectWithinBound("out", block.results.out, exact, block.Terms());
    ExpectMeasurementsOfStoredResult(block);
  }
}

TEST(Conv, NeitherThreadsNorTheWorkspacesContentsChangeABit) {
  const auto run_backwards = [](void*, int64_t count, siluet_tasks tasks, void* job) {
    for (; count > 0; --count) tasks(count - 1, count, job);
  };
  const Executor backwards{.run = run_backwards, .context = nullptr};
  for (uint64_t seed = 200; seed < 212; ++seed) {
    const RandomBlock<float> alone(kKinds[seed % 3], seed, 70);
    set_num_threads(1);
    alone.RunBothWays();
    set_num_threads(5);
    for (const Executor* executor : {static_cast<const Executor*>(nullptr), &backwards}) {
      RandomBlock<float> shared(kKinds[seed % 3], seed, 70);
      std::vector<std::byte> not_numbers(shared.conv.workspace_size(), std::byte{0xff});
      shared.conv.workspace = not_numbers;
      shared.conv.executor = executor;
      shared.RunBothWays();
      ASSERT_TRUE(shared.Equals(alone)) << seed;
    }
  }
}

TEST(Conv, ALargeMeanDoesNotCancelTheVariance) {
  std::vector<float> x(40'000);
  for (size_t i = 0; i < x.size(); ++i) x[i] = i % 2 == 0 ? 99'999 : 100'001;
  float mean = 0;
  float variance = 0;
  Conv<float>{.batch = 4, .height = 100, .width = 100}.forward(
      x, {.mean = {&mean, 1}, .variance = {&variance, 1}});
  EXPECT_EQ(mean, 100'000);
  EXPECT_EQ(variance, 1);
}

TEST(Conv, AddsToTheGradientOfAnInputWithTwoUses) {
  const std::vector<float> x{1, 2, 3, 4};
  const std::vector<float> of_pooled{8};
  std::vector<float> of_x{10, 20, 30, 40};
  Conv<float>{.height = 2, .width = 2}.backward(x, {}, {.pooled = of_pooled},
                                                {.x = of_x, .add_to_x = true});
  EXPECT_EQ(of_x, (std::vector<float>{12, 22, 32, 42}));
}

TEST(Conv, RefusesBadArgumentsAndWritesNothing) {
  using Block = RandomBlock<float>;
  const auto refuses = [](const char* cause, void (*spoil)(Block&)) {
    Block block(SILUET_CONV_DEPTHWISE, 1);
    spoil(block);
    EXPECT_TRUE(Refuses([&] { block.conv.forward(block.x, block.results); }, cause));
    EXPECT_TRUE(block.Equals(Block(SILUET_CONV_DEPTHWISE, 1)));
  };
  refuses("size is 9", [](Block& block) { block.conv.size = 9; });
  refuses("stride is 0", [](Block& block) { block.conv.stride = 0; });
  refuses("x has", [](Block& block) { ++block.conv.batch; });
  refuses("kernel has 0", [](Block& block) { block.conv.kernel = {}; });
  refuses("at least one pixel", [](Block& block) { block.conv.width = 0; });
  refuses("together", [](Block& block) { block.results.variance = {}; });
  refuses("overlap", [](Block& block) { block.results.variance = block.results.mean; });
  refuses("eps", [](Block& block) { block.conv.after = {.activation = SILUET_RELU, .eps = -1}; });
  refuses("pixels across", [](Block& block) {
    block.conv.height = 1;
    block.conv.padding = 0;
  });

  Block block(SILUET_CONV_POINTWISE, 1);
  block.conv.after.activation = SILUET_RELU;
  EXPECT_TRUE(Refuses([&] { block.RunBothWays(); }, "no backward pass"));
}

}  // namespace
}  // namespace siluet::testing
