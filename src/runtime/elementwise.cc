// The elementwise entry points: check, choose a kernel, share out the work.

#include "runtime/checks.h"
#include "runtime/operands.h"
#include "runtime/parallel.h"
#include "runtime/target.h"
#include "siluet/siluet.h"

namespace siluet {
namespace {

// From here, an output and its input overflow the last-level cache that a core can count on.
constexpr size_t kStreamingBytes = size_t{16} << 20;

void Run(siluet_activation activation, siluet_dtype dtype, Direction direction, Operands operands,
         size_t count, const siluet_executor* executor) {
  CheckActivation(activation, operands.parameter);
  const size_t element_size = CheckedElementSize(dtype);
  const Array out("out", operands.out, count, element_size);
  out.CheckSameOrApart(Array("x", operands.x, count, element_size));
  if (direction == Direction::kBackward) {
    out.CheckSameOrApart(Array("grad", operands.grad, count, element_size));
  }

  // In place, the lines to be written are in cache already.
  const bool in_place = operands.out == operands.x || operands.out == operands.grad;
  operands.stream = !in_place && count * element_size >= kStreamingBytes;
  const cpu::Kernel kernel = ActiveTarget().kernel(activation, dtype, direction);
  ParallelFor(executor, count, kTaskBytes / element_size,
              [&](size_t begin, size_t end) { kernel(operands, begin, end); });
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
