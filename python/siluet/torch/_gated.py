"""Gated units, alone and with the projection that follows them."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from siluet._catalog import checked_limit
from siluet._core import kernels
from siluet.torch._activation import Activation, named
from siluet.torch._runtime import (
    Function,
    differentiate,
    is_plain,
    launch,
    needs_expression,
    new_like,
    records,
)

__all__ = ["geglu", "glu", "reglu", "swiglu"]


class Unit(NamedTuple):
    activation: Activation
    limit: float = 0.0  # none
    up_offset: float = 0.0

    def expression(self, gate: Tensor, up: Tensor) -> Tensor:
        if self.limit:  # not clamp, whose gradient at the limit differs between versions
            gate = torch.where(gate > self.limit, self.limit, gate)
            up = torch.where(up.abs() > self.limit, up.detach().sign() * self.limit, up)
        return self.activation.expression(gate) * (up + self.up_offset if self.up_offset else up)

    def has_kernel(self, gate: Tensor, up: Tensor) -> bool:
        return (
            self.activation.has_kernel(gate)
            and is_plain(up)
            and (gate.shape, gate.dtype, gate.device) == (up.shape, up.dtype, up.device)
        )

    def _launch(self, kernel: Any, *tensors: Tensor) -> None:
        out = tensors[-1]
        if all(map(Tensor.is_contiguous, tensors)):
            rows, width = 1, out.numel()
            matrices = [(tensor, width, 1) for tensor in tensors]
        else:
            order = sorted(range(out.dim()), key=lambda d: (out.size(d) > 1, -out.stride(d)))
            width = out.size(order[-1])
            rows = out.numel() // width
            # A copy only if the rows, in the output's order, are not evenly spaced.
            views = [tensor.permute(order).reshape(rows, width) for tensor in tensors]
            matrices = [(view, *view.stride()) for view in views]
        options = self.limit, self.up_offset, rows, width
        launch(out, kernel, self.activation.on(out), options, *matrices)

    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        out = new_like(gate)
        self._launch(kernels.glu_forward, gate, up, out)
        return out

    def backward(self, grad: Tensor, gate: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
        gradients = new_like(gate), new_like(gate)
        self._launch(kernels.glu_backward, grad, gate, up, *gradients)
        return gradients

    def apply(self, gate: Tensor, up: Tensor) -> Tensor:
        if not self.has_kernel(gate, up):
            return self.expression(gate, up)
        return _Gated.run(gate, up, self) if records(gate, up) else self.forward(gate, up)

    def project(self, gate: Tensor, up: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """F.linear of the unit. The weight's gradient recomputes the product, which is not kept."""
        if not (self.has_kernel(gate, up) and is_plain(weight) and records(weight)):
            return F.linear(self.apply(gate, up), weight, bias)
        if torch.is_autocast_enabled(gate.device.type):
            if gate.dtype != torch.get_autocast_dtype(gate.device.type):
                return F.linear(self.apply(gate, up), weight, bias)
            weight, bias = weight.to(gate.dtype), None if bias is None else bias.to(gate.dtype)
        return _GatedProjection.run(gate, up, weight, bias, self)


class _Gated(Function):
    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor, unit: Unit) -> Tensor:
        ctx.save_for_backward(gate, up)
        ctx.unit = unit
        return unit.forward(gate, up)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if needs_expression(grad):
            return *differentiate(ctx.unit.expression, ctx.saved_tensors, grad), None
        return *ctx.unit.backward(grad, *ctx.saved_tensors), None


class _GatedProjection(Function):
    @staticmethod
    def forward(
        ctx: Any, gate: Tensor, up: Tensor, weight: Tensor, bias: Tensor | None, unit: Unit
    ) -> Tensor:
        ctx.save_for_backward(gate, up, weight, bias)
        ctx.unit = unit
        # Detached from the view that F.linear may return, which could not be changed in place.
        return F.linear(unit.forward(gate, up), weight, bias).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        gate, up, weight, bias = saved = ctx.saved_tensors
        unit = ctx.unit
        with torch.autocast(grad.device.type, enabled=False):
            if needs_expression(grad):
                gradients = differentiate(
                    lambda g, u, w, b: F.linear(unit.expression(g, u), w, b), saved, grad
                )
                return *gradients, None
            rows = grad.reshape(-1, weight.size(0))
            grad_weight = rows.T @ unit.forward(gate, up).reshape(-1, weight.size(1))
            grad_bias = None if bias is None else rows.sum(0)
            return *unit.backward(grad @ weight, gate, up), grad_weight, grad_bias, None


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
    return Unit(named(activation, options), checked_limit(limit), up_offset).apply(gate, up)


def swiglu(gate: Tensor, up: Tensor, **options: Any) -> Tensor:
    """swish(gate) * up, with glu's keywords. gpt-oss has beta=1.702, limit=7, up_offset=1."""
    return glu(gate, up, "swish" if "beta" in options else "silu", **options)


def geglu(gate: Tensor, up: Tensor, **options: Any) -> Tensor:
    return glu(gate, up, "gelu", **options)


def reglu(gate: Tensor, up: Tensor, **options: Any) -> Tensor:
    return glu(gate, up, "relu", **options)
