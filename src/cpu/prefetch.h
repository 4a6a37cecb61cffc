#pragma once

#include <cstdint>

namespace siluet {

// The address may lie past an array.
[[gnu::always_inline]] inline void Prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const char*>(address));  // NOLINT(performance-no-int-to-ptr)
}

// Also takes the line from any other core that holds it.
[[gnu::always_inline]] inline void PrefetchToWrite(const void* address) {
#ifdef __x86_64__  // the builtin needs a target option, though CPUs without it do nothing
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(address)));
#else
  __builtin_prefetch(address, 1);
#endif
}

}  // namespace siluet
