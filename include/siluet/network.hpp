// Multilayer networks for tables. network.h explains the fields.
#ifndef SILUET_NETWORK_HPP_
#define SILUET_NETWORK_HPP_

#include <exception>
#include <functional>
#include <utility>
#include <vector>

#include "siluet/dense.hpp"
#include "siluet/network.h"

namespace siluet {

using Moments = siluet_moments;
using Progress = siluet_progress;
using Noise = siluet_noise;

inline Moments moments_after(Activation f, Moments z) {
  detail::check(siluet_moments_after(f.kind, f.parameter, z, &z));
  return z;
}

inline Moments fixed_point(Activation f, double gain = 0) {
  Moments moments{};
  detail::check(siluet_fixed_point(f.kind, f.parameter, gain, &moments));
  return moments;
}

struct Architecture {
  std::size_t columns;
  std::vector<std::size_t> hidden;
  std::size_t outputs;
  siluet_task task = SILUET_CLASSIFICATION;
  Activation activation = SILUET_SELU;
  siluet_normalization normalization = SILUET_NO_NORM;
  std::vector<siluet_feature> features{};
  double smoothing = 0;

  std::size_t parameter_count() const {
    const siluet_network network = over(nullptr);
    std::size_t count = 0;
    detail::check(siluet_network_parameter_count(&network, &count));
    return count;
  }

  siluet_network over(float* parameters) const {
    return {task,
            activation.kind,
            activation.parameter,
            normalization,
            columns,
            features.data(),
            features.size(),
            hidden.data(),
            hidden.size(),
            outputs,
            smoothing,
            parameters};
  }
};

struct Table {
  std::span<const float> x;
  std::span<const float> targets;
  std::span<const float> weights{};
};

// `options` has the numbers; its arrays and its callback come from the fields beside it.
struct Training {
  siluet_training options = siluet_default_training();
  std::span<const float> class_weights{};
  std::span<const std::uint32_t> training_rows{};
  std::span<const std::uint32_t> validation_rows{};
  std::function<bool(const Progress&)> on_progress{};
};

struct Diagnosis {
  std::vector<siluet_layer_signal> layers;
  std::vector<float> gradient;
  double loss;
};

class Network {
 public:
  // With zeros for parameters.
  explicit Network(Architecture architecture)
      : architecture_(std::move(architecture)), parameters_(architecture_.parameter_count()) {}

  Network(Architecture architecture, std::uint64_t seed, double gain = 0)
      : Network(std::move(architecture)) {
    const siluet_network network = describe();
    detail::check(siluet_network_initialize(&network, gain, seed));
  }

  const Architecture& architecture() const { return architecture_; }
  std::span<float> parameters() { return parameters_; }
  std::span<const float> parameters() const { return parameters_; }

  // Returns the progress at the epoch that was kept.
  Progress train(const Table& table, const Training& training = {}) {
    struct Listener {
      const Training& training;
      std::exception_ptr failure;  // which must not cross the C API
    } listener{training, nullptr};

    siluet_training options = training.options;
    options.class_weights =
        detail::sized_or_absent("class_weights", training.class_weights, architecture_.outputs);
    options.training = {training.training_rows.data(), training.training_rows.size()};
    options.validation = {training.validation_rows.data(), training.validation_rows.size()};
    options.context = &listener;
    options.on_progress = [](void* context, const Progress* progress) {
      auto& self = *static_cast<Listener*>(context);
      try {
        return !self.training.on_progress || self.training.on_progress(*progress);
      } catch (...) {
        self.failure = std::current_exception();
        return false;
      }
    };
    const siluet_network network = describe();
    Progress best{};
    const siluet_status status = siluet_network_train(&network, describe(table), &options, &best);
    if (listener.failure) std::rethrow_exception(listener.failure);
    detail::check(status);
    return best;
  }

  void predict(std::span<const float> x, std::span<float> out, int threads = 0) const {
    const siluet_network network = describe();
    const std::size_t rows = rows_in(x);
    detail::check(siluet_network_predict(
        &network, x.data(), rows, detail::sized("out", out, rows * network.outputs), threads));
  }

  Diagnosis diagnose(const Table& table, Noise noise = {}, int threads = 0) const {
    const siluet_network network = describe();
    Diagnosis result{std::vector<siluet_layer_signal>(1 + network.hidden_count),
                     std::vector<float>(parameters_.size()), 0};
    siluet_diagnosis diagnosis{result.layers.data(), result.gradient.data(), 0};
    detail::check(siluet_network_diagnose(&network, describe(table), noise, threads, &diagnosis));
    result.loss = diagnosis.loss;
    return result;
  }

 private:
  siluet_network describe() const {
    return architecture_.over(const_cast<float*>(parameters_.data()));
  }

  std::size_t rows_in(std::span<const float> x) const {
    const std::size_t rows = x.size() / architecture_.columns;
    detail::check_size("x", x.size(), rows * architecture_.columns);
    return rows;
  }

  siluet_table describe(const Table& table) const {
    const std::size_t rows = rows_in(table.x);
    const std::size_t per_row = architecture_.task == SILUET_REGRESSION ? architecture_.outputs : 1;
    return {rows, table.x.data(), detail::sized("targets", table.targets, rows * per_row),
            detail::sized_or_absent("weights", table.weights, rows)};
  }

  Architecture architecture_;
  std::vector<float> parameters_;
};

}  // namespace siluet

#endif  // SILUET_NETWORK_HPP_
