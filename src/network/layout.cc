#include "network/layout.h"

#include <array>
#include <cmath>

#include "runtime/checks.h"

namespace siluet::network {
namespace {

size_t CheckedWidth(const char* what, size_t width) {
  if (width < 1 || width > SILUET_MOST_UNITS) {
    Refuse("the number of ", what, " is ", width, ", but must be from 1 to ", SILUET_MOST_UNITS);
  }
  return width;
}

cpu::FeatureArrays ByField(std::span<const siluet_feature> features, size_t columns) {
  cpu::FeatureArrays arrays;
  arrays.count = features.size();
  for (const siluet_feature& feature : features) {
    if (feature.column >= columns)
      Refuse("a feature reads column ", feature.column, " of ", columns);
    arrays.column.push_back(static_cast<int32_t>(feature.column));
    const auto add = [](std::vector<float>& field, float value) {
      if (!std::isfinite(value)) Refuse("a feature has the value ", value);
      field.push_back(value);
    };
    add(arrays.low, feature.low);
    add(arrays.high, feature.high);
    add(arrays.start, feature.start);
    add(arrays.slope, feature.slope);
    add(arrays.below, feature.below);
    add(arrays.above, feature.above);
    add(arrays.missing, feature.missing);
  }
  arrays.column.resize(DivideRoundingUp(features.size(), cpu::kBlockColumns) * cpu::kBlockColumns,
                       arrays.column.back());
  return arrays;
}

}  // namespace

Layout::Layout(const siluet_network* network) : spec(*NotNull("network", network)) {
  CheckActivation(spec.activation, spec.parameter);
  if (spec.task > SILUET_REGRESSION) Refuse("there is no task ", spec.task);
  if (spec.normalization > SILUET_LAYER_NORM)
    Refuse("there is no normalization ", spec.normalization);
  if (std::isnan(spec.smoothing) || spec.smoothing < 0 || spec.smoothing > 0.5) {
    Refuse("the label smoothing is ", spec.smoothing, ", but must be from 0 to 0.5");
  }
  if (spec.hidden_count > SILUET_MOST_LAYERS) {
    Refuse("there are ", spec.hidden_count, " hidden layers, but the limit is ",
           SILUET_MOST_LAYERS);
  }
  if (spec.hidden_count > 0) NotNull("hidden", spec.hidden);

  size_t inputs = CheckedWidth("columns", spec.columns);
  if (spec.feature_count > 0) {
    inputs = CheckedWidth("features", spec.feature_count);
    features = ByField({NotNull("features", spec.features), inputs}, spec.columns);
  }
  const auto add_layer = [&](size_t outputs, size_t norm_rows) {
    layers.push_back({inputs, outputs, parameter_count});
    parameter_count += (inputs + 1 + norm_rows) * outputs;
    inputs = outputs;
  };
  constexpr std::array<size_t, 3> kNormRows{0, 4, 2};
  for (const size_t width : std::span(spec.hidden, spec.hidden_count)) {
    add_layer(CheckedWidth("units in a layer", width), kNormRows[spec.normalization]);
  }
  add_layer(CheckedWidth("outputs", spec.outputs), 0);
  if (parameter_count > SILUET_MOST_FLOATS) {
    Refuse("the network has ", parameter_count, " parameters, but the limit is ",
           SILUET_MOST_FLOATS);
  }
}

void Layout::CheckInputs(const float* x, size_t rows) const {
  for (size_t i = 0; features.count == 0 && i < rows * spec.columns; ++i) {
    if (!std::isfinite(x[i])) Refuse("row ", i / spec.columns, " has the input ", x[i]);
  }
}

std::span<float> Layout::Parameters() const {
  return {NotNull("parameters", spec.parameters), parameter_count};
}

}  // namespace siluet::network
