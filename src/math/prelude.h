// What src/math and src/formulas need that is the same for every target. A source file includes
// this before any target's vocabulary, so that no shared code is compiled for one target only.
#pragma once

#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "math/coefficients.h"
#include "math/precise.h"
#include "runtime/operands.h"
#include "siluet/fused.h"
