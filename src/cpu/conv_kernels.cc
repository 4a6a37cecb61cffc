// The kernels of runtime/conv_operands.h. Highway includes this file again for each target.

#include <cstring>
#include <span>
#include <utility>

#include "cpu/conv/partition.h"
#include "cpu/conv/workspace.h"
#include "cpu/highway_targets.h"
#include "cpu/lookahead.h"
#include "cpu/prefetch.h"
#include "cpu/targets.h"
#include "math/prelude.h"
#include "runtime/conv_operands.h"

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/conv_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
#include "cpu/vocabulary-inl.h"
#include "formulas/all-inl.h"
#include "formulas/conv_stage-inl.h"
#include "cpu/storage-inl.h"
#include "cpu/stage-inl.h"
#include "cpu/lines-inl.h"
#include "cpu/conv/images-inl.h"
#include "cpu/conv/sums-inl.h"
#include "cpu/conv/stage-inl.h"
#include "cpu/conv/forward_ends-inl.h"
#include "cpu/conv/backward_ends-inl.h"
#include "cpu/conv/pass-inl.h"
#include "cpu/conv/elementwise-inl.h"
#include "cpu/conv/pointwise-inl.h"
#include "cpu/conv/window-inl.h"
#include "cpu/conv/depthwise-inl.h"
// clang-format on

namespace siluet::SILUET_TARGET {
namespace {

// Returns the workspace that the pass needs. If it is given one, it also runs the pass.
template <class Pass>
size_t Run(const ConvOperands& conv, const Executor* executor) {
  PassRunner<Pass> runner(conv, conv.workspace);
  if (conv.workspace != nullptr) runner.Run(executor);
  return runner.WorkspaceBytes();
}

class TargetConvKernels final : public ConvKernels {
  size_t Forward(const ConvOperands& conv, const Executor* executor) const override {
    if (conv.kind == SILUET_CONV_DEPTHWISE) return Run<DepthwiseForward>(conv, executor);
    if (conv.kind == SILUET_CONV_POINTWISE) return Run<PointwiseForward>(conv, executor);
    return Run<ElementwiseForward>(conv, executor);
  }

  size_t Backward(const ConvOperands& conv, const Executor* executor) const override {
    if (conv.kind == SILUET_CONV_NONE) return Run<ElementwiseBackward>(conv, executor);
    const bool skips_bias = conv.workspace != nullptr && conv.wanted.bias == nullptr;
    const size_t for_bias = skips_bias ? 0 : Run<BiasBackward>(conv, executor);
    return std::max(for_bias, conv.kind == SILUET_CONV_DEPTHWISE
                                  ? Run<DepthwiseBackward>(conv, executor)
                                  : Run<PointwiseBackward>(conv, executor));
  }
};

}  // namespace

const ConvKernels& GetConvKernels() {
  static constexpr TargetConvKernels kKernels;
  return kKernels;
}

}  // namespace siluet::SILUET_TARGET
HWY_AFTER_NAMESPACE();
