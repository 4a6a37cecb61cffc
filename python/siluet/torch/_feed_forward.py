"""A gated MLP that keeps only its input, and works through the tokens in pieces.

None of its wide tensors ever exists whole, so the peak falls even where a checkpoint already keeps
them from being saved.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from siluet.torch import _ops
from siluet.torch._expressions import Maybe, Unit
from siluet.torch._norm_ops import parameter_type
from siluet.torch._runtime import (
    Function,
    differentiate,
    has_kernel,
    is_eager,
    is_plain,
    needs_expression,
)

_FEWEST_TOKENS_A_PIECE = 512


class Projections(NamedTuple):
    """A packed unit has no up projection: the gate's makes both its inputs."""

    gate_weight: Tensor
    gate_bias: Maybe
    up_weight: Maybe
    up_bias: Maybe
    down_weight: Tensor
    down_bias: Maybe

    def widen(self, x: Tensor) -> tuple[Tensor, Maybe]:
        up = None if self.up_weight is None else F.linear(x, self.up_weight, self.up_bias)
        return F.linear(x, self.gate_weight, self.gate_bias), up

    def narrow(self, hidden: Tensor) -> Tensor:
        return F.linear(hidden, self.down_weight, self.down_bias)


def _pieces(width: int, *tensors: Tensor) -> "zip[tuple[Tensor, ...]]":
    """Each piece passes over all the weights, so it has no fewer rows than a token is wide."""
    tokens = max(width, _FEWEST_TOKENS_A_PIECE)
    return zip(*(x.reshape(-1, x.size(-1)).split(tokens) for x in tensors), strict=True)


def _add_gradients(grad_weight: Maybe, grad_bias: Maybe, grad: Tensor, x: Tensor) -> None:
    """Adds one piece's share to the gradients of a projection of x."""
    if grad_weight is not None and grad_weight.dtype is grad.dtype:
        grad_weight.addmm_(grad.T, x)
    elif grad_weight is not None:
        grad_weight.add_(grad.T @ x)
    if grad_bias is not None:
        grad_bias.add_(grad.sum(0))


class _FeedForward(Function):
    @staticmethod
    def forward(ctx: Any, unit: Unit, x: Tensor, *parameters: Any) -> Tensor:
        ctx.save_for_backward(x, *parameters)
        ctx.unit = unit
        projections = Projections(*parameters)
        out = x.new_empty(*x.shape[:-1], projections.down_weight.size(0))
        for x_piece, out_piece in _pieces(x.size(-1), x, out):
            out_piece.copy_(projections.narrow(_ops.gated(*projections.widen(x_piece), unit)))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        x, *parameters = saved = ctx.saved_tensors
        unit = ctx.unit

        def expression(x: Tensor, *parameters: Any) -> Tensor:
            projections = Projections(*parameters)
            return projections.narrow(unit.expression(*projections.widen(x)))

        with torch.autocast(grad.device.type, enabled=False):
            if needs_expression(grad, x):
                return None, *differentiate(expression, saved, grad)
            # The pieces' shares are summed in float32, where 16 bits would round at each one.
            sums = [
                torch.zeros_like(parameter, dtype=parameter_type(x)) if is_wanted else None
                for parameter, is_wanted in zip(parameters, ctx.needs_input_grad[2:], strict=True)
            ]
            grad_x = x.new_zeros(x.shape)
            for pieces in _pieces(x.size(-1), grad, x, grad_x):
                _backward_piece(unit, Projections(*parameters), Projections(*sums), *pieces)
        return None, grad_x, *sums


def _backward_piece(
    unit: Unit, weights: Projections, sums: Projections, grad: Tensor, x: Tensor, grad_x: Tensor
) -> None:
    gate, up = weights.widen(x)
    _add_gradients(sums.down_weight, sums.down_bias, grad, _ops.gated(gate, up, unit))
    grad_gate, *grad_up = _ops.gated_backward(grad @ weights.down_weight, gate, up, unit)
    _add_gradients(sums.gate_weight, sums.gate_bias, grad_gate, x)
    grad_x.addmm_(grad_gate, weights.gate_weight)
    if grad_up:
        _add_gradients(sums.up_weight, sums.up_bias, grad_up[0], x)
        grad_x.addmm_(grad_up[0], weights.up_weight)


def feed_forward_by_kernel(x: Tensor, projections: Projections, unit: Unit) -> Tensor | None:
    """None if there is no kernel for these arguments."""
    tensors = [x, *projections]
    present = [tensor for tensor in tensors if tensor is not None]
    if not (is_eager() and has_kernel(x) and all(map(is_plain, present))):
        return None
    gate_weight, _, up_weight, _, down_weight, _ = projections
    rows = down_weight.size(-1) * (2 if unit.packing else 1)
    if not (
        unit.activation.has_kernel(x)
        and down_weight.dim() == 2
        and gate_weight.shape == (rows, x.size(-1))
        and (up_weight is None or up_weight.shape == gate_weight.shape)
        and all(bias is None or bias.dim() == 1 for bias in projections[1::2])
    ):
        return None
    if torch.is_autocast_enabled(x.device.type) and x.dtype is not torch.float64:
        dtype = torch.get_autocast_dtype(x.device.type)
        tensors = [None if tensor is None else tensor.to(dtype) for tensor in tensors]
    return _FeedForward.run(unit, *tensors)
