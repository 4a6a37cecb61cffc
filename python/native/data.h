#pragma once

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#include <numpy/ndarraytypes.h>

namespace siluet::python {

// The data of a NumPy array or a PyTorch tensor, an address itself, or null for None.
struct Data {
  void* pointer;
};

// AddKernels sets these.
inline nanobind::handle ndarray_type;
inline nanobind::handle data_ptr_name;

}  // namespace siluet::python

template <>
struct nanobind::detail::type_caster<siluet::python::Data> {
  NB_TYPE_CASTER(siluet::python::Data, const_name("object"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    using namespace siluet::python;
    if (source.is_none()) {
      value.pointer = nullptr;
    } else if (PyObject_TypeCheck(source.ptr(),
                                  reinterpret_cast<PyTypeObject*>(ndarray_type.ptr()))) {
      value.pointer = PyArray_DATA(reinterpret_cast<PyArrayObject*>(source.ptr()));
    } else {
      const object address =
          PyLong_CheckExact(source.ptr())
              ? borrow(source)
              : steal(PyObject_CallMethodNoArgs(source.ptr(), data_ptr_name.ptr()));
      value.pointer = address.is_valid() ? PyLong_AsVoidPtr(address.ptr()) : nullptr;
      if (PyErr_Occurred() != nullptr) return PyErr_Clear(), false;
    }
    return true;
  }
};
