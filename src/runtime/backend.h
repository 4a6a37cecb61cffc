// What a device must do, once the arguments are checked.
#pragma once

#include <cstddef>

#include "runtime/operands.h"
#include "siluet/fused.h"

namespace siluet {

using Executor = siluet_executor;

// A gradient and the input at which it is taken.
struct GradientInputs {
  const void* grad;
  const void* x;
};

struct ParameterGradients {
  void* weight;
  void* bias;
};

// No call is empty, and every norm has its workspace.
class Backend {
 public:
  virtual void Elementwise(siluet_activation, siluet_dtype, Direction, const Operands&,
                           size_t count, const Executor*) const = 0;
  virtual void Gated(const GatedOperands&, const Executor*) const = 0;
  virtual void Dropout(const siluet_dropout&, Direction, GradientInputs, void* out, size_t count,
                       const Executor*) const = 0;

  virtual size_t NormWorkspace(const siluet_norm&) const = 0;
  virtual void BatchStatistics(const siluet_norm&, const void* x, const Executor*) const = 0;
  virtual void UpdateRunning(const siluet_norm&, size_t count, const Executor*) const = 0;
  virtual void BatchApply(const siluet_norm&, const void* x, void* out, const Executor*) const = 0;
  virtual void BatchForward(const siluet_norm& norm, const void* x, void* out,
                            const Executor* executor) const {
    BatchStatistics(norm, x, executor);
    BatchApply(norm, x, out, executor);
  }
  virtual void BatchParameterGradients(const siluet_norm&, GradientInputs, ParameterGradients,
                                       const Executor*) const = 0;
  virtual void BatchInputGradient(const siluet_norm&, GradientInputs, ParameterGradients,
                                  size_t count, void* grad_x, const Executor*) const = 0;
  virtual void BatchBackward(const siluet_norm& norm, GradientInputs inputs,
                             ParameterGradients gradients, void* grad_x,
                             const Executor* executor) const {
    BatchParameterGradients(norm, inputs, gradients, executor);
    BatchInputGradient(norm, inputs, gradients, norm.batch * norm.spatial, grad_x, executor);
  }

  virtual void Zero(void* data, size_t bytes, const Executor*) const = 0;

 protected:
  ~Backend() = default;
};

// What only the CPU does.
class CpuBackend : public Backend {
 public:
  virtual void GroupForward(const siluet_norm&, const void* x, void* out,
                            const Executor*) const = 0;
  virtual void GroupBackward(const siluet_norm&, GradientInputs, void* grad_x, ParameterGradients,
                             const Executor*) const = 0;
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
