#pragma once

#include <span>
#include <vector>

#include "cpu/dense.h"
#include "siluet/network.h"

namespace siluet::network {

struct Layer {
  size_t inputs;
  size_t outputs;
  size_t offset;  // among the parameters

  // Rows of `outputs` parameters: the weights, the biases, and then those of a normalization.
  template <class T>
  cpu::Rows<T> In(T* parameters) const {
    return {parameters + offset, outputs};
  }
  size_t NormRow() const { return inputs + 1; }
};

// A checked siluet_network, and where each layer's parameters lie.
struct Layout {
  explicit Layout(const siluet_network* network);

  std::span<float> Parameters() const;
  void CheckInputs(const float* x, size_t rows) const;  // only features give NaN and ∞ a meaning
  std::span<const Layer> Hidden() const { return std::span(layers).first(spec.hidden_count); }
  bool IsNormalized() const { return spec.normalization != SILUET_NO_NORM; }
  bool Classifies() const { return spec.task == SILUET_CLASSIFICATION; }

  siluet_network spec;
  cpu::FeatureArrays features;
  std::vector<Layer> layers;  // the output layer is the last
  size_t parameter_count = 0;
};

}  // namespace siluet::network
