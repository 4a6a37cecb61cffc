#pragma once

#include "network/pass.h"

namespace siluet::network {

// AdamW on its own copy of the parameters, under a schedule, and a running average of them.
class Optimizer {
 public:
  Optimizer(const Layout& layout, const siluet_training& options, size_t total_steps,
            Workers& workers);

  float* Parameters() { return parameters_.data(); }

  // The gradient is never stored: each block of it is used as the product yields it.
  void Step(const Pass& pass);

  // What to predict with.
  std::span<float> Result();

 private:
  // A factor on one input's weights to a block of units, which Adam learns too, so that a whole
  // input can fade or grow at once. It is kept multiplied into the weights.
  struct InputScale {
    float value = 1;
    float first_moment = 0;
    float second_moment = 0;
  };

  double Rate() const;
  void Update(const Layer& layer, const cpu::Block& block, std::span<const cpu::AdamStep> steps);
  void UpdateWithScales(const Layer& layer, const cpu::Block& block, const cpu::AdamStep& step);
  void Average();

  const siluet_training& options_;
  const cpu::DenseKernels& kernels_;
  Workers& workers_;
  size_t total_steps_;
  size_t steps_ = 0;
  size_t averaged_steps_ = 0;
  Floats parameters_;
  Floats first_moments_;
  Floats second_moments_;
  Floats average_;
  std::vector<InputScale> scales_;
};

}  // namespace siluet::network
