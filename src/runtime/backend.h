// What a device must do, once the arguments are checked.
#pragma once

#include <cstddef>
#include <utility>

#include "runtime/operands.h"
#include "siluet/fused.h"

namespace siluet {

using Executor = siluet_executor;

class ConvKernels;

// A gradient and the input at which it is taken.
struct GradientInputs {
  const void* grad;
  const void* x;
};

struct ParameterGradients {
  void* weight;
  void* bias;
};

// With SILUET_NORM_THEN_ADD, backward's first pass leaves the gradient before the activation in
// grad_other. Its second pass is then that of a norm with neither a join nor an activation.
inline std::pair<NormOperands, GradientInputs> AfterParameterGradients(NormOperands norm,
                                                                       GradientInputs inputs) {
  if (norm.join.kind == SILUET_NORM_THEN_ADD) {
    inputs.grad = norm.join.grad_other;
    norm.activation = SILUET_IDENTITY;
    norm.join = {};
  }
  return {norm, inputs};
}

// No call is empty, and every norm has its workspace.
class Backend {
 public:
  virtual void Elementwise(siluet_activation, siluet_dtype, Direction, const Operands&,
                           size_t count, const Executor*) const = 0;
  virtual void Gated(const GatedOperands&, const Executor*) const = 0;
  virtual void Dropout(const siluet_dropout&, Direction, GradientInputs, void* out, size_t count,
                       const Executor*) const = 0;

  virtual size_t NormWorkspace(const NormOperands&) const = 0;
  virtual void BatchStatistics(const NormOperands&, const void* x, const Executor*) const = 0;
  virtual void UpdateRunning(const NormOperands&, size_t count, const Executor*) const = 0;
  virtual void BatchApply(const NormOperands&, const void* x, void* out, const Executor*) const = 0;
  virtual void BatchForward(const NormOperands& norm, const void* x, void* out,
                            const Executor* executor) const {
    BatchStatistics(norm, x, executor);
    BatchApply(norm, x, out, executor);
  }
  virtual void BatchParameterGradients(const NormOperands&, GradientInputs, ParameterGradients,
                                       const Executor*) const = 0;
  // This step knows no join: it is given what AfterParameterGradients leaves.
  virtual void BatchInputGradient(const NormOperands&, GradientInputs, ParameterGradients,
                                  size_t count, void* grad_x, const Executor*) const = 0;
  virtual void BatchBackward(const NormOperands& norm, GradientInputs inputs,
                             ParameterGradients gradients, void* grad_x,
                             const Executor* executor) const {
    BatchParameterGradients(norm, inputs, gradients, executor);
    const auto [rest, rest_inputs] = AfterParameterGradients(norm, inputs);
    BatchInputGradient(rest, rest_inputs, gradients, norm.batch * norm.spatial, grad_x, executor);
  }

  // GroupNorm, LayerNorm and RMSNorm.
  virtual void GroupForward(const NormOperands&, const void* x, void* out,
                            const Executor*) const = 0;
  virtual void GroupBackward(const NormOperands&, GradientInputs, void* grad_x, ParameterGradients,
                             const Executor*) const = 0;

  virtual const ConvKernels& Conv() const = 0;

  virtual void Zero(void* data, size_t bytes, const Executor*) const = 0;

 protected:
  ~Backend() = default;
};

// What only the CPU does.
class CpuBackend : public Backend {
 public:
  virtual void Normal(siluet_dtype, double deviation, uint64_t seed, void* out, size_t count,
                      const Executor*) const = 0;
  // out[i] = table[x[i]], for a table of 256.
  virtual void Translate(const uint8_t* table, const uint8_t* x, uint8_t* out, size_t count,
                         const Executor*) const = 0;

 protected:
  ~CpuBackend() = default;
};

// Null in a build without CUDA. Its executors hold a stream as their context.
const Backend* CudaBackend();

}  // namespace siluet
