#pragma once

#include <cstddef>
#include <cstring>

namespace siluet {

template <size_t kSize>
void CopyStridedElements(const char* from, ptrdiff_t from_step, char* to, ptrdiff_t to_step,
                         size_t count) {
#pragma GCC unroll 8
  for (ptrdiff_t i = 0; i < static_cast<ptrdiff_t>(count); ++i) {
    std::memcpy(to + i * to_step, from + i * from_step, kSize);
  }
}

// Copies elements of 2, 4 or 8 bytes. The steps are in bytes.
inline void CopyStrided(const void* from, ptrdiff_t from_step, void* to, ptrdiff_t to_step,
                        size_t count, size_t element_size) {
  const auto copy = element_size == 2   ? CopyStridedElements<2>
                    : element_size == 4 ? CopyStridedElements<4>
                                        : CopyStridedElements<8>;
  copy(static_cast<const char*>(from), from_step, static_cast<char*>(to), to_step, count);
}

}  // namespace siluet
