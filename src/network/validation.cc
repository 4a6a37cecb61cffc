#include "network/validation.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace siluet::network {

Validation::Validation(const Layout& layout, const Loss& loss, Batch rows, Workers& workers)
    : layout_(layout),
      loss_(loss),
      rows_(rows),
      pass_(layout, workers, rows.count),
      scores_(rows.count) {}

template <class Visit>
void Validation::ForEachRow(float* parameters, Batch rows, const Visit& visit) {
  for (size_t first = 0; first < rows.count; first += pass_.MostRows()) {
    pass_.Run(parameters, rows.Part(first, std::min(first + pass_.MostRows(), rows.count)),
              [&](size_t i, float* outputs) { visit(first + i, outputs); });
  }
}

double Validation::Score(float* parameters) {
  ForEachRow(parameters, rows_,
             [&](size_t i, float* outputs) { scores_[i] = loss_.Score(rows_.Row(i), outputs); });
  double total = 0;
  double total_weight = 0;
  for (size_t i = 0; i < rows_.count; ++i) {
    total += loss_.Weight(rows_.Row(i)) * static_cast<double>(scores_[i]);
    total_weight += loss_.Weight(rows_.Row(i));
  }
  return total / total_weight;
}

void Validation::Calibrate(float* parameters) {
  const size_t classes = layout_.spec.outputs;
  constexpr size_t kEnoughLogits = size_t{1} << 16;
  const size_t count = std::min(rows_.count, std::max<size_t>(kEnoughLogits / classes, 256));
  std::vector<uint32_t> sample(count);  // from all over the rows, which may be sorted
  for (size_t i = 0; i < count; ++i) sample[i] = rows_.Row(i * rows_.count / count);
  std::vector<float> logits(count * classes);
  ForEachRow(parameters, {rows_.x, count, sample.data()}, [&](size_t i, float* outputs) {
    std::copy_n(outputs, classes, &logits[i * classes]);
  });

  // As in Platt's method, one more row is taken to be wrong, so that a few rows that are all right
  // do not call for certainty.
  const double doubt = 1.0 / static_cast<double>((count + 2) * classes);
  std::vector<float> p(classes);
  const auto loss_at = [&](float sharpness) {
    double total = 0;
    for (size_t i = 0; i < count; ++i) {
      for (size_t c = 0; c < classes; ++c) p[c] = sharpness * logits[i * classes + c];
      ToProbabilities(p, layout_.spec.smoothing);
      double loss = -std::log(p[loss_.Class(sample[i])]);
      for (const float probability : p) loss -= doubt * std::log(probability);
      total += loss_.Weight(sample[i]) * loss;
    }
    return total;
  };
  float sharpness = 1;  // from 1/16 to 16, in ever finer steps
  double least = loss_at(sharpness);
  float factor = 4;
  for (int step = 0; step < 8; ++step, factor = std::sqrt(factor)) {
    for (const float trial : {sharpness * factor, sharpness / factor}) {
      if (const double loss = loss_at(trial); loss < least)
        std::tie(sharpness, least) = std::pair(trial, loss);
    }
  }
  const Layer& last = layout_.layers.back();
  for (float& parameter : std::span(parameters + last.offset, last.NormRow() * classes))
    parameter *= sharpness;
}

}  // namespace siluet::network
