#pragma once

#include <nanobind/nanobind.h>

namespace siluet::python {

// Adds siluet/network.hpp, on NumPy arrays.
void AddNetwork(nanobind::module_& module);

}  // namespace siluet::python
