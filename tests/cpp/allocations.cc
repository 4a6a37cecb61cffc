#include "cpp/allocations.h"

#include <hwy/base.h>

#include <atomic>
#include <cstdlib>
#include <new>

namespace {
std::atomic<size_t> count = 0;
}

size_t siluet::testing::AllocationCount() { return count; }

#if HWY_IS_ASAN || HWY_IS_TSAN  // which have their own operator new
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] void __sanitizer_malloc_hook(const volatile void*,
                                                                       size_t) {
  ++count;
}
#else
void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  ++count;
  return std::malloc(bytes);
}

void* operator new(size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  return memory != nullptr ? memory : throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
#endif
