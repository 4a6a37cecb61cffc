#pragma once

#include "runtime/backend.h"

namespace siluet {

// These refuse what the executor's device cannot do.
const Backend& BackendFor(const Executor* executor, siluet_dtype dtype);
const CpuBackend& CpuBackendFor(const Executor* executor, const char* job);

bool IsCuda(const Executor* executor);

}  // namespace siluet
