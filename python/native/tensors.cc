#include "tensors.h"

#include <nanobind/ndarray.h>

#include <array>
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

class Inference {
 public:
  Inference(nb::handle tensor_type, nb::handle parameter_type, const Executor& executor)
      : types_{tensor_type, parameter_type},
        api_(static_cast<const ExchangeApi*>(
            nb::cast<nb::capsule>(tensor_type.attr("__dlpack_c_exchange_api__")).data())),
        executor_(executor) {
    if (api_->major_version != 1) throw nb::import_error("PyTorch's DLPack is not version 1");
  }

  // False, with nothing written, unless the arguments are the usual ones. `out` is laid out as x.
  bool BatchNorm(unsigned activation, double parameter, double eps, nb::handle x, nb::handle out,
                 const nb::tuple& weight_bias_mean_variance) const {
    const auto images = Describe(x, 4);
    const auto result = Describe(out, 4);
    if (!images || !result || images->shape[1] < 2 || eps <= 0) return false;
    const bool channels_last = !IsDense(*images, kChannelsFirst);
    if (channels_last && !IsDense(*images, kChannelsLast)) return false;

    std::array<void*, 4> arrays{};
    for (size_t i = 0; i < arrays.size(); ++i) {
      const auto array = Describe(weight_bias_mean_variance[i], 1);
      if (!array || array->shape[0] != images->shape[1] || array->strides[0] != 1) return false;
      arrays[i] = DataOf(*array);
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

 private:
  // Only float32 in the CPU's memory, and no subclass.
  std::optional<Tensor> Describe(nb::handle object, int dimensions) const {
    if (!object.type().is(types_[0]) && !object.type().is(types_[1])) return {};
    Tensor tensor;
    if (api_->describe(object.ptr(), &tensor) != 0) return PyErr_Clear(), std::nullopt;
    const bool usual = tensor.data != nullptr && tensor.ndim == dimensions &&
                       tensor.dtype == nb::dtype<float>() &&
                       tensor.device.device_type == nb::device::cpu::value;
    return usual ? std::optional(tensor) : std::nullopt;
  }

  std::array<nb::handle, 2> types_;
  const ExchangeApi* api_;
  Executor executor_;
};

}  // namespace

void AddTensorKernels(nb::module_& module) {
  nb::class_<Inference>(module, "Inference")
      .def(nb::init<nb::handle, nb::handle, const Executor&>())
      .def("batch_norm", &Inference::BatchNorm);
}

}  // namespace siluet::python
