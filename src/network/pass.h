#pragma once

#include <hwy/aligned_allocator.h>

#include <vector>

#include "network/layout.h"
#include "runtime/workers.h"

namespace siluet::network {

using Floats = hwy::AlignedVector<float>;

// Rows of a table: those listed or, without a list, a run.
struct Batch {
  const float* x;
  size_t count;
  const uint32_t* listed = nullptr;
  size_t first = 0;

  size_t Row(size_t i) const { return listed != nullptr ? listed[first + i] : first + i; }
  Batch Part(size_t begin, size_t end) const { return {x, end - begin, listed, first + begin}; }
};

// Takes batches through a network and back. All its memory is allocated at the start.
//
// Without a normalization rows do not meet, so each thread takes its own through every layer and
// back, and waits for the others only before the weights' gradients.
class Pass {
 public:
  // For inference.
  Pass(const Layout& layout, Workers& workers, size_t most_rows);
  // For training on batches of `most_rows`, or one fewer.
  Pass(const Layout& layout, Workers& workers, size_t most_rows, siluet_noise noise);

  size_t MostRows() const { return most_rows_; }

  // Calls use(i, outputs) for each row, on any thread. In training, it must replace the outputs
  // with their gradient; and BatchNorm's running statistics change.
  template <class Use>
  void Run(float* parameters, Batch batch, const Use& use) {
    Begin(parameters, batch);
    const auto run = [&](cpu::Range rows, const siluet_executor* executor) {
      Forward(rows, executor);
      for (size_t i = rows.begin; i < rows.end; ++i) use(i, buffers_.back().sums.At(i));
      if (trains_) Backward(rows, executor);
    };
    if (layout_.IsNormalized()) {
      const DefaultFloatModes modes;
      return run({0, batch.count}, workers_.Executor());
    }
    ParallelFor(workers_.Executor(), batch.count, RowsPerThread(),
                [&](size_t begin, size_t end) { run({begin, end}, &kSerialExecutor); });
  }

  // After a training run: calls use(layer, block) over the whole gradient, on any thread. The
  // blocks' rows are those of Layer::In. The parameters may change meanwhile.
  template <class Use>
  void ForEachGradient(const Use& use) const {
    ParallelFor(workers_.Executor(), panels_.size(), 1, [&](size_t begin, size_t end) {
      for (const Panel& panel : std::span(panels_).subspan(begin, end - begin)) {
        Gradient(panel, [&](const cpu::Block& block) { use(layout_.layers[panel.layer], block); });
      }
    });
  }

  // After a training run.
  cpu::Rows<const float> Inputs(size_t layer) const { return buffers_[layer].inputs.Const(); }
  cpu::Rows<const float> Slopes(size_t layer) const { return buffers_[layer].slopes.Const(); }

 private:
  struct Buffers {
    cpu::Rows<float> inputs;  // and a column of ones, which makes the biases a row of weights
    cpu::Rows<float> slopes;
    cpu::Rows<float> sums;  // and later their gradient
    float* statistics;      // a normalization's, and then its parameters' gradients
  };

  struct Panel {
    size_t layer;
    cpu::Range columns;
  };

  void Allocate();
  size_t RowsPerThread() const;
  void Begin(float* parameters, Batch batch);
  void Gather(cpu::Range rows) const;
  void Forward(cpu::Range rows, const siluet_executor* executor) const;
  void Backward(cpu::Range rows, const siluet_executor* executor) const;
  void Gradient(const Panel& panel, cpu::Epilogue epilogue) const;

  siluet_norm NormOf(size_t layer, size_t rows) const;
  void Normalize(size_t layer, const siluet_executor* executor, cpu::Epilogue epilogue) const;

  const Layout& layout_;
  const cpu::DenseKernels& kernels_;
  Workers& workers_;
  size_t most_rows_;
  bool trains_;
  siluet_dropout dropout_;

  Floats memory_;
  std::vector<Buffers> buffers_;
  float* normalized_ = nullptr;  // one layer's, or its gradient
  float* norm_workspace_ = nullptr;
  std::vector<Panel> panels_;

  float* parameters_ = nullptr;
  Batch batch_{};
};

}  // namespace siluet::network
