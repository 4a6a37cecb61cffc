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

  size_t NormWorkspace(const siluet_norm&) const override;
  void BatchStatistics(const siluet_norm&, const void* x, const Executor*) const override;
  void UpdateRunning(const siluet_norm&, size_t count, const Executor*) const override;
  void BatchApply(const siluet_norm&, const void* x, void* out, const Executor*) const override;
  void BatchParameterGradients(const siluet_norm&, GradientInputs, ParameterGradients,
                               const Executor*) const override;
  void BatchInputGradient(const siluet_norm&, GradientInputs, ParameterGradients, size_t count,
                          void* grad_x, const Executor*) const override;
  void Zero(void* data, size_t bytes, const Executor*) const override;
};

}  // namespace siluet::cuda
