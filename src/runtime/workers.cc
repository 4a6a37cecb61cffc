#include "runtime/workers.h"

#include <algorithm>

namespace siluet {

Workers::Workers(size_t count)
    : shares_(count),
      executor_{
          .run = [](void* self, int64_t tasks_count, siluet_tasks tasks,
                    void* job) { static_cast<Workers*>(self)->Run(0, tasks_count, tasks, job); },
          .context = this} {
  try {
    for (size_t worker = 1; worker < count; ++worker)
      helpers_.emplace_back(&Workers::Serve, this, worker);
  } catch (...) {
    Stop();
    throw;
  }
}

void Workers::Run(int64_t begin, int64_t end, siluet_tasks tasks, void* job) {
  if (helpers_.empty()) return tasks(begin, end, job);
  const auto count = static_cast<int64_t>(Count());
  for (int64_t i = 0; i < count; ++i) {
    shares_[i].next.store(begin + (end - begin) * i / count, std::memory_order_relaxed);
    shares_[i].end = begin + (end - begin) * (i + 1) / count;
  }
  tasks_ = tasks;
  job_ = job;
  ++phase_;
  if (sleeping_ > 0) {
    mutex_.lock();  // a thread that has just decided to sleep is then asleep
    mutex_.unlock();
    changed_.notify_all();
  }
  Work(0);
  ++phase_;
  while (joined_ > 0) std::this_thread::yield();
}

void Workers::Serve(size_t worker) {
  while (!stopping_) {
    const uint64_t phase = phase_;
    if (phase % 2 == 1) {
      ++joined_;
      if (phase_ == phase) Work(worker);
      --joined_;
    }
    AwaitChange(phase);
  }
}

void Workers::AwaitChange(uint64_t seen) {
  const auto has_changed = [&] { return phase_ != seen || stopping_; };
  auto deadline = std::chrono::steady_clock::now() + kAlertness;
  if (seen % 2 == 1) deadline += 10 * kAlertness;  // others are still on the job
  while (std::chrono::steady_clock::now() < deadline) {
    if (has_changed()) return;
    std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  ++sleeping_;
  changed_.wait(lock, has_changed);
  --sleeping_;
}

void Workers::Work(size_t worker) {
  for (size_t i = 0; i < Count(); ++i) {
    Share& share = shares_[(worker + i) % Count()];
    // A quarter of what is left at a time: few claims, and little to wait for at the end.
    for (int64_t left = share.end - share.next; left > 0; left = share.end - share.next) {
      const int64_t count = std::clamp<int64_t>(left / 4, 1, kMostAtOnce);
      const int64_t first = share.next.fetch_add(count);
      if (first < share.end) tasks_(first, std::min(first + count, share.end), job_);
    }
  }
}

void Workers::Stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

}  // namespace siluet
