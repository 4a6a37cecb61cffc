#include "runtime/pool.h"

#if __has_include(<pthread.h>)
#include <pthread.h>
#endif

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include "runtime/checks.h"
#include "runtime/cpu_quota.h"
#include "runtime/workers.h"

namespace siluet {
namespace {

using Clock = std::chrono::steady_clock;

// Several times what it costs the caller to wake sleeping threads, and to reach alert ones.
constexpr std::chrono::microseconds kWorthWaking{60};
constexpr std::chrono::microseconds kWorthSharing{5};

// The whole number from 1 that is all of `text`.
std::optional<int> CountIn(std::string_view text) {
  int count = 0;
  const char* end = std::to_address(text.end());
  const bool is_whole = std::from_chars(std::to_address(text.begin()), end, count).ptr == end;
  return is_whole && count >= 1 ? std::optional(count) : std::nullopt;
}

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

int InitialThreadCount() {
  if (const std::string_view own = Variable("SILUET_NUM_THREADS"); !own.empty()) {
    if (const auto count = CountIn(own)) return *count;
    Refuse("SILUET_NUM_THREADS is '", own, "', but must be a whole number from 1");
  }
  // joblib, Dask and torchrun keep their workers from crowding one another with OpenMP's variable.
  // It may list a count for each level of nesting, and its mistakes are OpenMP's to report.
  const std::string_view levels = Variable("OMP_NUM_THREADS");
  const int allowed = CpusInAffinity();
  return std::min({allowed, CpuQuota().value_or(allowed),
                   CountIn(levels.substr(0, levels.find(','))).value_or(allowed)});
}

// Never destroyed: other threads may still be calling while the process exits.
class Pool {
 public:
  int ThreadCount() {
    if (thread_count_ == 0) {
      int unset = 0;
      thread_count_.compare_exchange_strong(unset, std::min(InitialThreadCount(), kMostThreads));
    }
    return thread_count_;
  }

  void SetThreadCount(int count) { thread_count_ = std::min(count, kMostThreads); }

  // The threads serve one caller at a time. Others work alone rather than wait, since the cores
  // are busy in any case.
  bool TryRun(int64_t begin, int64_t end, siluet_tasks tasks, void* job) {
    const auto thread_count = static_cast<size_t>(ThreadCount());
    thread_local bool is_caller = false;  // whose nested calls may not try the lock again
    if (thread_count == 1 || is_caller) return false;
    const std::unique_lock lock(in_use_, std::try_to_lock);
    if (!lock || !Start(thread_count)) return false;
    is_caller = true;
    threads_->Run(begin, end, tasks, job);
    is_caller = false;
    return true;
  }

  // A forked child has none of the threads, so it abandons the pool and starts another.
  void BeforeFork() { in_use_.lock(); }
  void AfterForkInParent() { in_use_.unlock(); }
  void AfterForkInChild() {
    threads_ = nullptr;
    in_use_.unlock();
  }

 private:
  // The job has begun, and must end even if the system refuses the threads. Later ones ask for
  // fewer.
  bool Start(size_t count) try {
    if (threads_ == nullptr || threads_->Count() != count) {
      delete std::exchange(threads_, nullptr);
      threads_ = new Workers(count);
    }
    return true;
  } catch (const std::exception&) {
    thread_count_ = static_cast<int>(count / 2);
    return false;
  }

  std::atomic<int> thread_count_ = 0;
  std::mutex in_use_;
  Workers* threads_ = nullptr;
};

constinit Pool pool;

#if __has_include(<pthread.h>)
[[maybe_unused]] const int kForkHandlers = pthread_atfork(
    [] { pool.BeforeFork(); }, [] { pool.AfterForkInParent(); }, [] { pool.AfterForkInChild(); });
#endif

// A task's time varies thirtyfold with the function, the type and the target, so the first is
// timed. Calls in quick succession keep the threads alert, and so are worth sharing sooner.
void Run(void* /*context*/, int64_t count, siluet_tasks tasks, void* job) {
  thread_local Clock::time_point last_end;
  const auto start = Clock::now();
  tasks(0, 1, job);
  const auto remaining = (Clock::now() - start) * (count - 1);
  const auto worth = start - last_end < Workers::kAlertness ? kWorthSharing : kWorthWaking;
  if (count == 2 || remaining < worth || !pool.TryRun(1, count, tasks, job)) tasks(1, count, job);
  last_end = Clock::now();
}

}  // namespace

constinit const siluet_executor kDefaultExecutor{.run = &Run, .context = nullptr};

int DefaultThreadCount() { return pool.ThreadCount(); }

}  // namespace siluet

siluet_status siluet_set_num_threads(int count) {
  return siluet::StatusOf([&] {
    if (count < 1) siluet::Refuse("the number of threads is ", count, ", but must be at least 1");
    siluet::pool.SetThreadCount(count);
  });
}

siluet_status siluet_get_num_threads(int* count) {
  return siluet::StatusOf([&] { *siluet::NotNull("count", count) = siluet::pool.ThreadCount(); });
}
