"""BatchNorm, GroupNorm and LayerNorm, each with an activation behind it.

`axis` is the channels' axis. Other keywords, such as beta=, are the activation's. Parameters,
statistics and their gradients are float32, or float64 for float64 data.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from siluet._arrays import Array, Output, alike, check_output, dtype_number
from siluet._catalog import real, resolve, whole
from siluet._core import kernels

__all__ = [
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
    "update_running_statistics",
]

Gradients = tuple[Array, Array, Array]


class Statistics(NamedTuple):
    """A mean and a biased variance of `samples` values each; 0 for constants, as in inference."""

    mean: Any
    variance: Any
    samples: int = 0


_NO_STATISTICS = Statistics(None, None)


def _parameter_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def _checked(name: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    (array,) = alike(**{name: value})
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but needs {shape}")
    return np.asarray(array, dtype, order="C")


class _Data:
    """The arrays of one call, dense in one of the kernels' two layouts."""

    def __init__(
        self, axis: int, groups: int | None, layer: bool = False, **named: ArrayLike
    ) -> None:
        arrays = alike(**named)
        x = arrays[-1]
        axis = normalize_axis_index(axis, x.ndim, "the channels' axis")
        if groups is not None and (groups < 1 or axis == 0):
            raise ValueError("GroupNorm needs at least one group, and its samples on axis 0")
        samples = x.shape[:1] if groups else x.shape[:axis]
        channels = x.shape[axis]
        spatial = x.shape[len(samples) : axis] + x.shape[axis + 1 :]
        last = axis > len(samples) or (
            axis < x.ndim - 1 and np.moveaxis(x, axis, -1).flags.c_contiguous
        )
        if last:
            arrays = [
                np.moveaxis(np.ascontiguousarray(np.moveaxis(a, axis, -1)), -1, axis)
                for a in arrays
            ]
        else:
            arrays = [np.ascontiguousarray(a) for a in arrays]

        self.arrays = arrays
        self.x = arrays[-1]
        self.dtype = _parameter_type(x.dtype)
        self.channels = (channels,)
        self.shape = (math.prod(samples), channels, math.prod(spatial), last, groups or int(layer))
        self.statistics_shape = samples if layer else (*samples, groups) if groups else (channels,)
        self.samples = x.size // max(math.prod(self.statistics_shape), 1)
        self._alive: list[Any] = []

    def new_statistics(self) -> Statistics:
        mean, variance = (np.empty(self.statistics_shape, self.dtype) for _ in range(2))
        return Statistics(mean, variance, self.samples)

    def norm(
        self,
        statistics: Statistics,
        weight: Any = None,
        bias: Any = None,
        eps: float = 0.0,
        activation: str = "identity",
        options: dict[str, Any] | None = None,
    ) -> Any:
        if not isinstance(statistics, Statistics):
            raise TypeError(
                f"statistics must be a siluet.Statistics, not {type(statistics).__name__}"
            )
        self._alive = [
            None if value is None else _checked(name, value, self.channels, self.dtype)
            for name, value in (("weight", weight), ("bias", bias))
        ] + [
            None
            if statistics is _NO_STATISTICS
            else _checked(name, statistics[i], self.statistics_shape, self.dtype)
            for i, name in enumerate(("mean", "variance"))
        ]
        function = (*resolve(activation, options or {}), dtype_number(self.x.dtype))
        return kernels.Norm(function, self.shape, real("eps", eps), *self._alive)

    def run(self, step: Callable[..., None], out: Array | None) -> Array:
        output = Output(out, self.x, self.arrays)
        step(self.x, output.array, None)
        return output.result()

    def new_gradients(self, out: Array | None) -> tuple[Output, Array, Array]:
        weight, bias = (np.empty(self.channels, self.dtype) for _ in range(2))
        return Output(out, self.x, self.arrays), weight, bias

    def backward(self, norm: Any, out: Array | None) -> Gradients:
        grad_x, grad_weight, grad_bias = self.new_gradients(out)
        norm.backward(*self.arrays, grad_x.array, grad_weight, grad_bias, None)
        return grad_x.result(), grad_weight, grad_bias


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
    running: Statistics | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
    axis: int = 1,
    out: Array | None = None,
    **options: Any,
) -> tuple[Array, Statistics]:
    """A training step: the result and the batch's statistics. Updates `running` in place."""
    data = _Data(axis, None, x=x)
    statistics = data.new_statistics()
    norm = data.norm(statistics, weight, bias, eps, activation, options)
    if running is not None:
        _set_running(norm, running, statistics.mean, momentum)
    return data.run(norm.forward, out), statistics


def batch_norm_statistics(x: ArrayLike, *, axis: int = 1) -> Statistics:
    """Each channel's mean and biased variance."""
    data = _Data(axis, None, x=x)
    statistics = data.new_statistics()
    data.norm(statistics).statistics(data.x, None)
    return statistics


def update_running_statistics(
    running: Statistics, batch: Statistics, momentum: float = 0.1
) -> None:
    """Moves `running` towards a batch's mean and unbiased variance, in place, as PyTorch does."""
    data = _Data(0, None, running=running[0])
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
    eps: float = 1e-5,
    axis: int = 1,
    out: Array | None = None,
    **options: Any,
) -> Array:
    """Normalizes with given statistics: the running ones, or those of several processes."""
    data = _Data(axis, None, x=x)
    return data.run(data.norm(statistics, weight, bias, eps, activation, options).apply, out)


def batch_norm_backward(
    grad: ArrayLike,
    x: ArrayLike,
    statistics: Statistics,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    activation: str = "identity",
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
    data = _Data(axis, None, grad=grad, x=x)
    norm = data.norm(statistics, weight, bias, eps, activation, options)
    grad_x, grad_weight, grad_bias = data.new_gradients(out)
    norm.parameter_gradients(*data.arrays, grad_weight, grad_bias, None)
    sums = np.array([grad_weight, grad_bias])
    if all_reduce:
        sums = _checked("all_reduce's result", all_reduce(sums), sums.shape, data.dtype)
    norm.input_gradient(*data.arrays, *sums, statistics.samples, grad_x.array, None)
    return grad_x.result(), grad_weight, grad_bias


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
    data = _Data(axis, None, x=x)
    return data.run(data.norm(_NO_STATISTICS, None, bias, 0, activation, options).apply, out)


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
    data = _Data(0, None, kernel=kernel)
    folded, folded_bias = data.x.copy(), np.zeros(data.channels, data.dtype)
    if kernel_bias is not None:
        folded_bias += _checked("kernel_bias", kernel_bias, data.channels, data.dtype)
    data.norm(statistics, weight, bias, eps).fold(data.samples, folded, folded_bias, None)
    return folded, folded_bias


def group_norm(
    x: ArrayLike,
    groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    activation: str = "identity",
    eps: float = 1e-5,
    axis: int = 1,
    out: Array | None = None,
    **options: Any,
) -> tuple[Array, Statistics]:
    """The result, and the statistics of each sample's groups."""
    data = _Data(axis, whole("groups", groups, 0, 2**31), x=x)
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
    eps: float = 1e-5,
    axis: int = 1,
    out: Array | None = None,
    **options: Any,
) -> Gradients:
    """The gradients of x, weight and bias."""
    data = _Data(axis, math.prod(np.shape(statistics[0])[-1:]), grad=grad, x=x)
    return data.backward(data.norm(statistics, weight, bias, eps, activation, options), out)


def layer_norm(
    x: ArrayLike,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    activation: str = "identity",
    eps: float = 1e-5,
    out: Array | None = None,
    **options: Any,
) -> tuple[Array, Statistics]:
    """The result, and the statistics along the last axis."""
    data = _Data(-1, None, layer=True, x=x)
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
    eps: float = 1e-5,
    out: Array | None = None,
    **options: Any,
) -> Gradients:
    """The gradients of x, weight and bias."""
    data = _Data(-1, None, layer=True, grad=grad, x=x)
    return data.backward(data.norm(statistics, weight, bias, eps, activation, options), out)
