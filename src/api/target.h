#pragma once

#include <span>
#include <string_view>

#include "cpu/targets.h"

namespace siluet {

// The fastest supported target that is no faster than the one named; an empty cap is none.
const cpu::Target& ChooseTarget(std::span<const cpu::Target> targets, std::string_view cap);

// The choice under SILUET_TARGET, made once.
const cpu::Target& ActiveTarget();

}  // namespace siluet
