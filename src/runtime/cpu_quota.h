#pragma once

#include <filesystem>
#include <optional>

namespace siluet {

int CpusInAffinity();

// The CPUs' worth of time that this process's cgroups allow, rounded up, if any sets a limit.
// `root` is where /proc and /sys are.
std::optional<int> CpuQuota(const std::filesystem::path& root = "/");

}  // namespace siluet
