#include "network.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "siluet/network.hpp"

namespace nb = nanobind;
using nb::literals::operator""_a;

namespace siluet::python {
namespace {

template <class T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using Floats = Array<const float>;
using Function = std::tuple<unsigned, double>;

template <class T>
std::span<T> SpanOf(const Array<T>& array) {
  return {array.data(), array.size()};
}

Activation ActivationOf(const Function& f) {
  return {static_cast<siluet_activation>(get<0>(f)), get<1>(f)};
}

void AddOptions(nb::module_& module) {
  nb::enum_<siluet_dropout_kind>(module, "DropoutKind")
      .value("auto", SILUET_SUITED_DROPOUT)
      .value("plain", SILUET_PLAIN_DROPOUT)
      .value("alpha", SILUET_ALPHA_DROPOUT);
  nb::enum_<siluet_normalization>(module, "Normalization")
      .value("none", SILUET_NO_NORM)
      .value("batch", SILUET_BATCH_NORM)
      .value("layer", SILUET_LAYER_NORM);
  nb::class_<Noise>(module, "Noise").def(nb::init<double, siluet_dropout_kind, uint64_t>());
  nb::class_<siluet_training>(module, "Training")
      .def("__init__", [](siluet_training* self) { *self = siluet_default_training(); })
      .def_rw("max_epochs", &siluet_training::max_epochs)
      .def_rw("batch_size", &siluet_training::batch_size)
      .def_rw("rate", &siluet_training::rate)
      .def_rw("is_annealed", &siluet_training::is_annealed)
      .def_rw("weight_decay", &siluet_training::weight_decay)
      .def_rw("input_scaling", &siluet_training::input_scaling)
      .def_rw("averaging", &siluet_training::averaging)
      .def_rw("noise", &siluet_training::noise)
      .def_rw("patience", &siluet_training::patience)
      .def_rw("threads", &siluet_training::threads);
  nb::class_<Progress>(module, "Progress")
      .def_ro("epochs", &Progress::epochs)
      .def_ro("training_loss", &Progress::training_loss)
      .def_ro("validation_loss", &Progress::validation_loss);
  module.attr("MOST_LAYERS") = SILUET_MOST_LAYERS;
  module.attr("MOST_UNITS") = SILUET_MOST_UNITS;
  module.attr("MOST_FLOATS") = SILUET_MOST_FLOATS;
}

// `features` has a row of siluet_feature's fields for each, the column as a float.
Architecture MakeArchitecture(size_t columns,
                              const nb::ndarray<const float, nb::shape<-1, 8>>& features,
                              std::vector<size_t> hidden, size_t outputs, bool classifies,
                              const Function& f, siluet_normalization normalization) {
  Architecture architecture{columns,         std::move(hidden),
                            outputs,         classifies ? SILUET_CLASSIFICATION : SILUET_REGRESSION,
                            ActivationOf(f), normalization};
  for (size_t i = 0; i < features.shape(0); ++i) {
    const bool is_column = features(i, 0) >= 0 && features(i, 0) < SILUET_MOST_UNITS;
    architecture.features.push_back({is_column ? static_cast<uint32_t>(features(i, 0)) : UINT32_MAX,
                                     features(i, 1), features(i, 2), features(i, 3), features(i, 4),
                                     features(i, 5), features(i, 6), features(i, 7)});
  }
  return architecture;
}

Progress Train(Network& network, const Floats& x, const Floats& targets, const Floats& weights,
               const Array<const uint32_t>& training_rows,
               const Array<const uint32_t>& validation_rows, const siluet_training& options,
               const nb::callable& on_epoch) {
  const auto on_progress = [&](const Progress& progress) {
    const nb::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    return !progress.is_epoch_end || nb::cast<bool>(on_epoch(Progress(progress)));
  };
  const nb::gil_scoped_release release;
  return network.train({SpanOf(x), SpanOf(targets), SpanOf(weights)},
                       {options, {}, SpanOf(training_rows), SpanOf(validation_rows), on_progress});
}

nb::tuple Diagnose(const Network& network, const Floats& x, const Floats& targets, Noise noise,
                   int threads) {
  Diagnosis diagnosis = [&] {
    const nb::gil_scoped_release release;
    return network.diagnose({SpanOf(x), SpanOf(targets)}, noise, threads);
  }();
  nb::list layers;
  for (const siluet_layer_signal& layer : diagnosis.layers) {
    layers.append(
        nb::make_tuple(layer.mean, layer.variance, layer.gradient_norm, layer.dead_share));
  }
  const nb::ndarray<nb::numpy, float> gradient(diagnosis.gradient.data(),
                                               {diagnosis.gradient.size()});
  return nb::make_tuple(layers, diagnosis.loss, nb::cast(gradient, nb::rv_policy::copy));
}

}  // namespace

void AddNetwork(nb::module_& module) {
  AddOptions(module);
  nb::class_<Architecture>(module, "Architecture")
      .def(nb::new_(&MakeArchitecture), "columns"_a, "features"_a, "hidden"_a, "outputs"_a,
           "classifies"_a, "activation"_a, "normalization"_a)
      .def_ro("outputs", &Architecture::outputs)
      .def_rw("smoothing", &Architecture::smoothing)
      .def_prop_ro("parameter_count", &Architecture::parameter_count);
  nb::class_<Network>(module, "Network")
      .def(nb::init<Architecture>())
      .def(nb::init<Architecture, uint64_t, double>())
      .def_prop_ro("parameters",
                   [](Network& self) {
                     return nb::ndarray<nb::numpy, float>(self.parameters().data(),
                                                          {self.parameters().size()});
                   })
      .def("train", &Train)
      .def("diagnose", &Diagnose)
      .def(
          "predict",
          [](const Network& self, const Floats& x, const Array<float>& out, int threads) {
            const nb::gil_scoped_release release;
            self.predict(SpanOf(x), SpanOf(out), threads);
          },
          "x"_a, "out"_a.noconvert(), "threads"_a);

  const auto as_tuple = [](Moments moments) { return std::tuple(moments.mean, moments.variance); };
  module.def("moments_after", [=](const Function& f, double mean, double variance) {
    return as_tuple(moments_after(ActivationOf(f), {mean, variance}));
  });
  module.def("fixed_point", [=](const Function& f, double gain) {
    return as_tuple(fixed_point(ActivationOf(f), gain));
  });
}

}  // namespace siluet::python
