"""Normalization with an activation behind it. Backward keeps only the inputs and the statistics.

Arguments that the kernels cannot take go to PyTorch's own operators, and so raise its errors.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from siluet.torch import _norm_ops, _recompute
from siluet.torch._activation import activate
from siluet.torch._expressions import IDENTITY, Activation, Join, Kind, Maybe, Norm, named
from siluet.torch._norm_ops import arranged, parameter_type, widened
from siluet.torch._runtime import (
    USUAL_CALLS,
    Function,
    are_alike,
    differentiate,
    has_kernel,
    is_eager,
    is_plain,
    needs_expression,
    records,
)

__all__ = ["group_norm_act", "layer_norm_act", "rms_norm_act"]


def _after_the_sum(norm: Norm) -> Norm:
    return norm._replace(join=Join.NONE) if norm.join is Join.ADD_THEN_NORM else norm


def _only_adds(norm: Norm) -> bool:
    """Whether the result is norm(x) + other, whose backward pass has no need of `other`."""
    return norm.join is Join.NORM_THEN_ADD and norm.activation == IDENTITY


def _compute_again(
    ctx: Any, statistics: Tensor, x: Tensor, weight: Maybe, bias: Maybe, other: Maybe
) -> Tensor:
    if ctx.norm.kind is Kind.BATCH:
        return _norm_ops.batch_apply(x, weight, bias, other, statistics, ctx.norm)
    return _norm_ops.normalize(x, weight, bias, other, _after_the_sum(ctx.norm))[0]


class _Normalize(Function):
    """The statistics take no gradient, so they leave by way of the list `measured`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Maybe, bias: Maybe, other: Maybe, norm: Norm, measured: Any
    ) -> Any:
        out, statistics, *total = _norm_ops.normalize(x, weight, bias, other, norm)
        measured.append(statistics)
        ctx.passes_grad_to_other = _only_adds(norm)
        if total:
            ctx.set_materialize_grads(False)
            x, other = total[0], None
        elif ctx.passes_grad_to_other:
            norm, other = norm._replace(join=Join.NONE), None
        # The statistics go first, in a shape that PyTorch's own norms never save, so that a
        # checkpoint cannot mistake one for the other.
        ctx.save_for_backward(statistics, x, weight, bias, other)
        ctx.norm = norm
        if not ctx.passes_grad_to_other:
            _recompute.offer(ctx, _compute_again)
        return (out, *total) if total else out

    @staticmethod
    def backward(ctx: Any, grad: Maybe, grad_total: Maybe = None) -> Any:
        statistics, x, weight, bias, other = _recompute.take_saved(ctx)
        inputs, norm = (x, weight, bias, other), ctx.norm
        if grad is None:  # Only the sum was used.
            gradients: Sequence[Maybe] = grad_total, None, None
        elif needs_expression(grad, statistics) or (
            grad_total is not None and needs_expression(grad_total, statistics)
        ):
            grad_x, *others = differentiate(_after_the_sum(norm).expression, inputs, grad)
            gradients = grad_x if grad_total is None else grad_total + grad_x, *others
        else:
            gradients = _norm_ops.normalize_backward(grad, grad_total, *inputs, statistics, norm)
        grad_x, grad_weight, grad_bias, grad_other, *_ = *gradients, None
        if norm.join is Join.ADD_THEN_NORM:
            grad_other = grad_x
        elif ctx.passes_grad_to_other:
            grad_other = grad
        return wanted(ctx, grad_x, grad_weight, grad_bias, grad_other)


def wanted(ctx: Any, *gradients: Maybe) -> tuple[Maybe, ...]:
    """The gradients of a Function's first inputs, and None for each input that takes none."""
    return tuple(gradients[i] if takes else None for i, takes in enumerate(ctx.needs_input_grad))


def fits(norm: Norm, x: Tensor, other: Maybe, *arrays: Maybe) -> bool:
    """Whether x has a kernel, and the arrays are of one type that PyTorch accepts beside it."""
    axis = 1 if norm.kind in (Kind.BATCH, Kind.GROUP) else -1
    if not (is_eager() and USUAL_CALLS.are_floats(x, axis, arrays)):
        if not (has_kernel(x) and x.dim() > max(axis, 0) and x.size(axis) > 0):
            return False
        if norm.kind is not Kind.BATCH and _is_widened_by_autocast(x):
            return False
        shape, allowed = (x.size(axis),), (x.dtype, parameter_type(x))
        for array in arrays:
            if array is None:
                continue
            if not (is_plain(array) and array.dtype in allowed):
                return False
            if array.shape != shape or array.device != x.device:
                return False
            allowed = (array.dtype, array.dtype)
    return (
        isinstance(norm.eps, float | int)
        and 0 < norm.eps < math.inf
        and norm.activation.has_kernel(x)
        and (not norm.join or are_alike(x, other))
    )


def _is_widened_by_autocast(x: Tensor) -> bool:
    return x.is_cuda and x.element_size() == 2 and torch.is_autocast_enabled()


def measure_and_normalize(
    x: Tensor, weight: Maybe, bias: Maybe, other: Maybe, norm: Norm
) -> tuple[Any, Tensor]:
    """The result (and the sum, if the norm is of one), and the statistics. The arguments fit."""
    x = arranged(x, norm.kind)
    if not records(x, weight, bias, other):
        out, statistics, *total = _norm_ops.normalize(x, weight, bias, other, norm)
        return (out, *total) if total else out, statistics
    measured: list[Tensor] = []
    result = _Normalize.run(x, widened(weight, x), widened(bias, x), other, norm, measured)
    return result, measured[0]


def normalize_by_kernel(x: Tensor, weight: Maybe, bias: Maybe, other: Maybe, norm: Norm) -> Any:
    """GroupNorm, LayerNorm or RMSNorm. None if there is no kernel for these arguments."""
    if not (fits(norm, x, other, weight, bias) and x.numel() > 0):
        return None
    if norm.kind is Kind.GROUP and not (
        isinstance(norm.groups, int)
        and 0 < norm.groups < x.numel()
        and x.size(1) % norm.groups == 0
    ):
        return None
    return measure_and_normalize(x, weight, bias, other, norm)[0]


def is_last_axis(shape: Any, x: Tensor) -> bool:
    return isinstance(shape, tuple | list) and x.shape[-1:] == tuple(shape)


def group_norm(
    activation: Activation, x: Tensor, groups: int, weight: Maybe, bias: Maybe, eps: float
) -> Tensor:
    out = normalize_by_kernel(x, weight, bias, None, Norm(activation, Kind.GROUP, eps, groups))
    return activate(F.group_norm(x, groups, weight, bias, eps), activation) if out is None else out


def layer_norm(
    activation: Activation, x: Tensor, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float
) -> Tensor:
    if has_kernel(x) and is_last_axis(shape, x):
        out = normalize_by_kernel(x, weight, bias, None, Norm(activation, Kind.LAYER, eps))
        if out is not None:
            return out
    return activate(F.layer_norm(x, shape, weight, bias, eps), activation)


def default_rms_eps(x: Tensor) -> float:
    return torch.finfo(parameter_type(x)).eps


def rms_norm(
    activation: Activation, x: Tensor, shape: Sequence[int], weight: Maybe, eps: float | None
) -> Tensor:
    if has_kernel(x) and is_last_axis(shape, x):
        norm = Norm(activation, Kind.RMS, default_rms_eps(x) if eps is None else eps)
        if (out := normalize_by_kernel(x, weight, None, None, norm)) is not None:
            return out
    return activate(F.rms_norm(x, shape, weight, eps), activation)


def group_norm_act(
    input: Tensor,
    num_groups: int,
    weight: Maybe = None,
    bias: Maybe = None,
    eps: float = 1e-5,
    *,
    activation: str = "silu",
    **options: Any,
) -> Tensor:
    """F.group_norm, and then the activation. Other keywords are the activation's."""
    return group_norm(named(activation, options), input, num_groups, weight, bias, eps)


def layer_norm_act(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Maybe = None,
    bias: Maybe = None,
    eps: float = 1e-5,
    *,
    activation: str = "silu",
    **options: Any,
) -> Tensor:
    """F.layer_norm, and then the activation."""
    return layer_norm(named(activation, options), input, normalized_shape, weight, bias, eps)


def rms_norm_act(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Maybe = None,
    eps: float | None = None,
    *,
    activation: str = "silu",
    **options: Any,
) -> Tensor:
    """F.rms_norm, and then the activation."""
    return rms_norm(named(activation, options), input, normalized_shape, weight, eps)
