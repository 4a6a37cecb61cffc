// The gated units' entry points.

#include <cmath>

#include "api/dispatch.h"
#include "runtime/checks.h"
#include "siluet/fused.h"

namespace siluet {
namespace {

// Where every matrix's rows follow one another without a break, they are one long row.
void JoinRows(GatedOperands& operands) {
  siluet_glu& glu = operands.glu;
  const auto unbroken = [&](const auto&... matrices) {
    return ((matrices.row_stride == glu.width * matrices.column_stride) && ...);
  };
  if (unbroken(operands.grad, operands.gate, operands.up, operands.out, operands.grad_up)) {
    glu.width *= glu.rows;
    glu.rows = 1;
  }
}

void Run(GatedOperands operands, const Executor* executor) {
  const siluet_glu& glu = operands.glu;
  CheckActivation(glu.activation, glu.parameter);
  if (std::isnan(glu.limit) || glu.limit < 0)
    Refuse("limit is ", glu.limit, ", but must be positive");
  if (!std::isfinite(glu.up_offset)) Refuse("up_offset is ", glu.up_offset, ", but must be finite");
  const size_t size = CheckedElementSize(glu.dtype);
  const size_t count = CheckedCount({glu.rows, glu.width});

  const auto array = [&](const char* name, const auto& matrix) {
    return Array(name, matrix.data, {glu.rows, glu.width, matrix.row_stride, matrix.column_stride},
                 size);
  };
  const Array gate = array("gate", operands.gate);
  const Array up = array("up", operands.up);
  if (operands.direction == Direction::kForward) {
    array("out", operands.out).CheckSameOrApart({gate, up});
  } else {
    const Array grad = array("grad", operands.grad);
    const Array grad_gate = array("grad_gate", operands.out);
    const Array grad_up = array("grad_up", operands.grad_up);
    grad_gate.CheckSameOrApart({grad, gate, up});
    grad_up.CheckSameOrApart({grad, gate, up});
    grad_up.CheckApart({grad_gate});
  }

  const Backend& backend = BackendFor(executor, glu.dtype);
  JoinRows(operands);
  if (count > 0) backend.Gated(operands, executor);
}

}  // namespace
}  // namespace siluet

using siluet::Direction;

siluet_status siluet_glu_forward(const siluet_glu* glu, siluet_input_matrix gate,
                                 siluet_input_matrix up, siluet_output_matrix out,
                                 const siluet_executor* executor) {
  return siluet::StatusOf([&] {
    siluet::Run({*siluet::NotNull("glu", glu), Direction::kForward, {}, gate, up, out, {}},
                executor);
  });
}

siluet_status siluet_glu_backward(const siluet_glu* glu, siluet_input_matrix grad,
                                  siluet_input_matrix gate, siluet_input_matrix up,
                                  siluet_output_matrix grad_gate, siluet_output_matrix grad_up,
                                  const siluet_executor* executor) {
  return siluet::StatusOf([&] {
    siluet::Run(
        {*siluet::NotNull("glu", glu), Direction::kBackward, grad, gate, up, grad_gate, grad_up},
        executor);
  });
}
