// The kernels of cpu/dense.h. Highway includes this file again for each target.

#include <bit>
#include <cstring>
#include <utility>

#include "cpu/dense.h"
#include "cpu/highway_targets.h"
#include "cpu/prefetch.h"
#include "cpu/targets.h"
#include "math/prelude.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/dense_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "cpu/vocabulary-inl.h"
#include "formulas/all-inl.h"
#include "cpu/storage-inl.h"
#include "cpu/stage-inl.h"
#include "cpu/lines-inl.h"
#include "cpu/random-inl.h"
#include "cpu/product-inl.h"
// clang-format on

namespace siluet::SILUET_TARGET {
namespace {

using cpu::Block;
using cpu::Rows;

class TargetDenseKernels final : public cpu::DenseKernels {
  using V = Lanes<float>;
  using BlockBuffer = std::array<float, cpu::kBlockRows * cpu::kBlockColumns>;

  // Calls visit(row in the product, row in the block, spot among the block's columns).
  template <class Visit>
  static SILUET_INLINE void ForEachVector(const Block block, const Visit& visit) {
    for (size_t row = block.rows.begin; row < block.rows.end; ++row) {
      float* sums = block.sums.At(row - block.rows.begin);
      ForEachSpot<float>(0, block.columns.Size(),
                         [&](Spot<float> spot) SILUET_LAMBDA { visit(row, sums, spot); });
    }
  }

  void Multiply(const cpu::Product& product, cpu::Range rows, cpu::Range columns,
                cpu::Epilogue epilogue) const override {
    Multiplier(product).Run(rows, columns, epilogue);
  }

  void Store(const Block& block, Rows<float> out, Rows<const float> slopes) const override {
    const size_t column = block.columns.begin;
    ForEachVector(block, [=](size_t row, const float* sums, Spot<float> spot) SILUET_LAMBDA {
      V v = spot.Load(sums);
      if (slopes.data != nullptr) {
        const V slope = spot.Load(slopes.At(row, column));
        v = ZeroWhereFlat(slope, Mul(v, slope));
      }
      spot.Store(v, out.At(row, column));
    });
  }

  void Activate(const Block& block, const siluet_dropout& dropout, Rows<float> out,
                Rows<float> slope) const override {
    alignas(64) BlockBuffer buffer;
    const Block slopes{block.rows, block.columns, {buffer.data(), block.sums.stride}};
    const bool differentiates = slope.data != nullptr;
    const size_t count = block.rows.Size() * block.sums.stride;
    const cpu::Kernel kernel =
        differentiates ? FindValueAndSlopeKernel(dropout.activation)
                       : FindKernel(dropout.activation, SILUET_FLOAT32, Direction::kForward);
    float* sums = block.sums.data;
    kernel({.parameter = dropout.parameter, .x = sums, .out = sums, .slope = buffer.data()}, 0,
           count);
    if (dropout.p > 0)
      Drop(block, differentiates ? slopes.sums : Rows<float>{}, dropout, slope.stride);
    Store(block, out, {});
    if (differentiates) Store(slopes, slope, {});
  }

  static void Drop(const Block& block, Rows<float> slopes, const siluet_dropout& dropout,
                   size_t width) {
    const Dropping<V> dropping(dropout);
    for (size_t row = 0; row < block.rows.Size(); ++row) {
      const size_t first = (block.rows.begin + row) * width + block.columns.begin;
      const DropoutMask<float, cpu::kBlockColumns> mask(dropping, dropout.seed, dropout.stream,
                                                        first, block.columns.Size());
      ForEachSpot<float>(0, block.columns.Size(), [&](Spot<float> spot) SILUET_LAMBDA {
        const auto dropped = mask.At(spot.index);
        spot.Store(dropping.Output(dropped, spot.Load(block.sums.At(row))), block.sums.At(row));
        if (slopes.data == nullptr) return;
        spot.Store(dropping.Gradient(dropped, spot.Load(slopes.At(row))), slopes.At(row));
      });
    }
  }

  void Dots(const Block& block, Rows<const float> factor, float* out) const override {
    const auto dot = [&](const float* sums, const float* factors) HWY_ATTR {
      V total = Splat<V>(0);
      ForEachSpot<float>(0, block.columns.Size(), [&](Spot<float> spot) SILUET_LAMBDA {
        total = MulAdd(spot.Load(sums), spot.Load(factors), total);
      });
      *out++ = hn::ReduceSum(hn::DFromV<V>(), total);
    };
    block.ForEachRow(dot, factor);
  }

  void Adam(const Block& block, std::span<const cpu::AdamStep> steps, Rows<float> weights,
            Rows<float> first_moments, Rows<float> second_moments) const override {
    const size_t column = block.columns.begin;
    const size_t first_row = block.rows.begin;
    ForEachVector(block, [=](size_t row, const float* sums, Spot<float> spot) SILUET_LAMBDA {
      const cpu::AdamStep step = steps[steps.size() > 1 ? row - first_row : 0];
      const auto average = [=](Rows<float> moments, V sample, float decay) SILUET_LAMBDA {
        float* place = moments.At(row, column);
        Prefetch(Address(place + spot.index, cpu::kBlockRows * moments.stride * sizeof(float)));
        const V moment = MulAdd(Sub(spot.Load(place), sample), Splat<V>(decay), sample);
        // An idle weight's moments would decay into subnormals, which are slow.
        spot.Store(IfThenZeroElse(Lt(Abs(moment), Splat<V>(1e-30)), moment), place);
        return moment;
      };
      const V gradient = spot.Load(sums);
      const V first = average(first_moments, gradient, step.first_decay);
      const V second = average(second_moments, Mul(gradient, gradient), step.second_decay);
      const V change = Div(first, Add(Sqrt(second), Splat<V>(step.eps)));
      float* place = weights.At(row, column);
      spot.Store(
          NegMulAdd(change, Splat<V>(step.rate), Mul(spot.Load(place), Splat<V>(step.shrinkage))),
          place);
    });
  }

  void Expand(const cpu::FeatureArrays& features, std::span<const float* const> rows,
              Rows<float> out) const override {
    const hn::ScalableTag<float> d;
    const hn::ScalableTag<int32_t> di;
    ForEachSpot<float>(0, features.count, [&](Spot<float> spot) SILUET_LAMBDA {
      const auto of = [&](const std::vector<float>& field)
                          SILUET_LAMBDA { return spot.Load(field.data()); };
      const V low = of(features.low);
      const V high = of(features.high);
      const V start = of(features.start);
      const V slope = of(features.slope);
      const V below = of(features.below);
      const V above = of(features.above);
      const V missing = of(features.missing);

      // Neighbouring features mostly read neighbouring columns, which need no gather.
      const auto columns = hn::LoadU(di, &features.column[spot.index]);
      const int32_t first = hn::ReduceMin(di, columns);
      const size_t span = hn::ReduceMax(di, columns) - first + 1;
      const auto lanes =
          hn::IndicesFromVec(d, And(Sub(columns, Set(di, first)), Set(di, hn::MaxLanes(di) - 1)));
      for (size_t i = 0; i < rows.size(); ++i) {
        const V x = span <= hn::Lanes(d)
                        ? TableLookupLanes(hn::LoadN(d, rows[i] + first, span), lanes)
                        : hn::GatherIndex(d, rows[i], columns);
        const V inside = MulAdd(Sub(x, low), slope, start);
        const V value = IfThenElse(Lt(x, low), below, IfThenElse(Gt(x, high), above, inside));
        spot.Store(IfThenElse(IsNaN(x), missing, value), out.At(i));
      }
    });
  }
};

}  // namespace

const cpu::DenseKernels& GetDenseKernels() {
  static constexpr TargetDenseKernels kKernels;
  return kKernels;
}

}  // namespace siluet::SILUET_TARGET
HWY_AFTER_NAMESPACE();
