#include "runtime/errors.h"

#include <array>
#include <cstdio>

namespace siluet {
namespace {

thread_local std::array<char, 512> last_error{};

}  // namespace

siluet_status Report(siluet_status status, const char* message) noexcept {
  std::snprintf(last_error.data(), last_error.size(), "%s", message);
  return status;
}

}  // namespace siluet

const char* siluet_last_error() { return siluet::last_error.data(); }
