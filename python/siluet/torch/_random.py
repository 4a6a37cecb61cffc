"""Dropout that keeps no mask, and LeCun normal weights. Both follow torch.manual_seed."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from siluet._core import kernels
from siluet.torch._activation import Activation, activate, named
from siluet.torch._runtime import (
    Function,
    differentiate,
    laid_out_as,
    launch,
    needs_expression,
    new_like,
    records,
)

__all__ = ["alpha_dropout", "dropout", "lecun_normal_"]

_IDENTITY = Activation("identity")


class Dropping(NamedTuple):
    activation: Activation
    p: float
    alpha: bool

    def run(self, kernel: Any, seed: Tensor, out: Tensor, *inputs: Tensor) -> Tensor:
        mask = self.p, self.alpha, 0, 0, seed
        arranged = [laid_out_as(out, x) for x in inputs]
        launch(out, kernel, self.activation.on(out), mask, *arranged, out, out.numel())
        return out

    def apply(self, x: Tensor, training: bool, inplace: bool = False) -> Tensor:
        valid = 0 <= self.p <= 1
        if valid and (not training or self.p == 0):
            return x if self.activation == _IDENTITY else activate(x, self.activation, inplace)
        source = x.clone() if inplace and x.requires_grad else x
        if not (valid and self.activation.has_kernel(x)):
            drop = F.alpha_dropout if self.alpha else F.dropout
            y = drop(self.activation.expression(source), self.p, training)
        else:
            # Drawn on the device, so that each replay of a CUDA graph draws again.
            seed = x.new_empty(1, dtype=torch.int64).random_()
            if records(x):
                y = _Drop.run(source, seed, self)
            else:
                y = self.run(kernels.dropout_forward, seed, new_like(x), x)
        return x.copy_(y) if inplace else y


class _Drop(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, seed: Tensor, dropping: Dropping) -> Tensor:
        out = dropping.run(kernels.dropout_forward, seed, new_like(x), x)
        ctx.save_for_backward(seed, None if dropping.activation == _IDENTITY else x)
        ctx.dropping = dropping
        ctx.layout = out.shape, out.stride()  # the mask follows the order in memory
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        seed, x = ctx.saved_tensors
        dropping = ctx.dropping
        out = new_like(seed.new_empty_strided(*ctx.layout, dtype=grad.dtype))
        if not needs_expression(grad):
            grad = laid_out_as(out, grad)
            return (
                dropping.run(kernels.dropout_backward, seed, out, grad, grad if x is None else x),
                None,
                None,
            )
        ones = out.fill_(1)
        grad = grad * dropping._replace(activation=_IDENTITY).run(
            kernels.dropout_backward, seed, out, ones, ones
        )
        if x is not None:
            (grad,) = differentiate(dropping.activation.expression, [x], grad)
        return grad, None, None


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
    return Dropping(named(activation, options), p, False).apply(input, training, inplace)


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
    return Dropping(named(activation, options), p, True).apply(input, training, inplace)


def lecun_normal_(tensor: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """Fills a weight, outputs first, with normal numbers of variance 1 / fan_in."""
    if tensor.dim() < 2:
        raise ValueError("a tensor of fewer than 2 dimensions has no fan_in")
    fan_in = max(math.prod(tensor.shape[1:]), 1)
    return torch.nn.init.normal_(tensor, std=fan_in**-0.5, generator=generator)
