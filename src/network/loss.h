#pragma once

#include <span>

#include "network/layout.h"

namespace siluet::network {

// In place, from a classifier's logits, with the label smoothing undone.
void ToProbabilities(std::span<float> logits, double smoothing);

// A checked table's targets and weights.
class Loss {
 public:
  Loss(const Layout& layout, const siluet_table& table, const float* class_weights);

  float Weight(size_t row) const;
  size_t Class(size_t row) const { return static_cast<size_t>(table_.targets[row]); }

  // Returns a row's loss, and replaces its outputs with the gradient of `scale` times that.
  float Differentiate(size_t row, float* outputs, float scale) const;

  // What early stopping judges by; it overwrites the outputs. The cross-entropy of a few confident
  // mistakes would hide gains on all other rows, so classes take the Brier score.
  float Score(size_t row, float* outputs) const;

 private:
  siluet_table table_;
  size_t outputs_;
  bool classifies_;
  float smoothing_;
  const float* class_weights_;
};

}  // namespace siluet::network
