#pragma once

#include <algorithm>

#include "network/layout.h"
#include "runtime/errors.h"
#include "runtime/pool.h"
#include "runtime/workers.h"

namespace siluet::network {

// No more threads than can each have some tens of microseconds of work on so many rows.
inline size_t ThreadsFor(const Layout& layout, size_t rows, int threads) {
  if (threads < 0) Refuse("the number of threads is ", threads, ", but must not be negative");
  const size_t wanted = threads > 0 ? std::min(threads, kMostThreads) : DefaultThreadCount();
  const size_t useful = std::min(rows / cpu::kBlockRows, rows * layout.parameter_count >> 20);
  return std::clamp<size_t>(useful, 1, wanted);
}

}  // namespace siluet::network
