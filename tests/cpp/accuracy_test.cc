// The contract, for every activation, type, direction and target.

#include <gtest/gtest.h>

#include <cmath>

#include "accuracy/expect_contract.h"
#include "cpp/support.h"

namespace siluet::accuracy {
namespace {

template <class T>
class Accuracy : public ::testing::Test {};
TYPED_TEST_SUITE(Accuracy, testing::AllTypes);

TYPED_TEST(Accuracy, KeepsTheContract) {
  ExpectContract<TypeParam>(CpuContenders(), std::is_same_v<TypeParam, double> ? 6'000 : 200'000);
}

TEST(Goal, MeasuresInUnitsOfTheLastPlace) {
  const auto error = [](double exact, double computed) {
    return Goal<double>(kFormats[SILUET_FLOAT32], Direction::kForward, {exact, 0}).Error(computed);
  };
  EXPECT_EQ(error(1.5, 1.5 + 0x3p-23), 3);
  EXPECT_EQ(error(-1, -1 + 0x1p-24), 1);
  EXPECT_EQ(error(0x1p-140, 0), 512);
  EXPECT_EQ(error(-0.0, 0x1p-148), 2);
  EXPECT_EQ(error(1e60, INFINITY), 0);
  EXPECT_GT(error(1e30, INFINITY), 1e9);
  EXPECT_EQ(error(NAN, NAN), 0);
  EXPECT_EQ(error(NAN, 0), INFINITY);
  EXPECT_EQ(error(0, NAN), INFINITY);
}

TEST(Goal, ForgivesOnlyADerivativeNearItsZero) {
  const auto error = [](Direction direction, double x) {
    return Goal<double>(kFormats[SILUET_FLOAT32], direction, {0, 0, x}).Error(0x1p-22);
  };
  EXPECT_EQ(error(Direction::kBackward, -1), 0);
  EXPECT_GT(error(Direction::kBackward, -2.6), 8);
  EXPECT_GT(error(Direction::kForward, -1), 8);
}

TEST(Goal, TakesAnAbsoluteBoundInPlaceOfUlpsOrBesideARounding) {
  const auto error = [](siluet_dtype dtype, Direction direction, double exact, double miss) {
    return Goal<double>(kFormats[dtype], direction, {exact, exact, 0, true}).Error(exact + miss);
  };
  EXPECT_EQ(error(SILUET_FLOAT32, Direction::kForward, 0, 0x1p-20), 4);
  EXPECT_EQ(error(SILUET_FLOAT32, Direction::kForward, 100, 0x1p-20), 4);
  EXPECT_EQ(error(SILUET_FLOAT64, Direction::kBackward, 1, 0x1p-18), 8);
  EXPECT_EQ(error(SILUET_FLOAT16, Direction::kForward, 1.5, 0x1p-20 + 0x1p-11), 0.5);
}

}  // namespace
}  // namespace siluet::accuracy
