#pragma once

#include <nanobind/nanobind.h>

namespace siluet::python {

// Adds the C API nearly as it is, for the NumPy and PyTorch layers. These calls trust their callers
// about sizes, and let go of the GIL.
void AddKernels(nanobind::module_& module);

}  // namespace siluet::python
