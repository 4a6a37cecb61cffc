// Fetches what a thread will need next, a little at a time while it computes. A kernel that first
// loads a tile and then works on it would otherwise leave memory and arithmetic idle by turns.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "cpu/prefetch.h"
#include "runtime/operands.h"

namespace siluet::cpu {

enum class Use : uint8_t { kRead, kWrite };

class Lookahead {
 public:
  // GCC would compile a default one for the instruction set of its first caller, and share that.
  Lookahead() {}  // NOLINT(modernize-use-equals-default)

  // Forgets what is left. What is added next is spread over as much work as the last tile took.
  void Restart() {
    if (work_ > 0) per_work_ = 1 / static_cast<float>(std::exchange(work_, 0));
    count_ = current_ = 0;
    lines_per_work_ = owed_ = 0;
  }

  // Runs of `bytes` each, `stride` bytes apart.
  void Add(Use use, uintptr_t start, size_t bytes, size_t runs, size_t stride) {
    if (count_ == regions_.size() || bytes * runs == 0) return;
    if (stride < bytes + kLineBytes) bytes += (std::exchange(runs, 1) - 1) * stride;
    regions_[count_++] = {start, 0, bytes, runs, stride, use};
    lines_per_work_ += static_cast<float>(DivideRoundingUp(bytes, kLineBytes) * runs) * per_work_;
  }

  // Work is counted in multiplications of vectors, or in what takes as long.
  [[gnu::always_inline]] void Advance(size_t work) {
    work_ += work;
    owed_ += static_cast<float>(static_cast<int64_t>(work)) * lines_per_work_;
    auto lines = static_cast<int64_t>(owed_);
    owed_ -= static_cast<float>(lines);
    while (lines > 0 && current_ < count_) {
      Region& region = regions_[current_];
      size_t done = region.done;
      for (; lines > 0 && done < region.bytes; --lines, done += kLineBytes) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        const auto* line = reinterpret_cast<const char*>(region.start + done);
        if (region.use == Use::kWrite) {
          PrefetchToWrite(line);
        } else {  // into the second-level cache, since the first is full of what is being computed
          __builtin_prefetch(line, 0, 2);
        }
      }
      region.done = done;
      if (done < region.bytes) return;
      region.done = 0;
      region.start += region.stride;
      if (--region.runs == 0) ++current_;
    }
  }

 private:
  static constexpr size_t kLineBytes = 64;

  struct Region {
    uintptr_t start;
    size_t done;  // of the first run's bytes
    size_t bytes;
    size_t runs;
    size_t stride;
    Use use;
  };

  std::array<Region, 16> regions_;
  size_t count_ = 0;
  size_t current_ = 0;
  size_t work_ = 0;  // since the restart
  float per_work_ = 0;
  float lines_per_work_ = 0;
  float owed_ = 0;
};

}  // namespace siluet::cpu
