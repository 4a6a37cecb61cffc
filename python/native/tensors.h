#pragma once

#include <nanobind/nanobind.h>

namespace siluet::python {

// Adds the calls that check PyTorch's tensors for themselves. They serve small layers, between
// which Python runs from cold caches and its own checks would cost much of what fusing gains.
void AddTensorKernels(nanobind::module_& module);

}  // namespace siluet::python
