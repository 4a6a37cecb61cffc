#pragma once

#include <nanobind/nanobind.h>

namespace siluet::python {

// Adds the calls that check PyTorch's tensors for themselves. They serve inference on one image,
// where Python runs from cold caches and its own checks would cost all that fusing gains.
void AddTensorKernels(nanobind::module_& module);

}  // namespace siluet::python
