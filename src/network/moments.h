#pragma once

#include "siluet/siluet.h"

namespace siluet::network {

// The gain after which sums of variance 1 lead to sums of variance 1, unless another than 0 is
// given.
double GainFor(siluet_activation activation, double parameter, double given);

}  // namespace siluet::network
