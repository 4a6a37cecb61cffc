// Compares the simulated device's results with the CPU's.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "accuracy/measure.h"
#include "siluet/siluet.hpp"

namespace siluet::accuracy {

using DeviceTypes = ::testing::Types<float, hwy::float16_t, hwy::bfloat16_t>;

inline const Executor* Device() {
  static const Executor executor = cuda_executor(nullptr);
  return &executor;
}

template <class T>
void ExpectClose(const std::vector<T>& actual, const std::vector<T>& expected, double scale = 1) {
  for (size_t i = 0; i < actual.size(); ++i) {
    const auto a = hwy::ConvertScalarTo<double>(actual[i]);
    const auto b = hwy::ConvertScalarTo<double>(expected[i]);
    // Each side's rounding, and each side's error in float32.
    ASSERT_NEAR(a, b, kFormats[kDtype<T>].epsilon * std::abs(b) + 0x1p-19 * (scale + std::abs(b)))
        << "at " << i;
  }
}

}  // namespace siluet::accuracy
