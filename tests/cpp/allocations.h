#pragma once

#include <cstddef>

namespace siluet::testing {

// Calls of operator new so far, on all threads.
size_t AllocationCount();

}  // namespace siluet::testing
