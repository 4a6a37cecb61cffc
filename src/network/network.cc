// Sizing, initializing and applying a network.

#include <algorithm>
#include <cmath>
#include <random>

#include "api/dispatch.h"
#include "network/loss.h"
#include "network/moments.h"
#include "network/pass.h"
#include "network/threads.h"
#include "runtime/checks.h"

namespace siluet::network {
namespace {

void Initialize(const Layout& layout, double given_gain, uint64_t seed) {
  const double gain = GainFor(layout.spec.activation, layout.spec.parameter, given_gain);
  const CpuBackend& backend = CpuBackendFor(nullptr, "a network");
  std::ranges::fill(layout.Parameters(), 0);
  std::mt19937_64 seeds(seed);
  for (const Layer& layer : layout.layers) {
    const cpu::Rows<float> rows = layer.In(layout.spec.parameters);
    const bool takes_standard_inputs = layer.offset == 0 && given_gain == 0;
    const double deviation =
        (takes_standard_inputs ? 1 : gain) / std::sqrt(static_cast<double>(layer.inputs));
    backend.Normal(SILUET_FLOAT32, deviation, seeds(), rows.data, layer.inputs * layer.outputs,
                   &kSerialExecutor);
    if (!layout.IsNormalized() || &layer == &layout.layers.back()) continue;
    std::fill_n(rows.At(layer.NormRow()), layer.outputs, 1);
    if (layout.spec.normalization == SILUET_BATCH_NORM)
      std::fill_n(rows.At(layer.NormRow() + 3), layer.outputs, 1);
  }
}

void Predict(const Layout& layout, const float* x, size_t rows, float* out, int threads) {
  const size_t outputs = layout.spec.outputs;
  const std::span<float> parameters = layout.Parameters();
  Array("out", out, CheckedCount({rows, outputs}), sizeof(float))
      .CheckApart({{"x", x, CheckedCount({rows, layout.spec.columns}), sizeof(float)},
                   {"parameters", parameters.data(), parameters.size(), sizeof(float)}});
  if (rows == 0) return;
  layout.CheckInputs(x, rows);
  Workers workers(ThreadsFor(layout, rows / 8, threads));  // they have to start, too
  Pass pass(layout, workers, rows);
  for (size_t first = 0; first < rows; first += pass.MostRows()) {
    const Batch batch{x, std::min(pass.MostRows(), rows - first), nullptr, first};
    pass.Run(parameters.data(), batch, [&](size_t i, float* values) {
      if (layout.Classifies()) ToProbabilities({values, outputs}, layout.spec.smoothing);
      std::copy_n(values, outputs, out + batch.Row(i) * outputs);
    });
  }
}

}  // namespace
}  // namespace siluet::network

using namespace siluet;
using network::Layout;

siluet_status siluet_network_parameter_count(const siluet_network* network, size_t* count) {
  return StatusOf([&] { *NotNull("count", count) = Layout(network).parameter_count; });
}

siluet_status siluet_network_initialize(const siluet_network* network, double gain, uint64_t seed) {
  return StatusOf([&] { network::Initialize(Layout(network), gain, seed); });
}

siluet_status siluet_network_predict(const siluet_network* network, const float* x, size_t rows,
                                     float* out, int threads) {
  return StatusOf([&] { network::Predict(Layout(network), x, rows, out, threads); });
}
