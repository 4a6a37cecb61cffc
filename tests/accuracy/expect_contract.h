#pragma once

#include <gtest/gtest.h>

#include <cmath>

#include "accuracy/measure.h"
#include "accuracy/samples.h"

namespace siluet::accuracy {

// For every activation and direction, with usual parameters and the most extreme allowed.
template <class T>
void ExpectContract(std::span<const Contender> contenders, size_t samples_per_range) {
  for (const Case& subject : Cases({0, 0.7, -1.3, 1e-15, -1e-15, 1e15, -1e15})) {
    Measurement<T> measurement(subject, contenders);
    measurement.Add(Samples<T>(samples_per_range));
    if (subject.parameter != 0 && sizeof(T) > 2) {
      measurement.Add(Samples<T>(samples_per_range, 1 / std::abs(subject.parameter)));
    }
    for (size_t i = 0; i < contenders.size(); ++i) {
      for (const Direction direction : kDirections) {
        const Worst& worst = measurement.Result(i, direction);
        EXPECT_LE(worst.error, kFormats[kDtype<T>].Bound(direction))
            << subject.Label() << (direction == Direction::kForward ? "" : " backward") << " on "
            << contenders[i].name << " at " << worst.input;
      }
    }
  }
}

}  // namespace siluet::accuracy
