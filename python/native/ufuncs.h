#pragma once

#include <nanobind/nanobind.h>

namespace siluet::python {

// Adds the ufuncs name(x[, parameter]) and name_backward(grad, x[, parameter]) for each activation.
void AddUfuncs(nanobind::module_& module);

}  // namespace siluet::python
