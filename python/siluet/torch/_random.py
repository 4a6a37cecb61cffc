"""Dropout that keeps no mask, and LeCun normal weights. Both follow torch.manual_seed."""

import math
from typing import Any

import torch
from torch import Tensor

from siluet.torch import _ops
from siluet.torch._activation import activate
from siluet.torch._expressions import IDENTITY, Dropping, named
from siluet.torch._runtime import Function, differentiate, has_kernel, needs_expression, records

__all__ = ["alpha_dropout", "dropout", "lecun_normal_"]


class _Drop(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, seed: Tensor, dropping: Dropping) -> Tensor:
        out = _ops.drop(x, seed, dropping)
        ctx.save_for_backward(seed, None if dropping.activation == IDENTITY else x)
        ctx.dropping, ctx.strides = dropping, out.stride()
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        seed, x = ctx.saved_tensors
        dropping = ctx.dropping

        def new_like_result() -> Tensor:  # The mask follows the result's order in memory.
            return seed.new_empty_strided(grad.shape, ctx.strides, dtype=grad.dtype)

        if not needs_expression(grad, seed):
            if grad.stride() != ctx.strides:
                grad = new_like_result().copy_(grad)
            return _ops.drop_backward(grad, x, seed, dropping), None, None
        alone = dropping._replace(activation=IDENTITY)
        grad = grad * _ops.drop_backward(new_like_result().fill_(1), None, seed, alone)
        if x is not None:
            (grad,) = differentiate(dropping.activation.expression, [x], grad)
        return grad, None, None


def drop_by_kernel(x: Tensor, dropping: Dropping) -> Tensor | None:
    """None if there is no kernel for these arguments."""
    is_valid = isinstance(dropping.p, float | int) and 0 <= dropping.p <= 1
    if not (is_valid and has_kernel(x) and dropping.activation.has_kernel(x)):
        return None
    # The seed is drawn on the device, so that each replay of a CUDA graph draws again.
    seed = x.new_empty(1, dtype=torch.int64).random_()
    return _Drop.run(x, seed, dropping) if records(x) else _ops.drop(x, seed, dropping)


def _drop(x: Tensor, dropping: Dropping, training: bool, inplace: bool) -> Tensor:
    if 0 <= dropping.p <= 1 and (not training or dropping.p == 0):
        return x if dropping.activation == IDENTITY else activate(x, dropping.activation, inplace)
    # An activation's backward pass reads the input.
    source = x.clone() if inplace and dropping.activation != IDENTITY else x
    y = drop_by_kernel(source, dropping)
    if y is None:
        y = dropping.expression(source, training)
    return x.copy_(y) if inplace else y


def dropout(
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    *,
    activation: str = "identity",
    **options: Any,
) -> Tensor:
    """F.dropout, behind an activation if one is named."""
    return _drop(input, Dropping(named(activation, options), p, False), training, inplace)


def alpha_dropout(
    input: Tensor,
    p: float = 0.5,
    training: bool = False,
    inplace: bool = False,
    *,
    activation: str = "identity",
    **options: Any,
) -> Tensor:
    """F.alpha_dropout, behind an activation if one is named."""
    return _drop(input, Dropping(named(activation, options), p, True), training, inplace)


def lecun_normal_(tensor: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Fills a weight, outputs first, with normal numbers of variance 1 / fan_in."""
    if tensor.dim() < 2:
        raise ValueError("a tensor of fewer than 2 dimensions has no fan_in")
    fan_in = max(math.prod(tensor.shape[1:]), 1)
    return torch.nn.init.normal_(tensor, std=fan_in**-0.5, generator=generator)
