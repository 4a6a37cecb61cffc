#pragma once

#include <gtest/gtest.h>
#include <hwy/base.h>

#include <cstring>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace siluet::testing {

using AllTypes = ::testing::Types<float, double, hwy::float16_t, hwy::bfloat16_t>;

template <class T>
std::vector<T> Normal(size_t count, uint64_t seed, double deviation = 2, double mean = 0) {
  std::mt19937_64 random(seed);
  std::normal_distribution<double> normal(mean, deviation);
  std::vector<T> values(count);
  for (T& value : values) value = hwy::ConvertScalarTo<T>(normal(random));
  return values;
}

template <class A, class B>
bool SameBits(const A& a, const B& b) {
  return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b)));
}

template <class Call>
::testing::AssertionResult Refuses(const Call& call, const std::string& cause) {
  try {
    call();
  } catch (const std::invalid_argument& error) {
    if (std::strstr(error.what(), cause.c_str()) != nullptr) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the message was: " << error.what();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace siluet::testing
