// The elementwise entry points.

#include "api/dispatch.h"
#include "runtime/checks.h"
#include "siluet/siluet.h"

namespace siluet {
namespace {

void Run(siluet_activation activation, siluet_dtype dtype, Direction direction,
         const Operands& operands, size_t count, const siluet_executor* executor) {
  CheckActivation(activation, operands.parameter);
  const size_t size = CheckedElementSize(dtype);
  const size_t grad_count = direction == Direction::kBackward ? count : 0;
  Array("out", operands.out, count, size)
      .CheckSameOrApart(
          {{"x", operands.x, count, size}, {"grad", operands.grad, grad_count, size}});
  const Backend& backend = BackendFor(executor, dtype);
  if (count > 0) backend.Elementwise(activation, dtype, direction, operands, count, executor);
}

}  // namespace
}  // namespace siluet

siluet_status siluet_forward(siluet_activation activation, double parameter, siluet_dtype dtype,
                             const void* x, void* out, size_t count,
                             const siluet_executor* executor) {
  return siluet::StatusOf([&] {
    siluet::Run(activation, dtype, siluet::Direction::kForward,
                {.parameter = parameter, .x = x, .out = out}, count, executor);
  });
}

siluet_status siluet_backward(siluet_activation activation, double parameter, siluet_dtype dtype,
                              const void* grad, const void* x, void* out, size_t count,
                              const siluet_executor* executor) {
  return siluet::StatusOf([&] {
    siluet::Run(activation, dtype, siluet::Direction::kBackward,
                {.parameter = parameter, .grad = grad, .x = x, .out = out}, count, executor);
  });
}
