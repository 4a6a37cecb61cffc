// Inside the library failures are exceptions; the C API turns them into a status and a message.
#pragma once

#include <sstream>
#include <stdexcept>

#include "siluet/siluet.h"

namespace siluet {

template <class... Parts>
[[noreturn, gnu::cold]] void Refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::invalid_argument(message.str());
}

siluet_status Report(siluet_status status, const char* message) noexcept;

template <class Body>
siluet_status StatusOf(const Body& body) noexcept {
  try {
    body();
    return SILUET_OK;
  } catch (const std::invalid_argument& error) {
    return Report(SILUET_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return Report(SILUET_SYSTEM_ERROR, error.what());
  }
}

}  // namespace siluet
