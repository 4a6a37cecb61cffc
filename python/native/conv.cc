#include "conv.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <memory>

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

// Holds addresses only: the caller keeps the arrays alive. They can be exchanged, for a replay.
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
             .before = nullptr,
             .after = nullptr,
             .workspace = nullptr};
    for (const auto& [data, channels, step] : x) x_.push_back({data.pointer, channels, step});
  }

  // Gives each array the address next(): the kernel, the bias, the first stage's, the parts, and
  // the second stage's. An absent array takes its turn too.
  template <class Next>
  void Readdress(const Next& next) {
    const auto floats = [&] { return static_cast<const float*>(next()); };
    const auto readdress = [&](std::optional<siluet_conv_stage>& stage) {
      siluet_conv_stage absent{};
      siluet_conv_stage& s = stage ? *stage : absent;
      for (const float** array : {&s.mean, &s.variance, &s.weight, &s.bias, &s.gate}) {
        *array = floats();
      }
      s.residual = next();
    };
    conv_.kernel = floats();
    conv_.bias = floats();
    readdress(before_);
    for (siluet_conv_part& part : x_) part.data = next();
    readdress(after_);
  }

  [[nodiscard]] size_t WorkspaceSize(const Executor& executor) const {
    size_t bytes = 0;
    detail::check(siluet_conv_workspace_size(&conv_, x_.data(), x_.size(), &executor, &bytes));
    return bytes;
  }

  void SetWorkspace(Data workspace) { conv_.workspace = workspace.pointer; }

  void Forward(const std::array<Data, 4>& arrays, const Executor& executor) const {
    const auto [out, mean, variance, pooled] = arrays;
    const siluet_conv_results results{out.pointer, Floats(mean), Floats(variance), Floats(pooled)};
    const siluet_conv conv = WithStages();
    detail::check(siluet_conv_forward(&conv, x_.data(), x_.size(), &results, &executor));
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
    const siluet_conv conv = WithStages();
    detail::check(
        siluet_conv_backward(&conv, x_.data(), x_.size(), &results, &given, &wanted, &executor));
  }

 private:
  [[nodiscard]] siluet_conv WithStages() const {
    siluet_conv conv = conv_;
    conv.before = before_ ? &*before_ : nullptr;
    conv.after = after_ ? &*after_ : nullptr;
    return conv;
  }

  siluet_conv conv_{};
  std::optional<siluet_conv_stage> before_;
  std::optional<siluet_conv_stage> after_;
  std::vector<siluet_conv_part> x_;
};

// Forward calls that were recorded, to be run on other arrays of the same shapes. Arrays go by
// number: 0 for an absent one, then the program's inputs, and then each step's result.
class ConvProgram {
 public:
  // The call, the numbers that Readdress takes, its result's bytes, and whether that is `pooled`.
  using Step = std::tuple<Conv, std::vector<size_t>, size_t, bool>;

  ConvProgram(size_t inputs, std::vector<Step> steps, std::vector<size_t> outputs)
      : first_result_(1 + inputs),
        steps_(std::move(steps)),
        outputs_(std::move(outputs)),
        last_reader_(first_result_ + steps_.size()) {
    for (size_t i = 0; i < steps_.size(); ++i) {
      for (const size_t number : get<1>(steps_[i])) last_reader_.at(number) = i;
    }
  }

  // Results that are not outputs live only until their last reader, so the next may reuse them.
  void Run(const std::vector<Data>& inputs, const std::vector<Data>& outputs,
           const Executor& executor) const {
    std::vector<void*> addresses(last_reader_.size());
    std::vector<std::unique_ptr<Line[]>> owned(addresses.size());
    for (size_t i = 1; i < first_result_; ++i) addresses[i] = inputs.at(i - 1).pointer;
    for (size_t i = 0; i < outputs_.size(); ++i) addresses.at(outputs_[i]) = outputs.at(i).pointer;

    for (size_t i = 0; i < steps_.size(); ++i) {
      const auto& [recorded, reads, bytes, pools] = steps_[i];
      void*& result = addresses[first_result_ + i];
      if (result == nullptr) {
        owned[first_result_ + i] = std::make_unique_for_overwrite<Line[]>(bytes / sizeof(Line) + 1);
        result = owned[first_result_ + i].get();
      }
      Conv conv = recorded;
      auto next = reads.begin();
      conv.Readdress([&] { return addresses[*next++]; });
      std::array<Data, 4> results{};
      (pools ? results.back() : results.front()).pointer = result;
      conv.Forward(results, executor);
      for (const size_t number : reads) {
        if (last_reader_[number] == i) owned[number].reset();
      }
    }
  }

 private:
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };

  size_t first_result_;
  std::vector<Step> steps_;
  std::vector<size_t> outputs_;
  std::vector<size_t> last_reader_;
};

}  // namespace

void AddConvKernels(nb::module_& module) {
  using Released = nb::call_guard<nb::gil_scoped_release>;
  nb::class_<Conv>(module, "Conv")
      .def(nb::init<unsigned, unsigned, const Sizes&, const std::vector<Part>&, Data, Data,
                    const std::optional<Stage>&, const std::optional<Stage>&>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
           nb::arg().none(), nb::arg().none())
      .def("workspace_size", &Conv::WorkspaceSize)
      .def("set_workspace", &Conv::SetWorkspace)
      .def("forward", &Conv::Forward, Released())
      .def("backward", &Conv::Backward, Released());
  nb::class_<ConvProgram>(module, "ConvProgram")
      .def(nb::init<size_t, std::vector<ConvProgram::Step>, std::vector<size_t>>())
      .def("run", &ConvProgram::Run, Released());
  module.attr("MOST_CONV_PARTS") = SILUET_CONV_MAX_PARTS;
  module.attr("WIDEST_CONV_KERNEL") = SILUET_CONV_MAX_SIZE;
}

}  // namespace siluet::python
