#pragma once

#include "cpu/highway_targets.h"

#if __has_include(<hwy/bit_set.h>)

#include <hwy/contrib/thread_pool/thread_pool.h>

namespace siluet {
using Workers = hwy::ThreadPool;
inline constexpr int kMostThreads = hwy::pool::kMaxThreads + 1;
}  // namespace siluet

#else

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace siluet {

inline constexpr int kMostThreads = 64;

// An installed Highway 1.3 lacks headers that its pool needs. This starts threads for each job.
class Workers {
 public:
  explicit Workers(size_t helpers) : helpers_(helpers) {}

  size_t NumWorkers() const { return helpers_ + 1; }

  template <class Task>
  void Run(uint64_t begin, uint64_t end, const Task& task) const {
    std::atomic<uint64_t> next = begin;
    const auto work = [&] {
      for (uint64_t i = next++; i < end; i = next++) task(i, 0);
    };
    std::vector<std::jthread> helpers(helpers_);
    for (std::jthread& helper : helpers) helper = std::jthread(work);
    work();
  }

 private:
  size_t helpers_;
};

}  // namespace siluet

#endif
