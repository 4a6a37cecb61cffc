// What the library reads from its surroundings: the cap on the target, and the cgroup's quota.

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "api/target.h"
#include "cpp/support.h"
#include "runtime/cpu_quota.h"

namespace siluet::testing {
namespace {

TEST(Target, IsTheFastestSupportedUnderTheCap) {
  const std::array<cpu::Target, 3> targets{{{"avx512", false}, {"avx2", true}, {"portable", true}}};
  EXPECT_STREQ(ChooseTarget(targets, "").name, "avx2");
  EXPECT_STREQ(ChooseTarget(targets, "AVX512").name, "avx2");
  EXPECT_STREQ(ChooseTarget(targets, "portable").name, "portable");
  EXPECT_TRUE(Refuses([&] { ChooseTarget(targets, "avx"); }, "'avx'; choose from avx512, avx2"));
}

class Quota : public ::testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const char* name, const char* text) const {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }

  [[nodiscard]] std::optional<int> Read() const { return CpuQuota(root_); }

 private:
  std::filesystem::path root_ = ::testing::TempDir() + "siluet_quota_" + std::to_string(getpid());
};

TEST_F(Quota, IsAbsentWithoutALimit) {
  EXPECT_EQ(Read(), std::nullopt);
  Write("proc/self/cgroup", "1:cpu:/\n0::/\n");
  Write("sys/fs/cgroup/cpu.max", "max 100000\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(Read(), std::nullopt);
}

TEST_F(Quota, IsTheLowestAmongAncestorsRoundedUp) {
  Write("proc/self/cgroup", "0::/pod/job\n");
  Write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  Write("sys/fs/cgroup/pod/job/cpu.max", "800000 100000\n");
  EXPECT_EQ(Read(), 3);
}

TEST_F(Quota, IsFoundInAVersionOneContainer) {
  Write("proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/docker/abc\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(Read(), 1);
}

}  // namespace
}  // namespace siluet::testing
