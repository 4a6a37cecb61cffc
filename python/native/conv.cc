#include "conv.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "data.h"
#include "siluet/conv.h"
#include "siluet/siluet.hpp"

namespace nb = nanobind;

namespace siluet::python {
namespace {

// Python passes each struct as a tuple of its fields.
using Strided = std::tuple<Data, size_t>;
using Part = std::tuple<Data, size_t, size_t>;
using Stage = std::tuple<unsigned, double, double, std::array<Data, 5>, Strided, bool>;
using Sizes = std::array<size_t, 8>;

float* Floats(Data data) { return static_cast<float*>(data.pointer); }

siluet_conv_stage StageOf(const Stage& stage) {
  const auto& [activation, parameter, eps, arrays, residual, residual_first] = stage;
  const auto [mean, variance, weight, bias, gate] = arrays;
  return {.activation = static_cast<siluet_activation>(activation),
          .parameter = parameter,
          .eps = eps,
          .mean = Floats(mean),
          .variance = Floats(variance),
          .weight = Floats(weight),
          .bias = Floats(bias),
          .gate = Floats(gate),
          .residual = get<0>(residual).pointer,
          .residual_stride = get<1>(residual),
          .residual_first = residual_first};
}

// Holds addresses only: the caller keeps the arrays alive.
class Conv {
 public:
  Conv(unsigned kind, unsigned dtype, const Sizes& sizes, const std::vector<Part>& x, Data kernel,
       Data bias, const std::optional<Stage>& before, const std::optional<Stage>& after) {
    const auto [batch, height, width, out_channels, size, stride, pad_y, pad_x] = sizes;
    if (before) before_ = StageOf(*before);
    if (after) after_ = StageOf(*after);
    conv_ = {.kind = static_cast<siluet_conv_kind>(kind),
             .dtype = static_cast<siluet_dtype>(dtype),
             .batch = batch,
             .height = height,
             .width = width,
             .out_channels = out_channels,
             .size = size,
             .stride = stride,
             .pad_top = pad_y,
             .pad_bottom = pad_y,
             .pad_left = pad_x,
             .pad_right = pad_x,
             .kernel = Floats(kernel),
             .bias = Floats(bias),
             .before = before ? &before_ : nullptr,
             .after = after ? &after_ : nullptr,
             .workspace = nullptr};
    for (const auto& [data, channels, step] : x) x_.push_back({data.pointer, channels, step});
  }
  Conv(const Conv&) = delete;
  Conv& operator=(const Conv&) = delete;

  void Forward(const std::array<Data, 4>& arrays, const Executor& executor) const {
    const auto [out, mean, variance, pooled] = arrays;
    const siluet_conv_results results{out.pointer, Floats(mean), Floats(variance), Floats(pooled)};
    detail::check(siluet_conv_forward(&conv_, x_.data(), x_.size(), &results, &executor));
  }

  // Each array's fields are in the order of its struct. Without `of_x`, x has no gradient.
  void Backward(const std::array<Data, 2>& out_and_mean, const Strided& grad,
                const std::array<Data, 3>& of_measurements, const std::vector<Data>& of_x,
                bool add_to_x, const std::array<Data, 8>& of_others,
                const Executor& executor) const {
    const siluet_conv_results results{out_and_mean[0].pointer, Floats(out_and_mean[1]), {}, {}};
    const auto [of_mean, of_variance, of_pooled] = of_measurements;
    const siluet_conv_result_gradients given{get<0>(grad).pointer, get<1>(grad), Floats(of_mean),
                                             Floats(of_variance), Floats(of_pooled)};
    std::vector<void*> parts(x_.size());
    for (size_t i = 0; i < of_x.size(); ++i) parts.at(i) = of_x[i].pointer;
    const auto [kernel, bias, mean, variance, weight, shift, gate, residual] = of_others;
    const siluet_conv_gradients wanted{.x = of_x.empty() ? nullptr : parts.data(),
                                       .add_to_x = add_to_x,
                                       .kernel = Floats(kernel),
                                       .bias = Floats(bias),
                                       .before_mean = Floats(mean),
                                       .before_variance = Floats(variance),
                                       .before_weight = Floats(weight),
                                       .before_bias = Floats(shift),
                                       .before_gate = Floats(gate),
                                       .before_residual = residual.pointer};
    detail::check(
        siluet_conv_backward(&conv_, x_.data(), x_.size(), &results, &given, &wanted, &executor));
  }

 private:
  siluet_conv conv_{};
  siluet_conv_stage before_{};
  siluet_conv_stage after_{};
  std::vector<siluet_conv_part> x_;
};

}  // namespace

void AddConvKernels(nb::module_& module) {
  using Released = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Conv>(module, "Conv")
      .def(nb::init<unsigned, unsigned, const Sizes&, const std::vector<Part>&, Data, Data,
                    const std::optional<Stage>&, const std::optional<Stage>&>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
           nb::arg().none(), nb::arg().none())
      .def("forward", &Conv::Forward, Released())
      .def("backward", &Conv::Backward, Released());
  module.attr("MOST_CONV_PARTS") = SILUET_CONV_MAX_PARTS;
  module.attr("WIDEST_CONV_KERNEL") = SILUET_CONV_MAX_SIZE;
}

}  // namespace siluet::python
