// Divides a call's workspace: arrays that all threads share, and scratch memory for each.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <thread>

namespace siluet::cpu {

// Hands out arrays that start on cache lines. Without memory, it only counts their size.
class Arena {
 public:
  explicit Arena(void* memory)
      : next_(reinterpret_cast<uintptr_t>(memory)), start_(next_), has_memory_(memory != nullptr) {}

  template <class T>
  T* Take(size_t count) {
    const uintptr_t array = (next_ + kLineBytes - 1) / kLineBytes * kLineBytes;
    next_ = array + count * sizeof(T);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return has_memory_ ? reinterpret_cast<T*>(array) : nullptr;
  }

  // With room to align the first array.
  size_t BytesNeeded() const { return next_ - start_ + kLineBytes; }

 private:
  static constexpr size_t kLineBytes = 64;

  uintptr_t next_;
  uintptr_t start_;
  bool has_memory_;
};

// Lets a thread that has finished its own tasks take over the last of a slower one's. PyTorch's
// executor gives each thread a fixed share, and cores that are shared seldom keep one pace.
class TaskClaims {
 public:
  TaskClaims(Arena& arena, size_t tasks) : tasks_(tasks), claimed_(arena.Take<bool>(tasks)) {}

  void Clear() const { std::fill_n(claimed_, tasks_, false); }

  // Calls run(task) for those from `begin` to `end` that are still free, and then for any others.
  template <class Run>
  void RunFrom(size_t begin, size_t end, const Run& run) const {
    for (size_t task = begin; task < end; ++task) {
      if (Claim(task)) run(task);
    }
    for (size_t task = tasks_; task-- > 0;) {
      if (Claim(task)) run(task);
    }
  }

 private:
  bool Claim(size_t task) const {
    const std::atomic_ref claimed(claimed_[task]);
    return !claimed.load(std::memory_order_relaxed) &&
           !claimed.exchange(true, std::memory_order_relaxed);
  }

  size_t tasks_;
  bool* claimed_;
};

// An executor does not say which thread runs a task, so a thread borrows a slot while it works.
class ScratchSlots {
 public:
  ScratchSlots(Arena& arena, size_t bytes, size_t tasks)
      : bytes_(bytes),
        count_(std::min(tasks, MostThreads())),
        memory_(arena.Take<char>(count_ * bytes)) {}

  // Calls use(arena). It waits only if there are more threads than CPUs.
  template <class Use>
  void Borrow(const Use& use) {
    // The slot that this thread had last is most likely in its cache.
    thread_local size_t favourite = 0;
    size_t slot = favourite < count_ ? favourite : 0;
    for (size_t tries = 0; taken_[slot].exchange(true, std::memory_order_acquire); ++tries) {
      slot = tries % count_;
      if (tries >= count_) std::this_thread::yield();
    }
    favourite = slot;
    Arena arena(memory_ + slot * bytes_);
    use(arena);
    taken_[slot].store(false, std::memory_order_release);
  }

 private:
  static constexpr size_t kMostSlots = 256;

  static size_t MostThreads() {
    static const size_t cpus = std::thread::hardware_concurrency();
    return std::clamp<size_t>(cpus, 1, kMostSlots);
  }

  size_t bytes_;
  size_t count_;
  char* memory_;
  std::array<std::atomic<bool>, kMostSlots> taken_{};
};

}  // namespace siluet::cpu
