#include "network/optimizer.h"

#include <array>
#include <cmath>
#include <numbers>

#include "api/target.h"

namespace siluet::network {
namespace {

constexpr double kFirstDecay = 0.9;
constexpr double kSecondDecay = 0.95;
constexpr double kEps = 1e-8;
constexpr double kWarmUp = 0.05;

constexpr float kSmallestScale = 0.02;      // from which an input can still come back
constexpr float kSmallestGradient = 1e-15;  // keeps an idle input's moments from turning subnormal

// Neighbouring steps are nearly alike, so the average needs only some of them.
constexpr size_t kAveragingInterval = 8;

}  // namespace

Optimizer::Optimizer(const Layout& layout, const siluet_training& options, size_t total_steps,
                     Workers& workers)
    : options_(options),
      kernels_(ActiveTarget().dense()),
      workers_(workers),
      total_steps_(total_steps),
      parameters_(layout.Parameters().begin(), layout.Parameters().end()),
      first_moments_(parameters_.size()),
      second_moments_(parameters_.size()),
      average_(options.averaging > 0 ? parameters_ : Floats()),
      scales_(layout.layers[0].inputs *
              DivideRoundingUp(layout.layers[0].outputs, cpu::kBlockColumns)) {}

double Optimizer::Rate() const {
  if (!options_.is_annealed) return options_.rate;
  const double done = (static_cast<double>(steps_) - 0.5) / static_cast<double>(total_steps_);
  return options_.rate * std::min(done / kWarmUp, (1 + std::cos(std::numbers::pi * done)) / 2);
}

void Optimizer::Step(const Pass& pass) {
  const auto steps = static_cast<double>(++steps_);
  const double first_share = 1 - std::pow(kFirstDecay, steps);
  const double second_share = std::sqrt(1 - std::pow(kSecondDecay, steps));
  const cpu::AdamStep step{kFirstDecay, kSecondDecay,
                           static_cast<float>(Rate() * second_share / first_share),
                           static_cast<float>(kEps * second_share),
                           static_cast<float>(1 - Rate() * options_.weight_decay)};
  pass.ForEachGradient([&](const Layer& layer, const cpu::Block& block) {
    if (layer.offset == 0 && options_.input_scaling > 0)
      return UpdateWithScales(layer, block, step);
    Update(layer, block, {&step, 1});
  });
  if (steps_ - averaged_steps_ == kAveragingInterval) Average();
}

void Optimizer::Update(const Layer& layer, const cpu::Block& block,
                       std::span<const cpu::AdamStep> steps) {
  kernels_.Adam(block, steps, layer.In(parameters_.data()), layer.In(first_moments_.data()),
                layer.In(second_moments_.data()));
}

void Optimizer::UpdateWithScales(const Layer& layer, const cpu::Block& block,
                                 const cpu::AdamStep& step) {
  std::array<float, cpu::kBlockRows> dots{};
  kernels_.Dots(block, layer.In(parameters_.data()).Const(), dots.data());
  std::array<cpu::AdamStep, cpu::kBlockRows> steps{};
  steps.fill(step);
  const size_t first = block.columns.begin / cpu::kBlockColumns * layer.inputs + block.rows.begin;
  const float rate = step.rate * static_cast<float>(options_.input_scaling);
  for (size_t i = 0; i < block.rows.Size() && block.rows.begin + i < layer.inputs; ++i) {
    auto& [scale, first_moment, second_moment] = scales_[first + i];
    const float gradient = dots[i] / scale + kSmallestGradient;
    first_moment += (1 - step.first_decay) * (gradient - first_moment);
    second_moment += (1 - step.second_decay) * (gradient * gradient - second_moment);
    const float change = rate * first_moment / (std::sqrt(second_moment) + step.eps);
    const float next = std::max(scale * step.shrinkage - change, kSmallestScale);
    steps[i].rate *= scale;
    steps[i].shrinkage *= next / scale;
    scale = next;
  }
  Update(layer, block, std::span(steps).first(block.rows.Size()));
}

void Optimizer::Average() {
  if (average_.empty() || steps_ == averaged_steps_) return;
  const double horizon = options_.averaging * static_cast<double>(steps_);
  const auto share =
      static_cast<float>(-std::expm1(-static_cast<double>(steps_ - averaged_steps_) / horizon));
  averaged_steps_ = steps_;
  ParallelFor(workers_.Executor(), average_.size(), kTaskBytes / sizeof(float),
              [&](size_t begin, size_t end) {
                for (size_t i = begin; i < end; ++i)
                  average_[i] += share * (parameters_[i] - average_[i]);
              });
}

std::span<float> Optimizer::Result() {
  Average();
  return average_.empty() ? parameters_ : average_;
}

}  // namespace siluet::network
