"""The normalization kernels on tensors. They know nothing of autograd.

`statistics` has two rows, the means and the variances. It and the parameters' gradients are
float32, or float64 for float64 data.
"""

import math
from typing import Any

import torch
from torch import Tensor

from siluet._core import kernels
from siluet.torch._expressions import IDENTITY, Join, Kind, Maybe, Norm
from siluet.torch._ops import function_on
from siluet.torch._private import suggest_memory_format
from siluet.torch._registration import operator
from siluet.torch._runtime import holds_data, laid_out_as, launch, new_like

_BY_ROW = (Kind.LAYER, Kind.RMS)


def parameter_type(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype is torch.float64 else torch.float32


def widened(array: Maybe, x: Tensor) -> Maybe:
    """A parameter as the kernels take it beside x."""
    dtype = parameter_type(x)
    if array is None or (array.dtype is dtype and array.is_contiguous()):
        return array
    return array.to(dtype).contiguous()


def arranged(x: Tensor, kind: Kind) -> Tensor:
    """x without gaps, in the layout that PyTorch's own operator would give its result."""
    if x.is_contiguous() or (
        kind not in _BY_ROW and x.is_contiguous(memory_format=torch.channels_last)
    ):
        return x
    layout = torch.contiguous_format if kind in _BY_ROW else suggest_memory_format(x)
    return x.contiguous(memory_format=layout)


def _channels(x: Tensor, norm: Norm) -> int:
    return x.size(-1 if norm.kind in _BY_ROW else 1)


def _new_statistics(x: Tensor, norm: Norm) -> Tensor:
    if norm.kind in _BY_ROW:
        count = x.numel() // x.size(-1)
    else:
        count = x.size(1) if norm.kind is Kind.BATCH else x.size(0) * norm.groups
    return x.new_empty(2, count, dtype=parameter_type(x))


def _new_parameter_gradients(x: Tensor, norm: Norm) -> list[Tensor]:
    return [x.new_empty(_channels(x, norm), dtype=parameter_type(x)) for _ in ("weight", "bias")]


def _rows_of(statistics: Tensor) -> tuple[int, int]:
    """The addresses of the means and the variances. Views would take longer than a small kernel."""
    means = statistics.data_ptr()
    return means, means + statistics.nbytes // 2


class _Launcher:
    """One norm's kernels on an arranged x. It keeps alive the arrays whose addresses they hold."""

    def __init__(
        self, x: Tensor, weight: Maybe, bias: Maybe, statistics: Tensor, norm: Norm
    ) -> None:
        if norm.kind in _BY_ROW:
            shape = x.numel() // x.size(-1), x.size(-1), 1, False, 1
        else:
            batch, channels, *spatial = x.shape
            groups = 0 if norm.kind is Kind.BATCH else norm.groups
            shape = batch, channels, math.prod(spatial), not x.is_contiguous(), groups
        self._x, self._norm = x, norm
        self._arrays = weight, bias, statistics = (
            widened(weight, x),
            widened(bias, x),
            statistics.contiguous(),
        )
        function = function_on(x, norm.activation)
        self._kernels = kernels.Norm(function, shape, norm.eps, weight, bias, *_rows_of(statistics))

    def join(
        self, other: Maybe, total: Maybe = None, grad_total: Maybe = None, grad_other: Maybe = None
    ) -> "_Launcher":
        is_rms, join = self._norm.kind is Kind.RMS, self._norm.join
        if is_rms or join:
            self._joined = other, grad_total = [
                None if array is None else laid_out_as(self._x, array)
                for array in (other, grad_total)
            ]
            self._kernels.set_join(is_rms, join, other, total, grad_total, grad_other)
        return self

    def run(self, step: str, *arguments: Any) -> None:
        x = self._x
        if not x.is_cpu:
            workspace = x.new_empty(launch(x, self._kernels.workspace_size), dtype=torch.uint8)
            self._kernels.set_workspace(workspace)
        launch(x, getattr(self._kernels, step), *arguments)


@operator(any_layout=True)
def normalize(x: Tensor, weight: Maybe, bias: Maybe, other: Maybe, norm: Norm) -> list[Tensor]:
    """The result, the statistics that were measured and, if the norm is of x + other, that sum."""
    x = arranged(x, norm.kind)
    out, statistics = new_like(x), _new_statistics(x, norm)
    total = [new_like(x)] if norm.join is Join.ADD_THEN_NORM else []
    if holds_data(x):
        _Launcher(x, weight, bias, statistics, norm).join(other, *total).run("forward", x, out)
    return [out, statistics, *total]


@operator(any_layout=True)
def normalize_backward(
    grad: Tensor,
    grad_total: Maybe,
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    other: Maybe,
    statistics: Tensor,
    norm: Norm,
) -> list[Tensor]:
    """The gradients of x, weight, bias and any `other`. After a sum, x is that sum."""
    x = arranged(x, norm.kind)
    grad_x, of_parameters = new_like(x), _new_parameter_gradients(x, norm)
    grad_other = None if other is None else new_like(x)
    if holds_data(x):
        launcher = _Launcher(x, weight, bias, statistics, norm)
        launcher.join(other, grad_total=grad_total, grad_other=grad_other)
        launcher.run("backward", laid_out_as(x, grad, spare=grad_x), x, grad_x, *of_parameters)
    return [grad_x, *of_parameters] + ([] if grad_other is None else [grad_other])


# ---- BatchNorm step by step, for statistics that are fixed or that span several processes


@operator(any_layout=True)
def batch_statistics(x: Tensor) -> Tensor:
    norm = Norm(IDENTITY, Kind.BATCH, 0.0)
    x, statistics = arranged(x, norm.kind), _new_statistics(x, norm)
    if holds_data(x):
        _Launcher(x, None, None, statistics, norm).run("statistics", x)
    return statistics


@operator(mutates=("running_mean", "running_variance"))
def update_running(
    statistics: Tensor, count: int, running_mean: Tensor, running_variance: Tensor, momentum: float
) -> None:
    if not holds_data(statistics):
        return
    mean, variance = widened(running_mean, statistics), widened(running_variance, statistics)
    function, shape = function_on(statistics, IDENTITY), (1, statistics.size(1), 1, False, 0)
    norm = kernels.Norm(function, shape, 0.0, None, None, *_rows_of(statistics))
    norm.set_running(mean, variance, momentum)
    launch(statistics, norm.update_running, count)
    # The buffers' versions must stay, since PyTorch's BatchNorm may have saved them earlier.
    if mean is not running_mean:
        running_mean.data.copy_(mean)
    if variance is not running_variance:
        running_variance.data.copy_(variance)


@operator(any_layout=True)
def batch_apply(
    x: Tensor, weight: Maybe, bias: Maybe, other: Maybe, statistics: Tensor, norm: Norm
) -> Tensor:
    x = arranged(x, norm.kind)
    out = new_like(x)
    if holds_data(x):
        _Launcher(x, weight, bias, statistics, norm).join(other).run("apply", x, out)
    return out


@operator(any_layout=True)
def batch_parameter_gradients(
    grad: Tensor,
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    other: Maybe,
    statistics: Tensor,
    norm: Norm,
) -> list[Tensor]:
    """The gradients of weight, bias and any `other`."""
    x = arranged(x, norm.kind)
    of_parameters = _new_parameter_gradients(x, norm)
    grad_other = None if other is None else new_like(x)
    if holds_data(x):
        launcher = _Launcher(x, weight, bias, statistics, norm).join(other, grad_other=grad_other)
        launcher.run("parameter_gradients", laid_out_as(x, grad), x, *of_parameters)
    return of_parameters + ([] if grad_other is None else [grad_other])


@operator(any_layout=True)
def batch_input_gradient(
    grad: Tensor,
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    statistics: Tensor,
    grad_weight: Maybe,
    grad_bias: Maybe,
    count: int,
    norm: Norm,
) -> Tensor:
    """The statistics were measured on `count` values a channel, or are constants if that is 0."""
    x = arranged(x, norm.kind)
    grad_x = new_like(x)
    if holds_data(x):
        grad = laid_out_as(x, grad, spare=grad_x)
        launcher = _Launcher(x, weight, bias, statistics, norm)
        launcher.run("input_gradient", grad, x, grad_weight, grad_bias, count, grad_x)
    return grad_x
