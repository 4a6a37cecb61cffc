#include "runtime/cpu_quota.h"

#ifdef __linux__
#include <sched.h>
#endif

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>
#include <thread>

namespace siluet {
namespace {

namespace fs = std::filesystem;

// Version 2 keeps both numbers in one file, and version 1 in two. "max" and -1 mean no limit.
std::optional<int> QuotaOf(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min(std::ceil(quota / period), 1e6));
}

}  // namespace

int CpusInAffinity() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

std::optional<int> CpuQuota(const fs::path& root) {
  std::optional<int> lowest;
  std::ifstream memberships(root / "proc/self/cgroup");
  // Each line is "number:controllers:path", with no controllers in version 2.
  for (std::string number, controllers, path; std::getline(memberships, number, ':') &&
                                              std::getline(memberships, controllers, ':') &&
                                              std::getline(memberships, path);) {
    const bool has_cpu = ("," + controllers + ",").contains(",cpu,");
    if (!has_cpu && !controllers.empty()) continue;
    const fs::path mount = root / "sys/fs/cgroup" / (has_cpu ? "cpu" : "");
    // A parent's limit binds too; and in a container the mount is often the group itself.
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const auto quota = QuotaOf(mount / group))
        lowest = std::min(*quota, lowest.value_or(*quota));
      if (group.empty()) break;
    }
  }
  return lowest;
}

}  // namespace siluet
