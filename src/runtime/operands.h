#pragma once

#include <cstdint>

namespace siluet {

enum class Direction : uint8_t { kForward, kBackward };

// The checked arguments of one elementwise call.
struct Operands {
  double parameter = 0;
  const void* grad = nullptr;  // backward only
  const void* x = nullptr;
  void* out = nullptr;
  bool stream = false;  // the output cannot stay in cache
};

}  // namespace siluet
