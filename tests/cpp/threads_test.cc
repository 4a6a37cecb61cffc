#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include "cpp/support.h"
#include "runtime/parallel.h"
#include "siluet/siluet.hpp"

namespace siluet::testing {
namespace {

class Threads : public ::testing::Test {
 protected:
  void SetUp() override {
    set_num_threads(1);
    silu(x_, expected_);
    set_num_threads(3);
  }

  [[nodiscard]] bool CallIsRight(const Executor* executor = nullptr) const {
    std::vector<float> out(x_.size());
    silu(x_, out, executor);
    return SameBits(out, expected_);
  }

 private:
  std::vector<float> x_ = Normal<float>(4'200'001, 1, 10);  // large enough to stream
  std::vector<float> expected_ = std::vector<float>(x_.size());
};

TEST_F(Threads, TheirNumberChangesNoBit) {
  for (const int count : {2, 7, 1}) {
    set_num_threads(count);
    EXPECT_EQ(get_num_threads(), count);
    EXPECT_TRUE(CallIsRight());
  }
}

TEST_F(Threads, ShareSlowWork) {
  std::mutex mutex;
  std::set<std::thread::id> seen;
  ParallelFor(nullptr, 100, 1, [&](size_t, size_t) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const std::scoped_lock lock(mutex);
    seen.insert(std::this_thread::get_id());
  });
  EXPECT_GT(seen.size(), 1U);
}

TEST_F(Threads, TheCallerMaySupplyThemAndASmallInputNeedsNone) {
  int calls = 0;
  const auto run_backwards = [](void* context, int64_t count, siluet_tasks tasks, void* job) {
    ++*static_cast<int*>(context);
    for (int64_t end = count; end > 0; end -= 5) tasks(std::max<int64_t>(end - 5, 0), end, job);
  };
  const Executor executor{.run = run_backwards, .context = &calls};
  std::vector<float> small(1000);
  silu(small, small, &executor);
  EXPECT_EQ(calls, 0);
  EXPECT_TRUE(CallIsRight(&executor));
  EXPECT_EQ(calls, 1);
}

TEST_F(Threads, ServeManyCallersAtOnce) {
  std::atomic<int> right = 0;
  std::vector<std::thread> callers(4);
  for (std::thread& caller : callers) {
    caller = std::thread([&] {
      for (int call = 0; call < 5; ++call) {
        set_num_threads(2 + call % 2);
        right += CallIsRight() ? 1 : 0;
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  EXPECT_EQ(right, 20);
}

TEST_F(Threads, ServeNestedCalls) {
  std::atomic<int> right = 0;
  ParallelFor(nullptr, 4, 1, [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) right += CallIsRight() ? 1 : 0;
  });
  EXPECT_EQ(right, 4);
}

TEST_F(Threads, SurviveAForkWhileBusy) {
  if (HWY_IS_TSAN) GTEST_SKIP() << "ThreadSanitizer lets no forked child start threads";
  ASSERT_TRUE(CallIsRight());
  std::thread busy([&] { EXPECT_TRUE(CallIsRight()); });
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(CallIsRight() ? 0 : 1);
  }
  busy.join();
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(CallIsRight());
}

}  // namespace
}  // namespace siluet::testing
