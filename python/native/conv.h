#pragma once

#include <nanobind/nanobind.h>

namespace siluet::python {

// The convolution block, on arrays that the caller has checked.
void AddConvKernels(nanobind::module_& module);

}  // namespace siluet::python
