#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "siluet/siluet.h"

namespace siluet {

inline constexpr int kMostThreads = 128;

// Threads for one caller's jobs, which may last only microseconds. Unlike Highway's or OpenMP's, a
// job never waits for a thread that is asleep or has lost its core: the others take its tasks.
class Workers {
 public:
  // How long a thread looks for another job before it sleeps.
  static constexpr std::chrono::microseconds kAlertness{100};

  explicit Workers(size_t count);  // the caller included
  ~Workers() { Stop(); }

  size_t Count() const { return shares_.size(); }
  const siluet_executor* Executor() const { return &executor_; }

  void Run(int64_t begin, int64_t end, siluet_tasks tasks, void* job);

 private:
  static constexpr int64_t kMostAtOnce = 64;

  // Each thread starts on the same share of every job, whose data is then in its cache.
  struct alignas(128) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void Serve(size_t worker);
  void AwaitChange(uint64_t seen);
  void Work(size_t worker);
  void Stop();

  std::vector<Share> shares_;
  siluet_executor executor_;
  siluet_tasks tasks_ = nullptr;
  void* job_ = nullptr;
  std::atomic<uint64_t> phase_ = 0;  // odd while a job may be joined
  std::atomic<int> joined_ = 0;
  std::atomic<int> sleeping_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::thread> helpers_;
};

}  // namespace siluet
