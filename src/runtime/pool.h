#pragma once

#include "siluet/siluet.h"

namespace siluet {

// siluet's own threads. They start at the first job that is worth sharing.
extern const siluet_executor kDefaultExecutor;

int DefaultThreadCount();

// The calling thread alone.
inline constexpr siluet_executor kSerialExecutor{
    .run = [](void*, int64_t count, siluet_tasks tasks, void* job) { tasks(0, count, job); },
    .context = nullptr};

}  // namespace siluet
