// siluet._core

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include "kernels.h"
#include "network.h"
#include "siluet/siluet.hpp"
#include "tensors.h"
#include "ufuncs.h"

namespace nb = nanobind;
using nb::literals::operator""_a;

namespace {

// Refuses at once, where the ufunc would not: for an empty array, or a lazy one.
double CheckedParameter(unsigned number, nb::handle value) {
  const auto activation = static_cast<siluet_activation>(number);
  double parameter = 0;
  if (!nb::try_cast(value, parameter)) {
    const siluet_activation_info& info = *siluet_describe(activation);
    PyErr_Format(PyExc_TypeError, "%s: %s must be a real number, not %R", info.name, info.parameter,
                 value.ptr());
    throw nb::python_error();
  }
  siluet::forward({activation, parameter}, {}, std::span<float>());
  return parameter;
}

}  // namespace

NB_MODULE(_core, module) {
  nb::set_leak_warnings(false);  // PyTorch keeps modules, and so our executor, alive past exit
  siluet::python::AddUfuncs(module);
  nb::module_ kernels = module.def_submodule("kernels");
  siluet::python::AddKernels(kernels);
  siluet::python::AddTensorKernels(kernels);
  nb::module_ network = module.def_submodule("network");
  siluet::python::AddNetwork(network);

  nb::list activations;
  for (unsigned i = 0; i < SILUET_ACTIVATION_COUNT; ++i) {
    const siluet_activation_info& info = *siluet_describe(static_cast<siluet_activation>(i));
    nb::object parameter = nb::none();
    if (info.parameter != nullptr) parameter = nb::str(info.parameter);
    activations.append(
        nb::make_tuple(i, info.name, info.definition, parameter, info.default_parameter));
  }
  module.attr("activations") = activations;
  module.attr("version") = siluet_version();

  module.def("checked_parameter", &CheckedParameter, nb::arg(), nb::arg().none());
  module.def("set_num_threads", &siluet::set_num_threads, "n"_a,
             "Set how many threads share a large array, the caller's included.");
  module.def("get_num_threads", &siluet::get_num_threads, "How many threads share a large array.");
  module.def("get_target", &siluet::get_target,
             "The instruction set in use: 'avx512', 'avx2', 'neon' or 'portable'.");
}
