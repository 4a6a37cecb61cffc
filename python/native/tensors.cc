#include "tensors.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <tuple>

#include "siluet/fused.h"
#include "siluet/siluet.hpp"

namespace nb = nanobind;

namespace siluet::python {
namespace {

using Tensor = nb::dlpack::dltensor;

// The start of DLPack 1's DLPackExchangeAPI.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  std::array<void*, 4> unused;
  int (*describe)(PyObject* tensor, Tensor* out);
};

using Order = std::array<int, 4>;  // of the dimensions, innermost first
constexpr Order kChannelsFirst{3, 2, 1, 0};
constexpr Order kChannelsLast{1, 3, 2, 0};

bool IsDense(const Tensor& images, const Order& order) {
  int64_t stride = 1;
  for (const int dimension : order) {
    if (images.shape[dimension] > 1 && images.strides[dimension] != stride) return false;
    stride *= images.shape[dimension];
  }
  return true;
}

void* DataOf(const Tensor& tensor) { return static_cast<char*>(tensor.data) + tensor.byte_offset; }

int64_t CountOf(const Tensor& tensor) {
  return std::accumulate(tensor.shape, tensor.shape + tensor.ndim, int64_t{1}, std::multiplies());
}

bool AreAlike(const Tensor& a, const Tensor& b) {
  return a.dtype == b.dtype && std::equal(a.shape, a.shape + a.ndim, b.shape, b.shape + b.ndim) &&
         std::equal(a.strides, a.strides + a.ndim, b.strides);
}

siluet_dtype DtypeOf(const Tensor& tensor) {
  constexpr auto kFloat = static_cast<uint8_t>(nb::dlpack::dtype_code::Float);
  constexpr auto kBfloat = static_cast<uint8_t>(nb::dlpack::dtype_code::Bfloat);
  static constexpr std::array<nb::dlpack::dtype, SILUET_DTYPE_COUNT> kTypes{
      {{kFloat, 32, 1}, {kFloat, 64, 1}, {kFloat, 16, 1}, {kBfloat, 16, 1}}};
  return static_cast<siluet_dtype>(std::ranges::find(kTypes, tensor.dtype) - kTypes.begin());
}

class UsualCalls {
 public:
  UsualCalls(nb::handle tensor_type, nb::handle parameter_type, nb::handle empty_like,
             const Executor& executor)
      : types_{tensor_type, parameter_type},
        empty_like_(nb::borrow(empty_like)),
        executor_(executor) {
    // Without these, every call takes the general way.
    const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
    if (capsule.is_none()) return;
    const auto* api = static_cast<const ExchangeApi*>(nb::cast<nb::capsule>(capsule).data());
    if (api->major_version == 1 && api->describe != nullptr) api_ = api;
  }

  // None, unless the arguments are the usual ones and x is small enough for this to matter.
  nb::object Activate(unsigned activation, nb::handle parameter, nb::handle x) const {
    const auto input = Describe(x);
    if (!input || !PyFloat_CheckExact(parameter.ptr())) return nb::none();
    const int64_t count = CountOf(*input);
    if (count > kMostElements) return nb::none();

    nb::object out = empty_like_(x);
    const auto result = Describe(out);  // it has no gaps, and so neither has an x that is like it
    if (!result || !AreAlike(*input, *result)) return nb::none();
    const double value = PyFloat_AS_DOUBLE(parameter.ptr());
    std::optional<nb::gil_scoped_release> release;
    if (count > kMostElements / 64) release.emplace();
    const siluet_status status =
        siluet_forward(static_cast<siluet_activation>(activation), value, DtypeOf(*input),
                       DataOf(*input), DataOf(*result), count, &executor_);
    release.reset();
    return status == SILUET_OK ? out : nb::none();
  }

  // False, with nothing written, unless the arguments are the usual ones. `out` is laid out as x.
  bool BatchNorm(unsigned activation, double parameter, double eps, nb::handle x, nb::handle out,
                 const nb::tuple& weight_bias_mean_variance) const {
    const auto images = DescribeFloats(x, 4);
    const auto result = DescribeFloats(out, 4);
    if (!images || !result || images->shape[1] < 2 || eps <= 0) return false;
    const bool channels_last = !IsDense(*images, kChannelsFirst);
    if (channels_last && !IsDense(*images, kChannelsLast)) return false;

    std::array<void*, 4> arrays{};
    for (size_t i = 0; i < arrays.size(); ++i) {
      arrays[i] = FloatVector(weight_bias_mean_variance[i], images->shape[1]);
      if (arrays[i] == nullptr) return false;
    }
    siluet_norm norm{};
    norm.activation = static_cast<siluet_activation>(activation);
    norm.parameter = parameter;
    norm.dtype = SILUET_FLOAT32;
    norm.batch = images->shape[0];
    norm.channels = images->shape[1];
    norm.spatial = images->shape[2] * images->shape[3];
    norm.channels_last = channels_last;
    norm.eps = eps;
    std::tie(norm.weight, norm.bias, norm.mean, norm.variance) = std::tuple_cat(arrays);
    const nb::gil_scoped_release release;
    return siluet_batch_norm_apply(&norm, DataOf(*images), DataOf(*result), &executor_) ==
           SILUET_OK;
  }

  // Whether x is float32 and not empty, and the arrays are dense float32 vectors along its axis.
  // An axis of -1 is the last.
  [[nodiscard]] bool AreFloats(nb::handle x, int axis, const nb::tuple& arrays) const {
    const auto data = Describe(x);
    if (!data || DtypeOf(*data) != SILUET_FLOAT32 || data->ndim < 2 || CountOf(*data) == 0)
      return false;
    const int64_t length = data->shape[axis < 0 ? data->ndim - 1 : axis];
    bool fit = true;
    for (const nb::handle array : arrays) fit = fit && FloatVector(array, length) != nullptr;
    return fit;
  }

 private:
  static constexpr int64_t kMostElements = 1 << 18;

  // Only our types, in the CPU's memory, and no subclass or negated view.
  std::optional<Tensor> Describe(nb::handle object) const {
    if (!object.type().is(types_[0]) && !object.type().is(types_[1])) return {};
    if (api_ == nullptr || object.attr(is_neg_)().is(nb::bool_(true))) return {};
    Tensor tensor;
    if (api_->describe(object.ptr(), &tensor) != 0) return PyErr_Clear(), std::nullopt;
    const bool usual = tensor.data != nullptr && DtypeOf(tensor) != SILUET_DTYPE_COUNT &&
                       tensor.device.device_type == nb::device::cpu::value;
    return usual ? std::optional(tensor) : std::nullopt;
  }

  std::optional<Tensor> DescribeFloats(nb::handle object, int dimensions) const {
    const auto tensor = Describe(object);
    return tensor && tensor->ndim == dimensions && DtypeOf(*tensor) == SILUET_FLOAT32
               ? tensor
               : std::nullopt;
  }

  // Its data, or null if it is anything else.
  void* FloatVector(nb::handle object, int64_t length) const {
    const auto vector = DescribeFloats(object, 1);
    return vector && vector->shape[0] == length && vector->strides[0] == 1 ? DataOf(*vector)
                                                                           : nullptr;
  }

  std::array<nb::handle, 2> types_;
  nb::object empty_like_;
  nb::str is_neg_{"is_neg"};
  const ExchangeApi* api_ = nullptr;
  Executor executor_;
};

}  // namespace

void AddTensorKernels(nb::module_& module) {
  nb::class_<UsualCalls>(module, "UsualCalls")
      .def(nb::init<nb::handle, nb::handle, nb::handle, const Executor&>())
      .def("activate", &UsualCalls::Activate, nb::arg(), nb::arg().none(), nb::arg())
      .def("are_floats", &UsualCalls::AreFloats, nb::arg().none(), nb::arg(), nb::arg())
      .def("batch_norm", &UsualCalls::BatchNorm);
}

}  // namespace siluet::python
