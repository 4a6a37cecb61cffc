"""Gated units."""

from typing import Any

from torch import Tensor

from siluet._catalog import checked_limit
from siluet.torch import _ops, _recompute
from siluet.torch._expressions import Maybe, Unit, named
from siluet.torch._runtime import (
    Function,
    are_alike,
    differentiate,
    has_kernel,
    needs_expression,
    records,
)

__all__ = ["geglu", "glu", "reglu", "swiglu"]


class _Gated(Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Maybe, unit: Unit) -> Tensor:
        ctx.save_for_backward(gate, up)
        ctx.unit = unit
        _recompute.offer(ctx, lambda ctx, gate, up: _ops.gated(gate, up, ctx.unit))
        return _ops.gated(gate, up, unit)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        gate, up = _recompute.take_saved(ctx)
        if needs_expression(grad, gate):
            return *differentiate(ctx.unit.expression, (gate, up), grad), None
        if up is None:
            return *_ops.gated_backward(grad, gate.contiguous(), None, ctx.unit), None, None
        return *_ops.gated_backward(grad, gate, up, ctx.unit), None


def gate_by_kernel(gate: Tensor, up: Maybe, unit: Unit) -> Tensor | None:
    """None if there is no kernel for these arguments."""
    if not (has_kernel(gate) and unit.activation.has_kernel(gate)):
        return None
    if unit.packing:
        if not (gate.is_contiguous() and gate.size(-1) % 2 == 0):
            return None
    elif not are_alike(gate, up):
        return None
    return _Gated.run(gate, up, unit) if records(gate, up) else _ops.gated(gate, up, unit)


def glu(
    gate: Tensor,
    up: Tensor,
    activation: str = "sigmoid",
    *,
    limit: float | None = None,
    up_offset: float = 0.0,
    **options: Any,
) -> Tensor:
    """activation(gate.clamp(max=limit)) * (up.clamp(-limit, limit) + up_offset), rounded once."""
    unit = Unit(named(activation, options), checked_limit(limit), up_offset)
    out = gate_by_kernel(gate, up, unit)
    return unit.expression(gate, up) if out is None else out


def swiglu(gate: Tensor, up: Tensor, **options: Any) -> Tensor:
    """swish(gate) * up, with glu's keywords. gpt-oss has beta=1.702, limit=7, up_offset=1."""
    return glu(gate, up, "swish" if "beta" in options else "silu", **options)


def geglu(gate: Tensor, up: Tensor, **options: Any) -> Tensor:
    return glu(gate, up, "gelu", **options)


def reglu(gate: Tensor, up: Tensor, **options: Any) -> Tensor:
    return glu(gate, up, "relu", **options)
