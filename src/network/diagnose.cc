// How the signal and its gradient fare from layer to layer.

#include <algorithm>
#include <cmath>

#include "api/target.h"
#include "network/loss.h"
#include "network/pass.h"
#include "network/threads.h"
#include "runtime/checks.h"

namespace siluet::network {
namespace {

// Σ term(x) over a matrix.
template <class Term>
double Sum(cpu::Rows<const float> matrix, size_t rows, size_t columns, const Term& term) {
  double sum = 0;
  for (size_t row = 0; row < rows; ++row) {
    for (const double x : std::span(matrix.At(row), columns)) sum += term(x);
  }
  return sum;
}

siluet_layer_signal MomentsOf(cpu::Rows<const float> values, size_t rows, size_t units) {
  const auto count = static_cast<double>(rows * units);
  const double mean = Sum(values, rows, units, [](double x) { return x; }) / count;
  return {mean, Sum(values, rows, units, [=](double x) { return (x - mean) * (x - mean); }) / count,
          0, 0};
}

double DeadShare(cpu::Rows<const float> slopes, size_t rows, size_t units) {
  size_t dead = 0;
  for (size_t unit = 0; unit < units; ++unit) {
    size_t row = 0;
    while (row < rows && std::abs(*slopes.At(row, unit)) < 1e-3) ++row;
    dead += row == rows ? 1 : 0;
  }
  return static_cast<double>(dead) / static_cast<double>(units);
}

void Diagnose(const Layout& layout, const siluet_table& table, siluet_noise noise, int threads,
              siluet_diagnosis& diagnosis) {
  const DefaultFloatModes modes;
  NotNull("layers", diagnosis.layers);
  const Loss loss(layout, table, nullptr);
  double total_weight = 0;
  for (size_t row = 0; row < table.rows; ++row) total_weight += loss.Weight(row);
  if (total_weight == 0) Refuse("all rows have the weight 0");

  Workers workers(ThreadsFor(layout, table.rows, threads));
  Pass pass(layout, workers, table.rows, noise);
  Floats parameters(layout.Parameters().begin(), layout.Parameters().end());
  std::vector<float> losses(table.rows);
  pass.Run(parameters.data(), {table.x, table.rows}, [&](size_t row, float* outputs) {
    const auto share = static_cast<float>(loss.Weight(row) / total_weight);
    losses[row] = share * loss.Differentiate(row, outputs, share);
  });
  diagnosis.loss = Sum({losses.data(), 0}, 1, table.rows, [](double x) { return x; });

  Floats& gradient = parameters;
  std::ranges::fill(gradient, 0);
  pass.ForEachGradient(
      [&, &kernels = ActiveTarget().dense()](const Layer& layer, const cpu::Block& block) {
        kernels.Store(block, layer.In(gradient.data()));
      });
  if (diagnosis.gradient != nullptr) std::ranges::copy(gradient, diagnosis.gradient);

  for (size_t l = 0; l < layout.layers.size(); ++l) {
    siluet_layer_signal& signal = diagnosis.layers[l];
    signal = MomentsOf(pass.Inputs(l), table.rows, layout.layers[l].inputs);
    if (l == 0) continue;
    const Layer& layer = layout.layers[l - 1];
    signal.gradient_norm = std::sqrt(Sum(layer.In(gradient.data()).Const(), layer.inputs,
                                         layer.outputs, [](double x) { return x * x; }));
    signal.dead_share = DeadShare(pass.Slopes(l - 1), table.rows, layer.outputs);
  }
}

}  // namespace
}  // namespace siluet::network

siluet_status siluet_network_diagnose(const siluet_network* network, siluet_table table,
                                      siluet_noise noise, int threads,
                                      siluet_diagnosis* diagnosis) {
  using namespace siluet;
  return StatusOf([&] {
    network::Diagnose(network::Layout(network), table, noise, threads,
                      *NotNull("diagnosis", diagnosis));
  });
}
