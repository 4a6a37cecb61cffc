"""BatchNorm, GroupNorm, LayerNorm and RMSNorm, each with an activation and a second input.

`axis` is the channels' axis. Other keywords, such as beta=, are the activation's. Parameters,
statistics and their gradients are float32, or float64 for float64 data.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from siluet._arrays import Array, check_output
from siluet._catalog import real, whole
from siluet._norm_data import NO_STATISTICS, Gradients, Join, NormData, Statistics, checked

__all__ = [
    "Join",
    "Statistics",
    "batch_norm",
    "batch_norm_apply",
    "batch_norm_backward",
    "batch_norm_statistics",
    "bias_activation",
    "fold_batch_norm",
    "group_norm",
    "group_norm_backward",
    "layer_norm",
    "layer_norm_backward",
    "rms_norm",
    "rms_norm_backward",
    "update_running_statistics",
]


def _set_running(norm: Any, running: Statistics, like: Array, momentum: float) -> None:
    for name, array in (("running.mean", running[0]), ("running.variance", running[1])):
        check_output(name, array, like.shape, like.dtype)
        if not array.flags.c_contiguous:
            raise ValueError(f"{name} must be contiguous")
    norm.set_running(running[0], running[1], real("momentum", momentum))


def batch_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    activation: str = "identity",
    join: Join | None = None,
    running: Statistics | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
    axis: int = 1,
    out: Array | None = None,
    **options: Any,
) -> tuple[Array, Statistics]:
    """A training step: the result and the batch's statistics. Updates `running` in place."""
    data = NormData(axis, None, join=join, x=x)
    statistics = data.new_statistics()
    norm = data.norm(statistics, weight, bias, eps, activation, options)
    if running is not None:
        _set_running(norm, running, statistics.mean, momentum)
    return data.run(norm.forward, out), statistics


def batch_norm_statistics(x: ArrayLike, *, axis: int = 1) -> Statistics:
    """Each channel's mean and biased variance."""
    data = NormData(axis, None, x=x)
    statistics = data.new_statistics()
    data.norm(statistics).statistics(data.x, None)
    return statistics


def update_running_statistics(
    running: Statistics, batch: Statistics, momentum: float = 0.1
) -> None:
    """Moves `running` towards a batch's mean and unbiased variance, in place, as PyTorch does."""
    data = NormData(0, None, running=running[0])
    norm = data.norm(batch)
    _set_running(norm, running, np.empty(data.channels, data.dtype), momentum)
    norm.update_running(batch.samples, None)


def batch_norm_apply(
    x: ArrayLike,
    statistics: Statistics,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    activation: str = "identity",
    join: Join | None = None,
    eps: float = 1e-5,
    axis: int = 1,
    out: Array | None = None,
    **options: Any,
) -> Array:
    """Normalizes with given statistics: the running ones, or those of several processes."""
    data = NormData(axis, None, join=join, x=x)
    return data.run(data.norm(statistics, weight, bias, eps, activation, options).apply, out)


def batch_norm_backward(
    grad: ArrayLike,
    x: ArrayLike,
    statistics: Statistics,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    activation: str = "identity",
    join: Join | None = None,
    eps: float = 1e-5,
    axis: int = 1,
    all_reduce: Callable[[Array], ArrayLike] | None = None,
    out: Array | None = None,
    **options: Any,
) -> Gradients:
    """The gradients of x, weight and bias.

    Where the statistics span several processes, `all_reduce` must return its argument's sum over
    them. The gradients of weight and bias are still this process's own.
    """
    data = NormData(axis, None, join=join, grad=grad, x=x)
    norm = data.norm(statistics, weight, bias, eps, activation, options)
    grad_x, grad_weight, grad_bias = data.new_gradients(out)
    norm.parameter_gradients(*data.arrays, grad_weight, grad_bias, None)
    sums = np.array([grad_weight, grad_bias])
    if all_reduce:
        sums = checked("all_reduce's result", all_reduce(sums), sums.shape, data.dtype)
    grad = data.arrays[0]
    if join:  # The first step has left the gradient before the activation in grad_other.
        grad, norm = data.join_arrays["grad_other"], data.norm(statistics, weight, bias, eps)
    norm.input_gradient(grad, data.x, *sums, statistics.samples, grad_x.array, None)
    return data.finish(grad_x), grad_weight, grad_bias


def bias_activation(
    x: ArrayLike,
    bias: ArrayLike,
    activation: str,
    *,
    axis: int = 1,
    out: Array | None = None,
    **options: Any,
) -> Array:
    """activation(x + bias), with a bias for each channel."""
    data = NormData(axis, None, x=x)
    return data.run(data.norm(NO_STATISTICS, None, bias, 0, activation, options).apply, out)


def fold_batch_norm(
    kernel: ArrayLike,
    kernel_bias: ArrayLike | None,
    statistics: Statistics,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
) -> tuple[Array, Array]:
    """A new kernel and bias for a convolution, output channels first, with BatchNorm folded in."""
    data = NormData(0, None, kernel=kernel)
    folded, folded_bias = data.x.copy(), np.zeros(data.channels, data.dtype)
    if kernel_bias is not None:
        folded_bias += checked("kernel_bias", kernel_bias, data.channels, data.dtype)
    data.norm(statistics, weight, bias, eps).fold(data.samples, folded, folded_bias, None)
    return folded, folded_bias


def group_norm(
    x: ArrayLike,
    groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    activation: str = "identity",
    join: Join | None = None,
    eps: float = 1e-5,
    axis: int = 1,
    out: Array | None = None,
    **options: Any,
) -> tuple[Array, Statistics]:
    """The result, and the statistics of each sample's groups."""
    data = NormData(axis, whole("groups", groups, 0, 2**31), join=join, x=x)
    statistics = data.new_statistics()
    norm = data.norm(statistics, weight, bias, eps, activation, options)
    return data.run(norm.forward, out), statistics


def group_norm_backward(
    grad: ArrayLike,
    x: ArrayLike,
    statistics: Statistics,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    activation: str = "identity",
    join: Join | None = None,
    eps: float = 1e-5,
    axis: int = 1,
    out: Array | None = None,
    **options: Any,
) -> Gradients:
    """The gradients of x, weight and bias."""
    data = NormData(axis, math.prod(np.shape(statistics[0])[-1:]), join=join, grad=grad, x=x)
    return data.backward(data.norm(statistics, weight, bias, eps, activation, options), out)


def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    activation: str = "identity",
    join: Join | None = None,
    eps: float = 1e-5,
    out: Array | None = None,
    **options: Any,
) -> tuple[Array, Statistics]:
    """The result, and the statistics along the last axis."""
    data = NormData(-1, None, layer=True, join=join, x=x)
    statistics = data.new_statistics()
    norm = data.norm(statistics, weight, bias, eps, activation, options)
    return data.run(norm.forward, out), statistics


def layer_norm_backward(
    grad: ArrayLike,
    x: ArrayLike,
    statistics: Statistics,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    activation: str = "identity",
    join: Join | None = None,
    eps: float = 1e-5,
    out: Array | None = None,
    **options: Any,
) -> Gradients:
    """The gradients of x, weight and bias."""
    data = NormData(-1, None, layer=True, join=join, grad=grad, x=x)
    return data.backward(data.norm(statistics, weight, bias, eps, activation, options), out)


def rms_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    activation: str = "identity",
    join: Join | None = None,
    eps: float = 1e-5,
    out: Array | None = None,
    **options: Any,
) -> tuple[Array, Statistics]:
    """The result, and statistics whose variance is the mean square along the last axis."""
    data = NormData(-1, None, layer=True, rms=True, join=join, x=x)
    statistics = data.new_statistics()
    norm = data.norm(statistics, weight, bias, eps, activation, options)
    return data.run(norm.forward, out), statistics


def rms_norm_backward(
    grad: ArrayLike,
    x: ArrayLike,
    statistics: Statistics,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    activation: str = "identity",
    join: Join | None = None,
    eps: float = 1e-5,
    out: Array | None = None,
    **options: Any,
) -> Gradients:
    """The gradients of x, weight and bias."""
    data = NormData(-1, None, layer=True, rms=True, join=join, grad=grad, x=x)
    return data.backward(data.norm(statistics, weight, bias, eps, activation, options), out)
