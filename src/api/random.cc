// The entry points that draw random numbers.

#include <cmath>

#include "api/dispatch.h"
#include "runtime/checks.h"
#include "siluet/fused.h"

namespace siluet {
namespace {

void RunDropout(const siluet_dropout& dropout, Direction direction, GradientInputs inputs,
                void* out, size_t count, const Executor* executor) {
  CheckActivation(dropout.activation, dropout.parameter);
  CheckProbability(dropout.p);
  const size_t size = CheckedElementSize(dropout.dtype);
  const bool backward = direction == Direction::kBackward;
  const Array grad("grad", inputs.grad, backward ? count : 0, size);
  if (backward && dropout.activation == SILUET_IDENTITY) inputs.x = inputs.grad;
  const Array output("out", out, count, size);
  output.CheckSameOrApart({grad, {"x", inputs.x, count, size}});
  output.CheckApart({Array::Optional("seed_offset", dropout.seed_offset, 1, sizeof(uint64_t))});
  const Backend& backend = BackendFor(executor, dropout.dtype);
  if (count > 0) backend.Dropout(dropout, direction, inputs, out, count, executor);
}

}  // namespace
}  // namespace siluet

using namespace siluet;

siluet_status siluet_dropout_forward(const siluet_dropout* dropout, const void* x, void* out,
                                     size_t count, const siluet_executor* executor) {
  return StatusOf([&] {
    RunDropout(*NotNull("dropout", dropout), Direction::kForward, {nullptr, x}, out, count,
               executor);
  });
}

siluet_status siluet_dropout_backward(const siluet_dropout* dropout, const void* grad,
                                      const void* x, void* out, size_t count,
                                      const siluet_executor* executor) {
  return StatusOf([&] {
    RunDropout(*NotNull("dropout", dropout), Direction::kBackward, {grad, x}, out, count, executor);
  });
}

siluet_status siluet_lecun_normal(siluet_dtype dtype, size_t fan_in, uint64_t seed, void* out,
                                  size_t count, const siluet_executor* executor) {
  return StatusOf([&] {
    Array("out", out, count, CheckedElementSize(dtype)).CheckApart({});
    const CpuBackend& backend = CpuBackendFor(executor, "lecun_normal");
    if (count == 0) return;
    if (fan_in == 0) Refuse("fan_in must be at least 1");
    backend.Normal(dtype, 1 / std::sqrt(static_cast<double>(fan_in)), seed, out, count, executor);
  });
}
