#pragma once

#include "network/loss.h"
#include "network/pass.h"

namespace siluet::network {

// Rows held out of training.
class Validation {
 public:
  Validation(const Layout& layout, const Loss& loss, Batch rows, Workers& workers);

  // The weighted mean of Loss::Score.
  double Score(float* parameters);

  // Scales a classifier's last layer to the temperature with the least cross-entropy.
  void Calibrate(float* parameters);

 private:
  // Calls visit(i, outputs) for each row, on any thread.
  template <class Visit>
  void ForEachRow(float* parameters, Batch rows, const Visit& visit);

  const Layout& layout_;
  const Loss& loss_;
  Batch rows_;
  Pass pass_;
  std::vector<float> scores_;
};

}  // namespace siluet::network
