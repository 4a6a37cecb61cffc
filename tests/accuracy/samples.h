// The inputs of a quick accuracy test: all of a 16-bit type, and a wide sample of the others.
#pragma once

#include <hwy/base.h>

#include <cmath>
#include <limits>
#include <random>
#include <vector>

namespace siluet::accuracy {

// `scale` is where the function does what it usually does at 1, such as 1/β.
template <class T>
std::vector<T> Samples(size_t per_range, double scale = 1) {
  std::vector<T> samples;
  if constexpr (sizeof(T) == 2) {
    for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) samples.push_back(T::FromBits(bits));
  } else {
    using Limits = std::numeric_limits<T>;
    std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): tests must repeat
    for (const double width : {0.01, 0.5, 2.0, 5.0, 16.0, 45.0, 150.0, 800.0}) {
      std::uniform_real_distribution<double> uniform(-width * scale, width * scale);
      for (size_t i = 0; i < per_range; ++i) samples.push_back(static_cast<T>(uniform(random)));
    }
    for (size_t i = 0; i < per_range; ++i) {
      samples.push_back(hwy::BitCastScalar<T>(static_cast<hwy::MakeUnsigned<T>>(random())));
    }

    // Kinks, the ends of the type, and the ends of the formulas' ranges, each with its neighbours.
    std::vector<T> edges{0, Limits::min(), Limits::max(), Limits::infinity(), Limits::quiet_NaN()};
    for (const double edge : {0.25, 1.5, 2.5, 3.0, 5.5, 6.0, 7.4, 7.875, 9.1, 9.25, 11.0, 11.125,
                              14.875, 16.4, 22.0, 26.3, 39.0}) {
      edges.push_back(static_cast<T>(edge));
    }
    for (const int exponent : {30, 60, 126, 149, 240, 250, 500, 1022, 1074, 1200}) {
      edges.push_back(static_cast<T>(exponent * std::log(2.0) * scale));
    }
    for (const T edge : edges) {
      T below = edge;
      T above = edge;
      for (int step = 0; step < 4; ++step) {
        samples.insert(samples.end(), {below, -below, above, -above});
        below = std::nextafter(below, T{0});
        above = std::nextafter(above, Limits::infinity());
      }
    }
  }
  return samples;
}

}  // namespace siluet::accuracy
