// The CPU's back end, and the list of targets. Highway includes this file again for each.

#include <algorithm>
#include <cstring>
#include <numbers>
#include <utility>

#include "cpu/drivers.h"
#include "cpu/highway_targets.h"
#include "cpu/prefetch.h"
#include "cpu/targets.h"
#include "math/prelude.h"
#include "runtime/parallel.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/backend.cc"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
#include "cpu/vocabulary-inl.h"
#include "formulas/all-inl.h"
#include "cpu/storage-inl.h"
#include "cpu/stage-inl.h"
#include "cpu/lines-inl.h"
#include "cpu/channel_grid-inl.h"
#include "cpu/channel_norm-inl.h"
#include "cpu/group_norm-inl.h"
#include "cpu/layer_join-inl.h"
#include "cpu/layer_norm-inl.h"
#include "cpu/random-inl.h"
#include "cpu/box_muller-inl.h"
#include "cpu/translate-inl.h"
// clang-format on

namespace siluet::SILUET_TARGET {

const cpu::DenseKernels& GetDenseKernels();
const ConvKernels& GetConvKernels();

namespace {

// Calls use(T()) with the type that `dtype` is computed in.
template <class Use>
auto InComputeType(siluet_dtype dtype, const Use& use) {
  const DefaultFloatModes modes;
  return dtype == SILUET_FLOAT64 ? use(double{}) : use(float{});
}

template <class T, class Use>
auto WithGroupNorm(const NormOperands& norm, const Use& use) {
  return norm.IsLayer() ? use(LayerNorm<T>(norm)) : use(GroupNorm<T>(norm));
}

template <class T>
auto BatchFeedback(const NormOperands& norm, ParameterGradients sums, size_t count) {
  return [arrays = NormArrays<T>(norm), sums, count](size_t channel) HWY_ATTR {
    return arrays.BatchFeedback(channel, sums.weight, sums.bias, PerValue<T>(count));
  };
}

class TargetBackend final : public CpuBackend {
  void Elementwise(siluet_activation activation, siluet_dtype dtype, Direction direction,
                   const Operands& operands, size_t count,
                   const Executor* executor) const override {
    cpu::RunElementwise(FindKernel(activation, dtype, direction), operands, count,
                        ElementSize(dtype), executor);
  }

  void Gated(const GatedOperands& operands, const Executor* executor) const override {
    const siluet_glu& glu = operands.glu;
    cpu::RunGated(FindGatedKernel(glu.activation, glu.dtype, operands.direction), operands,
                  executor);
  }

  void Dropout(const siluet_dropout& dropout, Direction direction, GradientInputs inputs, void* out,
               size_t count, const Executor* executor) const override {
    InComputeType(dropout.dtype, [&]<class T>(T) HWY_ATTR {
      RunDropout<T>(dropout, direction, inputs, out, count, executor);
    });
  }

  size_t NormWorkspace(const NormOperands& norm) const override {
    return sizeof(double) * InComputeType(norm.dtype, [&]<class T>(T) HWY_ATTR {
             if (norm.IsBatch()) return 2 * norm.channels * ChannelGrid<T>(norm).Chunks();
             return WithGroupNorm<T>(
                 norm, [](const auto& group) HWY_ATTR { return group.WorkspaceDoubles(); });
           });
  }

  void BatchStatistics(const NormOperands& norm, const void* x,
                       const Executor* executor) const override {
    InComputeType(norm.dtype, [&]<class T>(T) HWY_ATTR {
      WithChannelNorm<T>(norm, executor, [&](const auto& batch) HWY_ATTR { batch.Statistics(x); });
    });
  }

  void UpdateRunning(const NormOperands& norm, size_t count, const Executor*) const override {
    InComputeType(norm.dtype, [&]<class T>(T) HWY_ATTR {
      const NormArrays<T> arrays(norm);
      for (size_t channel = 0; channel < norm.channels; ++channel)
        arrays.UpdateRunning(channel, count);
    });
  }

  void BatchApply(const NormOperands& norm, const void* x, void* out,
                  const Executor* executor) const override {
    InComputeType(norm.dtype, [&]<class T>(T) HWY_ATTR {
      WithChannelNorm<T>(norm, executor, [&](const auto& batch) HWY_ATTR { batch.Apply(x, out); });
    });
  }

  void BatchForward(const NormOperands& norm, const void* x, void* out,
                    const Executor* executor) const override {
    InComputeType(norm.dtype, [&]<class T>(T) HWY_ATTR {
      WithChannelNorm<T>(norm, executor,
                         [&](const auto& batch) HWY_ATTR { batch.Forward(x, out); });
    });
  }

  void BatchParameterGradients(const NormOperands& norm, GradientInputs inputs,
                               ParameterGradients gradients,
                               const Executor* executor) const override {
    InComputeType(norm.dtype, [&]<class T>(T) HWY_ATTR {
      WithChannelNorm<T>(norm, executor, [&](const auto& batch) HWY_ATTR {
        StoreGradients<T>(batch.ParameterGradients(inputs), norm.channels, gradients);
      });
    });
  }

  void BatchInputGradient(const NormOperands& norm, GradientInputs inputs, ParameterGradients sums,
                          size_t count, void* grad_x, const Executor* executor) const override {
    InComputeType(norm.dtype, [&]<class T>(T) HWY_ATTR {
      WithChannelNorm<T>(norm, executor, [&](const auto& batch) HWY_ATTR {
        batch.InputGradient(inputs, BatchFeedback<T>(norm, sums, count), grad_x, false);
      });
    });
  }

  void BatchBackward(const NormOperands& norm, GradientInputs inputs, ParameterGradients gradients,
                     void* grad_x, const Executor* executor) const override {
    InComputeType(norm.dtype, [&]<class T>(T) HWY_ATTR {
      WithChannelNorm<T>(norm, executor, [&](const auto& batch) HWY_ATTR {
        batch.Backward(inputs, gradients,
                       BatchFeedback<T>(norm, gradients, norm.batch * norm.spatial), grad_x);
      });
    });
  }

  const ConvKernels& Conv() const override { return GetConvKernels(); }

  void Zero(void* data, size_t bytes, const Executor*) const override {
    std::fill_n(static_cast<char*>(data), bytes, 0);
  }

  void GroupForward(const NormOperands& norm, const void* x, void* out,
                    const Executor* executor) const override {
    InComputeType(norm.dtype, [&]<class T>(T) HWY_ATTR {
      WithGroupNorm<T>(norm, [&](const auto& group) HWY_ATTR { group.Forward(x, out, executor); });
    });
  }

  void GroupBackward(const NormOperands& norm, GradientInputs inputs, void* grad_x,
                     ParameterGradients gradients, const Executor* executor) const override {
    InComputeType(norm.dtype, [&]<class T>(T) HWY_ATTR {
      WithGroupNorm<T>(norm, [&](const auto& group)
                                 HWY_ATTR { group.Backward(inputs, grad_x, gradients, executor); });
    });
  }

  void Normal(siluet_dtype dtype, double deviation, uint64_t seed, void* out, size_t count,
              const Executor* executor) const override {
    InComputeType(dtype, [&]<class T>(T) HWY_ATTR {
      FillNormal<T>(dtype, deviation, seed, out, count, executor);
    });
  }

  void Translate(const uint8_t* table, const uint8_t* x, uint8_t* out, size_t count,
                 const Executor* executor) const override {
    ParallelFor(executor, count, kTaskBytes, [&](size_t begin, size_t end) HWY_ATTR {
      TranslateBytes(table, x + begin, out + begin, end - begin);
    });
  }
};

const CpuBackend& GetBackend() {
  static constexpr TargetBackend kBackend;
  return kBackend;
}

}  // namespace
}  // namespace siluet::SILUET_TARGET
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace siluet::cpu {

// Not HWY_DYNAMIC_DISPATCH: capping that would cap every other user of Highway in the process.
std::span<const Target> Targets() {
  [[maybe_unused]] static const int64_t supported = hwy::SupportedTargets();
#define SILUET_ENTRIES(CHOOSE)                                                  \
  CHOOSE(FindKernel), CHOOSE(FindGatedKernel), CHOOSE(FindValueAndSlopeKernel), \
      CHOOSE(GetBackend), CHOOSE(GetDenseKernels)
  static const std::array targets{
#if HWY_TARGETS & HWY_AVX3
      Target{"avx512", (supported & HWY_AVX3) != 0, SILUET_ENTRIES(HWY_CHOOSE_AVX3)},
#endif
#if HWY_TARGETS & HWY_AVX2
      Target{"avx2", (supported & HWY_AVX2) != 0, SILUET_ENTRIES(HWY_CHOOSE_AVX2)},
#endif
      Target{HWY_ARCH_ARM_A64 ? "neon" : "portable", true, SILUET_ENTRIES(HWY_STATIC_DISPATCH)}};
  return targets;
}

}  // namespace siluet::cpu
#endif
