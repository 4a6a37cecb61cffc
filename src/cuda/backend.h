#pragma once

#include "runtime/backend.h"

namespace siluet::cuda {

// Each .cu file defines its own part.
class DeviceBackend final : public Backend {
  void Elementwise(siluet_activation, siluet_dtype, Direction, const Operands&, size_t count,
                   const Executor*) const override;
  void Gated(const GatedOperands&, const Executor*) const override;
  void Dropout(const siluet_dropout&, Direction, GradientInputs, void* out, size_t count,
               const Executor*) const override;

  size_t NormWorkspace(const NormOperands&) const override;
  void BatchStatistics(const NormOperands&, const void* x, const Executor*) const override;
  void UpdateRunning(const NormOperands&, size_t count, const Executor*) const override;
  void BatchApply(const NormOperands&, const void* x, void* out, const Executor*) const override;
  void BatchParameterGradients(const NormOperands&, GradientInputs, ParameterGradients,
                               const Executor*) const override;
  void BatchInputGradient(const NormOperands&, GradientInputs, ParameterGradients, size_t count,
                          void* grad_x, const Executor*) const override;
  void GroupForward(const NormOperands&, const void* x, void* out, const Executor*) const override;
  void GroupBackward(const NormOperands&, GradientInputs, void* grad_x, ParameterGradients,
                     const Executor*) const override;
  const ConvKernels& Conv() const override;
  void Zero(void* data, size_t bytes, const Executor*) const override;
};

// LayerNorm and RMSNorm, which GroupForward and GroupBackward hand over.
void LayerForward(const NormOperands&, const void* x, void* out, void* stream);
void LayerBackward(const NormOperands&, GradientInputs, void* grad_x, ParameterGradients,
                   void* stream);

}  // namespace siluet::cuda
