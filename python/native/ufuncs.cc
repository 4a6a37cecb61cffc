#include "ufuncs.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>
#include <numpy/ufuncobject.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <span>
#include <string_view>
#include <vector>

#include "siluet/siluet.h"
#include "strided.h"

namespace siluet::python {
namespace {

namespace nb = nanobind;

// By siluet_dtype. bfloat16's is null until a call brings it, since ml_dtypes is slow to import.
std::array<PyArray_DTypeMeta*, SILUET_DTYPE_COUNT> numpy_types{};

siluet_dtype DtypeOf(const PyArray_DTypeMeta* type) {
  return static_cast<siluet_dtype>(std::ranges::find(numpy_types, type) - numpy_types.begin());
}

bool HasParameter(siluet_activation activation) {
  return siluet_describe(activation)->parameter != nullptr;
}

// Operands: `arrays` inputs, the parameter if there is one, and the output.
int Loop(siluet_activation activation, int arrays, const PyArray_Descr* type, char* const* data,
         npy_intp count, const npy_intp* strides) {
  const auto operand = [&](int i) { return Strided{data[i], strides[i]}; };
  double none = 0;
  const bool tuned = HasParameter(activation);
  const Strided parameters = tuned ? operand(arrays) : Strided{reinterpret_cast<char*>(&none), 0};
  const Strided grad = arrays == 2 ? operand(0) : Strided{};

  // The parameter is one number, but NumPy's buffering may have repeated it.
  for (npy_intp begin = 0, end = 0; begin < count; begin = end) {
    const char* parameter = parameters.From(begin).data;
    end = parameters.stride == 0 ? count : begin + 1;
    while (end < count && std::memcmp(parameters.From(end).data, parameter, sizeof none) == 0)
      ++end;

    const StridedCall call{.activation = activation,
                           .parameter = *reinterpret_cast<const double*>(parameter),
                           .dtype = DtypeOf(NPY_DTYPE(type)),
                           .element_size = PyDataType_ELSIZE(type),
                           .grad = grad.From(begin),
                           .x = operand(arrays - 1).From(begin),
                           .out = operand(tuned ? arrays + 1 : arrays).From(begin)};
    if (const siluet_status status = Run(call, end - begin); status != SILUET_OK) {
      const nb::gil_scoped_acquire gil;
      PyErr_SetString(status == SILUET_INVALID_ARGUMENT ? PyExc_ValueError : PyExc_RuntimeError,
                      siluet_last_error());
      return -1;
    }
  }
  return 0;
}

template <siluet_activation kActivation, int kArrays>
int LoopOf(PyArrayMethod_Context* context, char* const* data, const npy_intp* count,
           const npy_intp* strides, NpyAuxData* /*unused*/) {
  return Loop(kActivation, kArrays, context->descriptors[0], data, *count, strides);
}

void Check(bool succeeded) {
  if (!succeeded) throw nb::python_error();
}

struct Ufunc {
  [[nodiscard]] bool AddLoop(PyArray_DTypeMeta* type) const {
    const auto* ufunc = reinterpret_cast<PyUFuncObject*>(object);
    std::vector types(static_cast<size_t>(ufunc->nargs), type);
    if (ufunc->nin > arrays) types[static_cast<size_t>(arrays)] = &PyArray_DoubleDType;
    std::array<PyType_Slot, 2> slots{{{NPY_METH_strided_loop, reinterpret_cast<void*>(loop)}}};
    PyArrayMethod_Spec spec{.name = ufunc->name,
                            .nin = ufunc->nin,
                            .nout = 1,
                            .casting = NPY_NO_CASTING,
                            .flags = NPY_METH_NO_FLOATINGPOINT_ERRORS,
                            .dtypes = types.data(),
                            .slots = slots.data()};
    return PyUFunc_AddLoopFromSpec(object, &spec) == 0;
  }

  PyObject* object;  // never released
  int arrays;
  PyArrayMethod_StridedLoop* loop;
};

std::vector<Ufunc> ufuncs;

bool IsNewBfloat16(const PyArray_DTypeMeta* type) {
  return numpy_types[SILUET_BFLOAT16] == nullptr && type != nullptr &&
         type->scalar_type != nullptr &&
         std::string_view(type->scalar_type->tp_name).ends_with("bfloat16");
}

bool AdoptBfloat16(PyArray_DTypeMeta* type) {
  numpy_types[SILUET_BFLOAT16] = type;
  return std::ranges::all_of(ufuncs, [&](const Ufunc& ufunc) { return ufunc.AddLoop(type); });
}

bool IsPythonNumber(const PyArray_DTypeMeta* type) {
  return type == &PyArray_PyLongDType || type == &PyArray_PyFloatDType;
}

// The loop for arrays of these types: their common one, with integers as float64. Null on error.
PyArray_DTypeMeta* LoopType(const char* name, PyArray_DTypeMeta* a, PyArray_DTypeMeta* b) {
  // A Python number takes the array's type, which ml_dtypes does not see to.
  PyArray_DTypeMeta* common =
      PyArray_CommonDType(IsPythonNumber(a) ? b : a, IsPythonNumber(b) ? a : b);
  if (common == nullptr) return nullptr;
  const nb::object owner = nb::steal(reinterpret_cast<PyObject*>(common));
  if (DtypeOf(common) != SILUET_DTYPE_COUNT) return common;
  if (IsPythonNumber(common) || PyTypeNum_ISINTEGER(common->type_num) ||
      PyTypeNum_ISBOOL(common->type_num)) {
    return &PyArray_DoubleDType;
  }
  PyErr_Format(PyExc_TypeError, "%s takes float16, bfloat16, float32, float64 or integers, not %s",
               name, common->scalar_type->tp_name);
  return nullptr;
}

template <int kArrays>
int Promote(PyObject* self, PyArray_DTypeMeta* const* types, PyArray_DTypeMeta* const* signature,
            PyArray_DTypeMeta** promoted) {
  const auto* ufunc = reinterpret_cast<PyUFuncObject*>(self);
  if (types[0] == nullptr) {
    PyErr_Format(PyExc_TypeError, "%s is not a reduction", ufunc->name);
    return -1;
  }
  const std::span operands(types, static_cast<size_t>(ufunc->nargs));
  const auto unseen = std::ranges::find_if(operands, IsNewBfloat16);
  if (unseen != operands.end() && !AdoptBfloat16(*unseen)) return -1;

  PyArray_DTypeMeta* loop = LoopType(ufunc->name, types[0], types[kArrays - 1]);
  if (loop == nullptr) return -1;
  if (signature[ufunc->nin] != nullptr) loop = signature[ufunc->nin];  // from dtype=
  for (int i = 0; i < ufunc->nargs; ++i) {
    promoted[i] = NPY_DT_NewRef(i >= kArrays && i < ufunc->nin ? &PyArray_DoubleDType : loop);
  }
  // NumPy looks for the new loops only if some type has changed; an open output counts.
  if (unseen != operands.end() && operands.back() != nullptr) Py_CLEAR(promoted[ufunc->nin]);
  return 0;
}

// NumPy lists only loops of its older kind in a ufunc's `types`, so ours are entered there by hand.
// Polars gives its output the first of them that can hold its input, and cannot write float16.
void ListTypes(PyUFuncObject* ufunc, int arrays) {
  constexpr std::array<char, 3> kListed{NPY_FLOAT, NPY_DOUBLE, NPY_HALF};
  static std::deque<std::vector<char>> tables;
  std::vector<char>& table = tables.emplace_back();
  for (const char type : kListed) {
    for (int i = 0; i < ufunc->nargs; ++i) {
      const bool is_parameter = i >= arrays && i < ufunc->nin;
      table.push_back(is_parameter ? char{NPY_DOUBLE} : type);
    }
  }
  ufunc->types = table.data();
  ufunc->ntypes = kListed.size();
}

void AddUfunc(nb::module_& module, const char* name, int arrays, bool tuned,
              PyArrayMethod_StridedLoop* loop, PyArrayMethod_PromoterFunction* promoter) {
  const int inputs = tuned ? arrays + 1 : arrays;
  const nb::object ufunc = nb::steal(PyUFunc_FromFuncAndData(nullptr, nullptr, nullptr, 0, inputs,
                                                             1, PyUFunc_None, name, nullptr, 0));
  Check(ufunc.is_valid());

  ufuncs.push_back({ufunc.inc_ref().ptr(), arrays, loop});
  for (PyArray_DTypeMeta* type : numpy_types) {
    if (type != nullptr) Check(ufuncs.back().AddLoop(type));
  }

  ListTypes(reinterpret_cast<PyUFuncObject*>(ufunc.ptr()), arrays);

  const nb::object any_types = nb::make_tuple(nb::none()) * nb::int_(inputs + 1);
  const nb::capsule capsule(reinterpret_cast<void*>(promoter), "numpy._ufunc_promoter");
  Check(PyUFunc_AddPromoter(ufunc.ptr(), any_types.ptr(), capsule.ptr()) == 0);
  module.attr(name) = ufunc;
}

}  // namespace

void AddUfuncs(nb::module_& module) {
  Check(PyArray_ImportNumPyAPI() == 0 && PyUFunc_ImportUFuncAPI() == 0);
  numpy_types = {&PyArray_FloatDType, &PyArray_DoubleDType, &PyArray_HalfDType, nullptr};

#define SILUET_ADD(NAME, name, ...)                                                              \
  AddUfunc(module, #name, 1, HasParameter(SILUET_##NAME), LoopOf<SILUET_##NAME, 1>, Promote<1>); \
  AddUfunc(module, #name "_backward", 2, HasParameter(SILUET_##NAME), LoopOf<SILUET_##NAME, 2>,  \
           Promote<2>);
  SILUET_ACTIVATIONS(SILUET_ADD, SILUET_ADD)
#undef SILUET_ADD
}

}  // namespace siluet::python
