// An element's bits depend on nothing but its value, and the loop stays inside its arrays.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "accuracy/measure.h"
#include "accuracy/samples.h"
#include "cpp/support.h"

namespace siluet::accuracy {
namespace {

using testing::Normal;
using testing::SameBits;

template <class T>
class Loop : public ::testing::Test {
 protected:
  template <class Check>
  static void ForEachKernel(const Check& check) {
    for (const cpu::Target& target : SupportedTargets()) {
      for (const Case& subject : Cases({-1.3})) {
        for (const Direction direction : kDirections) {
          SCOPED_TRACE(subject.Label() + " on " + target.name);
          check(target.kernel(subject.activation, kDtype<T>, direction), subject.parameter);
          if (HasFailure()) return;
        }
      }
    }
  }

  static std::vector<T> OneByOne(cpu::Kernel kernel, double parameter, const std::vector<T>& grad,
                                 const std::vector<T>& x) {
    std::vector<T> out(x.size());
    for (size_t i = 0; i < x.size(); ++i) kernel({parameter, &grad[i], &x[i], &out[i]}, 0, 1);
    return out;
  }
};
TYPED_TEST_SUITE(Loop, testing::AllTypes);

// Sorted, most blocks take the Ordinary path; alone, every element takes the Whole one.
TYPED_TEST(Loop, OrdinaryAndWholeRangesAgree) {
  auto x = Samples<TypeParam>(2000);
  if constexpr (sizeof(TypeParam) > 2) {
    std::ranges::sort(x, [](auto a, auto b) { return std::is_lt(std::strong_order(a, b)); });
  }
  const auto grad = Normal<TypeParam>(x.size(), 1);
  this->ForEachKernel([&](cpu::Kernel kernel, double parameter) {
    std::vector<TypeParam> out(x.size());
    kernel({parameter, grad.data(), x.data(), out.data()}, 0, x.size());
    EXPECT_TRUE(SameBits(out, this->OneByOne(kernel, parameter, grad, x)));
  });
}

TYPED_TEST(Loop, AnyLengthOffsetAndStoreGivesTheSameBitsAndTouchesNothingElse) {
  constexpr size_t kSize = 3000;
  auto x = Normal<TypeParam>(kSize, 2);
  x[70] = hwy::ConvertScalarTo<TypeParam>(-INFINITY);
  x[700] = hwy::ConvertScalarTo<TypeParam>(NAN);
  x[1500] = hwy::ConvertScalarTo<TypeParam>(-100.0F);
  const auto grad = Normal<TypeParam>(kSize, 3);
  const auto untouched = Normal<TypeParam>(kSize, 4);

  this->ForEachKernel([&](cpu::Kernel kernel, double parameter) {
    const auto all = this->OneByOne(kernel, parameter, grad, x);
    for (size_t trial = 0; trial < 180; ++trial) {
      const size_t begin = trial * 7 % 33;
      const size_t count = trial < 140 ? trial : 2000 + trial;
      auto expected = untouched;
      std::copy_n(&all[begin], count, &expected[begin]);
      auto out = untouched;
      kernel({parameter, grad.data(), x.data(), out.data(), trial % 2 == 0}, begin, begin + count);
      ASSERT_TRUE(SameBits(out, expected)) << count << " elements from " << begin;
    }

    auto over_x = x;
    kernel({parameter, grad.data(), over_x.data(), over_x.data()}, 0, kSize);
    EXPECT_TRUE(SameBits(over_x, all));
    auto over_grad = grad;
    kernel({parameter, over_grad.data(), x.data(), over_grad.data()}, 0, kSize);
    EXPECT_TRUE(SameBits(over_grad, all));
  });
}

TEST(ValueAndSlope, AreThoseOfTheSeparateKernels) {
  const auto x = Samples<float>(2000);
  const std::vector<float> ones(x.size(), 1);
  for (const cpu::Target& target : SupportedTargets()) {
    for (const Case& subject : Cases({-1.3})) {
      SCOPED_TRACE(subject.Label() + " on " + target.name);
      auto value = x;
      auto slope = x;
      target.value_and_slope_kernel(subject.activation)({.parameter = subject.parameter,
                                                         .x = value.data(),
                                                         .out = value.data(),
                                                         .slope = slope.data()},
                                                        0, x.size());
      for (const Direction direction : kDirections) {
        auto alone = x;
        target.kernel(subject.activation, SILUET_FLOAT32, direction)(
            {subject.parameter, ones.data(), x.data(), alone.data()}, 0, x.size());
        const auto& together = direction == Direction::kForward ? value : slope;
        for (size_t i = 0; i < x.size(); ++i) {
          ASSERT_TRUE(std::isnan(x[i]) ? std::isnan(together[i]) : together[i] == alone[i]) << x[i];
        }
      }
    }
  }
}

// Products of two 16-bit numbers are exact in float32, and meet every kind of tie.
TYPED_TEST(Loop, RoundsOnceToNearestEven) {
  const auto grad = Samples<TypeParam>(100);
  const std::vector x(grad.size(), hwy::ConvertScalarTo<TypeParam>(-1.0F));
  for (const cpu::Target& target : SupportedTargets()) {
    std::vector<TypeParam> out(x.size());
    target.kernel(SILUET_LEAKY_RELU, kDtype<TypeParam>, Direction::kBackward)(
        {1.5, grad.data(), x.data(), out.data()}, 0, x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      const double product = 1.5 * hwy::ConvertScalarTo<double>(grad[i]);
      const auto expected = hwy::ConvertScalarTo<double>(hwy::ConvertScalarTo<TypeParam>(product));
      const auto actual = hwy::ConvertScalarTo<double>(out[i]);
      ASSERT_TRUE(std::isnan(product) ? std::isnan(actual) : actual == expected)
          << target.name << " rounds " << product << " to " << actual;
    }
  }
}

}  // namespace
}  // namespace siluet::accuracy
