#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "runtime/float_modes.h"
#include "runtime/operands.h"
#include "runtime/pool.h"

namespace siluet {

// The most output that is not worth sharing: a few microseconds of work.
inline constexpr size_t kTaskBytes = size_t{128} << 10;

// Calls body(begin, end) on ranges that cover [0, count), each a whole number of grains but for the
// last, in the default floating-point modes.
template <class Body>
void ParallelFor(const siluet_executor* executor, size_t count, size_t grain, const Body& body) {
  auto run_tasks = [&](int64_t begin, int64_t end) {
    const DefaultFloatModes modes;
    body(static_cast<size_t>(begin) * grain, std::min(static_cast<size_t>(end) * grain, count));
  };
  if (executor == nullptr) executor = &kDefaultExecutor;
  if (count <= grain) return run_tasks(0, 1);
  executor->run(
      executor->context, static_cast<int64_t>(DivideRoundingUp(count, grain)),
      [](int64_t begin, int64_t end, void* job) {
        (*static_cast<decltype(run_tasks)*>(job))(begin, end);
      },
      &run_tasks);
}

}  // namespace siluet
