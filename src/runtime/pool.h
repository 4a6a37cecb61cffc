#pragma once

#include "siluet/siluet.h"

namespace siluet {

// siluet's own threads. They start at the first job that is worth sharing.
extern const siluet_executor kDefaultExecutor;

}  // namespace siluet
