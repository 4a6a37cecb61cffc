"""Brings the arguments of a normalization into the forms that its kernels take."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from siluet._arrays import Array, Output, alike, check_output, dtype_number
from siluet._catalog import real, resolve
from siluet._core import kernels

# In the order of siluet_join, after SILUET_NO_JOIN.
JoinKind = Literal["norm_then_add", "add_then_norm", "gate_then_norm", "norm_then_gate"]
Gradients = tuple[Array, Array, Array]


class Statistics(NamedTuple):
    """A mean and a biased variance of `samples` values each; 0 for constants, as in inference."""

    mean: Any
    variance: Any
    samples: int = 0


NO_STATISTICS = Statistics(None, None)


class Join(NamedTuple):
    """A norm's second input, and how it joins in. All the arrays have x's shape.

    "add_then_norm" writes x + other to `sum`. Its backward takes that sum as x, and adds any
    `grad_sum` to x's gradient, which is other's too. The other kinds' backward writes `grad_other`.
    """

    kind: JoinKind
    other: ArrayLike | None = None
    sum: Array | None = None
    grad_sum: ArrayLike | None = None
    grad_other: Array | None = None


def _join_arrays(join: Join | None, backward: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arrays of a join that one direction reads, and those that it writes, by name."""
    if join is None:
        return {}, {}
    if not isinstance(join, Join):
        raise TypeError(f"join must be a siluet.Join, not {type(join).__name__}")
    if join.kind not in get_args(JoinKind):
        raise ValueError(f"the join is {join.kind!r}, but must be one of {get_args(JoinKind)}")
    has_sum = join.kind == "add_then_norm"
    grad_sum = {} if join.grad_sum is None else {"grad_sum": join.grad_sum}
    if backward and has_sum:
        return grad_sum, {}
    if join.other is None:
        raise TypeError(f"the join {join.kind} needs its other input")
    if backward:
        return {"other": join.other, **grad_sum}, {"grad_other": join.grad_other}
    return {"other": join.other}, {"sum": join.sum} if has_sum else {}


def _parameter_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def checked(name: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    (array,) = alike(**{name: value})
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but needs {shape}")
    return np.asarray(array, dtype, order="C")


class NormData:
    """The arrays of one call, dense in one of the kernels' two layouts."""

    def __init__(
        self,
        axis: int,
        groups: int | None,
        layer: bool = False,
        rms: bool = False,
        join: Join | None = None,
        **named: ArrayLike,
    ) -> None:
        read, written = _join_arrays(join, backward="grad" in named)
        arrays = alike(**read, **named)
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

        self._inputs = arrays
        self.arrays = arrays[len(read) :]
        self.x = arrays[-1]
        self.dtype = _parameter_type(x.dtype)
        self.channels = (channels,)
        self.shape = (math.prod(samples), channels, math.prod(spatial), last, groups or int(layer))
        self.statistics_shape = samples if layer else (*samples, groups) if groups else (channels,)
        self.samples = x.size // max(math.prod(self.statistics_shape), 1)
        self._alive: list[Any] = []

        for name, out in written.items():
            check_output(name, out, x.shape, x.dtype)
        self._join_outputs = {name: Output(out, self.x, arrays) for name, out in written.items()}
        self.join_arrays = dict(zip(read, arrays, strict=False))
        self.join_arrays |= {name: output.array for name, output in self._join_outputs.items()}
        self._rms = rms
        self._join_number = 1 + get_args(JoinKind).index(join.kind) if join else 0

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
            None if value is None else checked(name, value, self.channels, self.dtype)
            for name, value in (("weight", weight), ("bias", bias))
        ] + [
            None
            if statistics is NO_STATISTICS
            else checked(name, statistics[i], self.statistics_shape, self.dtype)
            for i, name in enumerate(("mean", "variance"))
        ]
        function = (*resolve(activation, options or {}), dtype_number(self.x.dtype))
        norm = kernels.Norm(function, self.shape, real("eps", eps), *self._alive)
        if self._rms or self._join_number:
            norm.set_join(
                self._rms, self._join_number, *map(self.join_arrays.get, Join._fields[1:])
            )
        return norm

    def finish(self, output: Output) -> Array:
        """The result, once it and the join's output are in the caller's arrays."""
        for join_output in self._join_outputs.values():
            join_output.result()
        return output.result()

    def run(self, step: Callable[..., None], out: Array | None) -> Array:
        output = Output(out, self.x, self._inputs)
        step(self.x, output.array, None)
        return self.finish(output)

    def new_gradients(self, out: Array | None) -> tuple[Output, Array, Array]:
        weight, bias = (np.empty(self.channels, self.dtype) for _ in range(2))
        return Output(out, self.x, self._inputs), weight, bias

    def backward(self, norm: Any, out: Array | None) -> Gradients:
        grad_x, grad_weight, grad_bias = self.new_gradients(out)
        norm.backward(*self.arrays, grad_x.array, grad_weight, grad_bias, None)
        return self.finish(grad_x), grad_weight, grad_bias
