// The float32 kernels of dense layers: one matrix product, which hands its result over a block at a
// time while that is in the first-level cache, and what there is to do with a block.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "cpu/lookahead.h"
#include "runtime/parallel.h"
#include "siluet/fused.h"

namespace siluet::cpu {

struct Range {
  size_t begin;
  size_t end;

  size_t Size() const { return end - begin; }
  Range Shifted(size_t by) const { return {begin + by, end + by}; }
  bool operator==(const Range&) const = default;
};

template <class T>
struct Rows {
  T* data;
  size_t stride;

  T* At(size_t row, size_t column = 0) const { return data + row * stride + column; }
  Rows From(size_t row, size_t column = 0) const { return {At(row, column), stride}; }
  Rows<const T> Const() const { return {data, stride}; }
};

struct Factor {
  const float* data;
  size_t row_stride;
  size_t column_stride;

  template <class T>
  static Factor Of(Rows<T> rows) {
    return {rows.data, rows.stride, 1};
  }
  Factor Transposed() const { return {data, column_stride, row_stride}; }
};

// left · right + bias. One of right's strides must be 1. Each sum runs in order of depth, so its
// bits do not depend on how the product is cut up.
struct Product {
  size_t rows;
  size_t columns;
  size_t depth;
  Factor left;
  Factor right;
  const float* bias = nullptr;

  // Memory that another core may hold, fetched while this one multiplies: where the epilogue will
  // put the result, and what the next product will read.
  Rows<const float> destination{};
  std::span<const float> upcoming{};
  Lookahead* lookahead = nullptr;
};

inline constexpr size_t kLine = 16;      // the floats in a cache line
inline constexpr size_t kStripRows = 6;  // that stay in registers
inline constexpr size_t kBlockRows = 4 * kStripRows;
inline constexpr size_t kBandRows = 6 * kBlockRows;  // that share one copy of `right`
inline constexpr size_t kBlockColumns = 64;

// Part of a product. `sums` starts at its corner, and may be overwritten.
struct Block {
  Range rows;
  Range columns;
  Rows<float> sums;

  // Calls visit(a row's sums, the same place in each matrix).
  template <class Visit, class... Matrices>
  void ForEachRow(const Visit& visit, const Matrices&... matrices) const {
    for (size_t row = rows.begin; row < rows.end; ++row) {
      visit(sums.At(row - rows.begin), matrices.At(row, columns.begin)...);
    }
  }
};

// A reference to a callable that takes blocks.
class Epilogue {
 public:
  template <class Call>
  Epilogue(const Call& call)  // NOLINT(google-explicit-constructor)
      : call_(&call), invoke_([](const void* self, const Block& block) {
          (*static_cast<const Call*>(self))(block);
        }) {}

  void operator()(const Block& block) const { invoke_(call_, block); }

 private:
  const void* call_;
  void (*invoke_)(const void*, const Block&);
};

// AdamW's constants for one step, with its corrections folded in.
struct AdamStep {
  float first_decay;
  float second_decay;
  float rate;
  float eps;
  float shrinkage;  // a factor on the weights
};

// siluet_features by field. `column` repeats its last entry up to a whole block.
struct FeatureArrays {
  size_t count = 0;
  std::vector<int32_t> column;
  std::vector<float> low, high, start, slope, below, above, missing;
};

// All run on the calling thread.
class DenseKernels {
 public:
  virtual void Multiply(const Product&, Range rows, Range columns, Epilogue) const = 0;

  // out = sums, times the slopes unless those are null. No gradient passes a slope of 0.
  virtual void Store(const Block&, Rows<float> out, Rows<const float> slopes = {}) const = 0;

  // out = dropout(f(sums)), and unless it is null, slope = its derivative. The mask is that of a
  // dense array whose rows are as long as slope's stride.
  virtual void Activate(const Block&, const siluet_dropout&, Rows<float> out,
                        Rows<float> slope) const = 0;

  // The sums are the weights' gradient. There is one step for all, or one for each of the block's
  // rows.
  virtual void Adam(const Block&, std::span<const AdamStep>, Rows<float> weights,
                    Rows<float> first_moments, Rows<float> second_moments) const = 0;

  // out[i] = row i of the sums · the same place in `factor`.
  virtual void Dots(const Block&, Rows<const float> factor, float* out) const = 0;

  virtual void Expand(const FeatureArrays&, std::span<const float* const> rows,
                      Rows<float> out) const = 0;

  void MultiplyInParallel(const Product& product, Range rows, const siluet_executor* executor,
                          Epilogue epilogue) const {
    const size_t panels = DivideRoundingUp(product.columns, kBlockColumns);
    const size_t bands = DivideRoundingUp(rows.Size(), kBandRows);
    ParallelFor(executor, bands * panels, 1, [&](size_t begin, size_t end) {
      for (size_t task = begin; task < end; ++task) {
        const size_t row = rows.begin + task / panels * kBandRows;
        Multiply(product, {row, std::min(row + kBandRows, rows.end)},
                 Panel(task % panels, product.columns), epilogue);
      }
    });
  }

  static Range Panel(size_t number, size_t columns) {
    return {number * kBlockColumns, std::min((number + 1) * kBlockColumns, columns)};
  }

 protected:
  ~DenseKernels() = default;
};

}  // namespace siluet::cpu
