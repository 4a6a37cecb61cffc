#include "network/loss.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/checks.h"

namespace siluet::network {
namespace {

void CheckWeights(const char* name, const float* weights, size_t count) {
  for (size_t i = 0; weights != nullptr && i < count; ++i) {
    if (std::isfinite(weights[i]) && weights[i] >= 0) continue;
    Refuse(name, " ", i, " has the weight ", weights[i], ", which must be finite and not negative");
  }
}

// In place. Returns the logarithm of the divisor.
float Softmax(std::span<float> logits) {
  constexpr float kLowest = -40;  // below this, gradients would turn subnormal
  const float highest = std::ranges::max(logits);
  float total = 0;
  for (float& logit : logits) total += logit = std::exp(std::max(logit - highest, kLowest));
  for (float& logit : logits) logit /= total;
  return highest + std::log(total);
}

}  // namespace

void ToProbabilities(std::span<float> logits, double smoothing) {
  Softmax(logits);
  if (smoothing == 0) return;
  // Outputs scatter around the smoothing's floor. Those below it keep their order, and stay above
  // 0.
  constexpr float kLeastKept = 1.0F / 32;
  const auto floor = static_cast<float>(smoothing / static_cast<double>(logits.size()));
  float total = 0;
  for (float& p : logits) total += p = std::max(p - floor, p * kLeastKept);
  for (float& p : logits) p /= total;
}

Loss::Loss(const Layout& layout, const siluet_table& table, const float* class_weights)
    : table_(table),
      outputs_(layout.spec.outputs),
      classifies_(layout.Classifies()),
      smoothing_(static_cast<float>(layout.spec.smoothing)),
      class_weights_(classifies_ ? class_weights : nullptr) {
  if (table.rows == 0) Refuse("the table has no rows");
  if (table.rows > UINT32_MAX)
    Refuse("the table has ", table.rows, " rows, but the limit is ", UINT32_MAX);
  NotNull("x", table.x);
  NotNull("targets", table.targets);
  const size_t per_row = classifies_ ? 1 : outputs_;
  for (size_t i = 0; i < table.rows * per_row; ++i) {
    const float target = table.targets[i];
    if (!std::isfinite(target)) Refuse("the target of row ", i / per_row, " is ", target);
    if (classifies_ &&
        (target < 0 || target >= static_cast<float>(outputs_) || target != std::floor(target))) {
      Refuse("the target of row ", i, " is ", target, ", but the classes are 0 to ", outputs_ - 1);
    }
  }
  layout.CheckInputs(table.x, table.rows);
  CheckWeights("row", table.weights, table.rows);
  CheckWeights("class", class_weights_, outputs_);
}

float Loss::Weight(size_t row) const {
  return (table_.weights != nullptr ? table_.weights[row] : 1) *
         (class_weights_ != nullptr ? class_weights_[Class(row)] : 1);
}

float Loss::Differentiate(size_t row, float* outputs, float scale) const {
  float loss = 0;
  if (classifies_) {
    const float floor = smoothing_ / static_cast<float>(outputs_);
    const float aim = (1 - smoothing_) * outputs[Class(row)] +
                      floor * std::accumulate(outputs, outputs + outputs_, 0.0F);
    loss = Softmax({outputs, outputs_}) - aim;
    for (size_t i = 0; i < outputs_; ++i) outputs[i] -= floor;
    outputs[Class(row)] -= 1 - smoothing_;
  } else {
    const auto count = static_cast<float>(outputs_);
    for (size_t i = 0; i < outputs_; ++i) {
      outputs[i] -= table_.targets[row * outputs_ + i];
      loss += outputs[i] * outputs[i] / count;
    }
    scale *= 2 / count;
  }
  for (size_t i = 0; i < outputs_; ++i) outputs[i] *= scale;
  return loss;
}

float Loss::Score(size_t row, float* outputs) const {
  if (!classifies_) return Differentiate(row, outputs, 1);
  ToProbabilities({outputs, outputs_}, smoothing_);
  outputs[Class(row)] -= 1;
  return std::inner_product(outputs, outputs + outputs_, outputs, 0.0F);
}

}  // namespace siluet::network
