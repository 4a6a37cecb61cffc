"""One activation, by kernel or by its PyTorch expression."""

from typing import Any

import torch
from torch import Tensor

from siluet._catalog import ACTIVATIONS
from siluet.torch import _ops
from siluet.torch._expressions import Activation
from siluet.torch._runtime import (
    USUAL_CALLS,
    Function,
    differentiate,
    has_kernel,
    is_unwatched,
    needs_expression,
)

# The pickles of release 0.1.0 look for Activation here.
__all__ = ["Activation", "activate", "activate_by_kernel"]


class _Activate(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, activation: Activation) -> Tensor:
        ctx.save_for_backward(x)
        ctx.activation = activation
        return _ops.activate(x, activation)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x,) = ctx.saved_tensors
        if needs_expression(grad, x):
            return *differentiate(ctx.activation.expression, [x], grad), None
        return _ops.activate_backward(grad, x, ctx.activation), None


def _may_overwrite(x: Tensor) -> bool:
    """Whether a kernel can write to x where PyTorch would, with nothing else to be told."""
    is_locked = x.is_inference() and not torch.is_inference_mode_enabled()
    return not (x.requires_grad or is_locked) and x.is_contiguous() and is_unwatched()


def activate_by_kernel(x: Tensor, activation: Activation, inplace: bool = False) -> Tensor | None:
    """None if there is no kernel for these arguments."""
    if is_unwatched() and type(x) is Tensor and not (inplace or x.requires_grad):
        y = USUAL_CALLS.activate(ACTIVATIONS[activation.name].number, activation.parameter, x)
        if y is not None:
            return y
    if not (has_kernel(x) and activation.has_kernel(x)):
        return None
    if x.requires_grad and torch.is_grad_enabled():
        y = _Activate.run(x.clone() if inplace else x, activation)  # Backward reads the input.
    elif inplace and _may_overwrite(x):
        _ops.activate_in_place(x, activation)
        return x
    else:
        y = _ops.activate(x, activation)
    return x.copy_(y) if inplace else y


def activate(x: Tensor, activation: Activation, inplace: bool = False) -> Tensor:
    y = activate_by_kernel(x, activation, inplace)
    if y is not None:
        return y
    return x.copy_(activation.expression(x.clone())) if inplace else activation.expression(x)
