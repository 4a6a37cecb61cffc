#include "network/pass.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "api/target.h"
#include "runtime/checks.h"
#include "siluet/siluet.hpp"

namespace siluet::network {
namespace {

using cpu::Block;
using cpu::Factor;
using cpu::Range;

size_t InLines(size_t count) { return DivideRoundingUp(count, cpu::kLine) * cpu::kLine; }

constexpr size_t kMostInferenceFloats = size_t{1} << 24;  // in one layer

size_t Widest(const Layout& layout) {
  size_t widest = 0;
  for (const Layer& layer : layout.layers) widest = std::max({widest, layer.inputs, layer.outputs});
  return widest;
}

// Hands the blocks of a matrix that is already in memory to an epilogue, as a product would.
void ForEachBlock(cpu::Rows<const float> matrix, size_t first_row, Range rows, Range columns,
                  cpu::Epilogue epilogue) {
  alignas(64) std::array<float, cpu::kBlockRows * cpu::kBlockColumns> sums{};
  for (size_t row = rows.begin; row < rows.end; row += cpu::kBlockRows) {
    const Block block{{row, std::min(row + cpu::kBlockRows, rows.end)},
                      columns,
                      {sums.data(), cpu::kBlockColumns}};
    for (size_t i = 0; i < block.rows.Size(); ++i) {
      std::copy_n(matrix.At(row + i - first_row, columns.begin), columns.Size(), block.sums.At(i));
    }
    epilogue(block);
  }
}

}  // namespace

Pass::Pass(const Layout& layout, Workers& workers, size_t most_rows)
    : layout_(layout),
      kernels_(ActiveTarget().dense()),
      workers_(workers),
      most_rows_(std::min(
          {most_rows, workers.Count() * cpu::kBandRows, kMostInferenceFloats / Widest(layout)})),
      trains_(false),
      dropout_{
          layout.spec.activation, layout.spec.parameter, SILUET_FLOAT32, 0, false, 0, 0, nullptr} {
  Allocate();
}

Pass::Pass(const Layout& layout, Workers& workers, size_t most_rows, siluet_noise noise)
    : layout_(layout),
      kernels_(ActiveTarget().dense()),
      workers_(workers),
      most_rows_(most_rows),
      trains_(true),
      dropout_{layout.spec.activation,
               layout.spec.parameter,
               SILUET_FLOAT32,
               noise.dropout,
               noise.kind == SILUET_SUITED_DROPOUT ? layout.spec.activation == SILUET_SELU
                                                   : noise.kind == SILUET_ALPHA_DROPOUT,
               noise.seed,
               0,
               nullptr} {
  if (std::isnan(noise.dropout) || noise.dropout < 0 || noise.dropout >= 1) {
    Refuse("dropout is ", noise.dropout, ", but must be at least 0 and below 1");
  }
  if (noise.kind > SILUET_ALPHA_DROPOUT) Refuse("there is no kind of dropout ", noise.kind);
  size_t units = layout.layers[0].inputs;
  for (size_t l = 0; l < layout.layers.size(); ++l) {
    const size_t outputs = layout.layers[l].outputs;
    units += outputs;
    for (size_t i = 0; i * cpu::kBlockColumns < outputs; ++i)
      panels_.push_back({l, cpu::DenseKernels::Panel(i, outputs)});
  }
  if (CheckedCount({most_rows, units}) > SILUET_MOST_FLOATS) {
    Refuse("a batch of ", most_rows, " rows has ", most_rows * units,
           " activations, but the limit is ", SILUET_MOST_FLOATS);
  }
  Allocate();
}

void Pass::Allocate() {
  const size_t widest = Widest(layout_);
  buffers_.resize(layout_.layers.size());
  size_t workspace_bytes = 0;
  for (size_t l = 0; layout_.IsNormalized() && l < layout_.Hidden().size(); ++l) {
    for (const size_t rows : {most_rows_, most_rows_ - 1}) {
      const siluet_norm norm = NormOf(l, rows);
      size_t bytes = 0;
      detail::check(siluet_norm_workspace_size(&norm, workers_.Executor(), &bytes));
      workspace_bytes = std::max(workspace_bytes, bytes);
    }
  }

  std::vector<std::pair<float**, size_t>> offsets;
  size_t total = 0;
  const auto reserve = [&](float*& pointer, size_t count) {
    offsets.emplace_back(&pointer, total);
    total += InLines(count);
  };
  const auto share = [&](float*& pointer, float*& owner) {
    offsets.emplace_back(
        &pointer, std::ranges::find(offsets, &owner, &std::pair<float**, size_t>::first)->second);
  };
  if (layout_.IsNormalized()) reserve(normalized_, most_rows_ * widest);
  reserve(norm_workspace_, DivideRoundingUp(workspace_bytes, sizeof(float)));
  for (size_t l = 0; l < buffers_.size(); ++l) {
    const Layer& layer = layout_.layers[l];
    const bool is_hidden = l + 1 < buffers_.size();
    Buffers& buffers = buffers_[l];
    // Inference takes turns between two buffers, which then stay in cache.
    buffers.inputs.stride = InLines((trains_ ? layer.inputs : widest) + 1);
    buffers.slopes.stride = buffers.sums.stride = layer.outputs;
    if (trains_ || l < 2) {
      reserve(buffers.inputs.data, most_rows_ * buffers.inputs.stride);
    } else {
      share(buffers.inputs.data, buffers_[l % 2].inputs.data);
    }
    if (trains_ && is_hidden) reserve(buffers.slopes.data, most_rows_ * layer.outputs);
    if (trains_ || !is_hidden) {
      reserve(buffers.sums.data, most_rows_ * layer.outputs);
    } else if (layout_.IsNormalized()) {
      share(buffers.sums.data, normalized_);
    }
    if (layout_.IsNormalized())
      reserve(buffers.statistics, 2 * (std::max(most_rows_, layer.outputs) + layer.outputs));
  }
  memory_.resize(total);
  for (const auto& [pointer, offset] : offsets) *pointer = memory_.data() + offset;
}

size_t Pass::RowsPerThread() const {
  const size_t strips = DivideRoundingUp(batch_.count, cpu::kStripRows * workers_.Count());
  return std::clamp(strips * cpu::kStripRows, cpu::kBlockRows, cpu::kBandRows);
}

void Pass::Begin(float* parameters, Batch batch) {
  parameters_ = parameters;
  batch_ = batch;
  dropout_.stream += layout_.layers.size();
}

void Pass::Gather(Range rows) const {
  const size_t columns = layout_.spec.columns;
  const cpu::Rows<float> inputs = buffers_[0].inputs;
  for (size_t first = rows.begin; first < rows.end; first += cpu::kBlockRows) {
    std::array<const float*, cpu::kBlockRows> memory{};
    const std::span sources(memory.data(), std::min(memory.size(), rows.end - first));
    for (size_t i = 0; i < sources.size(); ++i) {
      sources[i] = batch_.x + batch_.Row(first + i) * columns;
      if (layout_.features.count == 0) std::copy_n(sources[i], columns, inputs.At(first + i));
    }
    kernels_.Expand(layout_.features, sources, {inputs.At(first), inputs.stride});
  }
}

void Pass::Forward(Range rows, const siluet_executor* executor) const {
  Gather(rows);
  for (size_t l = 0; l < buffers_.size(); ++l) {
    const Layer& layer = layout_.layers[l];
    const Buffers& buffers = buffers_[l];
    for (size_t i = rows.begin; i < rows.end; ++i) *buffers.inputs.At(i, layer.inputs) = 1;
    cpu::Product product{batch_.count, layer.outputs, layer.inputs + 1, Factor::Of(buffers.inputs),
                         Factor::Of(layer.In(parameters_))};
    const auto store = [&](const Block& block) { kernels_.Store(block, buffers.sums); };
    if (l + 1 == buffers_.size())
      return kernels_.MultiplyInParallel(product, rows, executor, store);

    if (trains_) {
      const Layer& next = layout_.layers[l + 1];
      product.destination = buffers_[l + 1].inputs.Const();
      product.upcoming = {parameters_ + next.offset, next.NormRow() * next.outputs};
    }
    siluet_dropout dropout = dropout_;
    dropout.stream += l;
    const auto activate = [&](const Block& block) {
      kernels_.Activate(block, dropout, buffers_[l + 1].inputs, buffers.slopes);
    };
    if (layout_.IsNormalized()) {
      kernels_.MultiplyInParallel(product, rows, executor, store);
      Normalize(l, executor, activate);
    } else {
      kernels_.MultiplyInParallel(product, rows, executor, activate);
    }
  }
}

void Pass::Backward(Range rows, const siluet_executor* executor) const {
  for (size_t l = buffers_.size() - 1; l > 0; --l) {
    const Layer& layer = layout_.layers[l];
    const Buffers& below = buffers_[l - 1];
    cpu::Product product{batch_.count, layer.inputs, layer.outputs, Factor::Of(buffers_[l].sums),
                         Factor::Of(layer.In(parameters_)).Transposed()};
    const cpu::Rows<float> out{layout_.IsNormalized() ? normalized_ : below.sums.data,
                               layer.inputs};
    product.destination = out.Const();
    kernels_.MultiplyInParallel(product, rows, executor, [&](const Block& block) {
      kernels_.Store(block, out, below.slopes.Const());
    });
    if (!layout_.IsNormalized()) continue;
    const siluet_norm norm = NormOf(l - 1, batch_.count);
    detail::check(siluet_norm_backward(&norm, normalized_, below.sums.data, below.sums.data,
                                       below.statistics, below.statistics + layer.inputs,
                                       executor));
  }
}

void Pass::Gradient(const Panel& panel, cpu::Epilogue epilogue) const {
  const Layer& layer = layout_.layers[panel.layer];
  const Buffers& buffers = buffers_[panel.layer];
  cpu::Product product{layer.NormRow(), layer.outputs, batch_.count,
                       Factor::Of(buffers.inputs).Transposed(), Factor::Of(buffers.sums)};
  product.destination = layer.In(parameters_).Const();
  if (panel.layer + 1 < buffers_.size()) {
    const cpu::Rows<float> next = buffers_[panel.layer + 1].sums;
    product.upcoming = {next.data, batch_.count * next.stride};
  }
  kernels_.Multiply(product, {0, product.rows}, panel.columns, epilogue);
  if (!layout_.IsNormalized() || panel.layer + 1 == buffers_.size()) return;
  ForEachBlock({buffers.statistics, layer.outputs}, layer.NormRow(),
               {layer.NormRow(), layer.NormRow() + 2}, panel.columns, epilogue);
}

// Without parameters, only the shape.
siluet_norm Pass::NormOf(size_t l, size_t rows) const {
  const Layer& layer = layout_.layers[l];
  const bool by_batch = layout_.spec.normalization == SILUET_BATCH_NORM;
  siluet_norm norm{};
  norm.activation = SILUET_IDENTITY;
  norm.dtype = SILUET_FLOAT32;
  norm.batch = rows;
  norm.channels = layer.outputs;
  norm.spatial = 1;
  norm.groups = by_batch ? 0 : 1;
  norm.eps = 1e-5;
  norm.momentum = 0.1;
  if (parameters_ == nullptr) return norm;

  const auto row = [&](size_t i) { return layer.In(parameters_).At(layer.NormRow() + i); };
  float* measured = buffers_[l].statistics + 2 * layer.outputs;
  norm.weight = row(0);
  norm.bias = row(1);
  norm.mean = measured;
  norm.variance = measured + (by_batch ? layer.outputs : rows);
  norm.workspace = norm_workspace_;
  if (by_batch) {
    (trains_ ? norm.running_mean : norm.mean) = row(2);
    (trains_ ? norm.running_variance : norm.variance) = row(3);
  }
  return norm;
}

void Pass::Normalize(size_t l, const siluet_executor* executor, cpu::Epilogue epilogue) const {
  const siluet_norm norm = NormOf(l, batch_.count);
  const auto run = trains_ || norm.groups != 0 ? siluet_norm_forward : siluet_batch_norm_apply;
  detail::check(run(&norm, buffers_[l].sums.data, normalized_, executor));
  ParallelFor(executor, norm.channels, cpu::kBlockColumns, [&](size_t begin, size_t end) {
    for (size_t column = begin; column < end; column += cpu::kBlockColumns) {
      ForEachBlock({normalized_, norm.channels}, 0, {0, batch_.count},
                   {column, std::min(column + cpu::kBlockColumns, end)}, epilogue);
    }
  });
}

}  // namespace siluet::network
