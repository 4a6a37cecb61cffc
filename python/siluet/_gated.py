"""Gated units: activation(gate) * up.

The arrays may be views of one: `x[..., :n], x[..., n:]` for packed halves, and
`x[..., ::2], x[..., 1::2]` for interleaved pairs. Neither is copied.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from siluet._arrays import Array, Output, alike, dtype_number
from siluet._catalog import checked_limit, real, resolve
from siluet._core import kernels

__all__ = [
    "geglu",
    "geglu_backward",
    "glu",
    "glu_backward",
    "reglu",
    "reglu_backward",
    "swiglu",
    "swiglu_backward",
]


def _strides(array: Array) -> tuple[int, int] | None:
    """The row and column strides, if the leading axes make evenly spaced rows."""
    if array.flags.c_contiguous:
        return math.prod(array.shape[-1:]), 1
    *leading, (_, column) = zip(array.shape, array.strides, strict=True)
    axes = [(size, stride) for size, stride in leading if size > 1]
    if any(outer != size * inner for (_, outer), (size, inner) in pairwise(axes)):
        return None
    row = axes[-1][1] if axes else 0
    return (row // array.itemsize, column // array.itemsize) if min(row, column) >= 0 else None


def _matrix(array: Array) -> tuple[Array, int, int]:
    strides = _strides(array)
    return (array, *strides) if strides else _matrix(np.ascontiguousarray(array))


def _output(out: Array | None, inputs: list[Array]) -> Output:
    like = inputs[0]
    strides = _strides(out) if isinstance(out, np.ndarray) else None
    usable = strides is not None and 0 < strides[1] * math.prod(like.shape[-1:]) <= strides[0] + 1
    return Output(out, like, inputs, usable=usable, order="C")


def _describe(
    gate: Array, activation: str, limit: float | None, up_offset: float, options: dict[str, Any]
) -> tuple[Any, Any]:
    function = (*resolve(activation, options), dtype_number(gate.dtype))
    rows, width = math.prod(gate.shape[:-1]), math.prod(gate.shape[-1:])
    return function, (checked_limit(limit), real("up_offset", up_offset), rows, width)


def glu(
    gate: ArrayLike,
    up: ArrayLike,
    activation: str = "sigmoid",
    *,
    limit: float | None = None,
    up_offset: float = 0.0,
    out: Array | None = None,
    **options: Any,
) -> Array:
    """activation(min(gate, limit)) * (clip(up, -limit, limit) + up_offset), rounded once.

    Other keywords, such as beta=, are the activation's.
    """
    inputs = alike(gate=gate, up=up)
    described = _describe(inputs[0], activation, limit, up_offset, options)
    output = _output(out, inputs)
    kernels.glu_forward(*described, *map(_matrix, (*inputs, output.array)), None)
    return output.result()


def glu_backward(
    grad: ArrayLike,
    gate: ArrayLike,
    up: ArrayLike,
    activation: str = "sigmoid",
    *,
    limit: float | None = None,
    up_offset: float = 0.0,
    out: tuple[Array | None, Array | None] = (None, None),
    **options: Any,
) -> tuple[Array, Array]:
    """The gradients of gate and of up."""
    inputs = alike(grad=grad, gate=gate, up=up)
    described = _describe(inputs[0], activation, limit, up_offset, options)
    of_gate, of_up = (_output(array, inputs) for array in out)
    kernels.glu_backward(*described, *map(_matrix, (*inputs, of_gate.array, of_up.array)), None)
    return of_gate.result(), of_up.result()


def swiglu(gate: ArrayLike, up: ArrayLike, **options: Any) -> Array:
    """swish(gate) * up, with glu's keywords. gpt-oss has beta=1.702, limit=7, up_offset=1."""
    return glu(gate, up, "swish", **options)


def swiglu_backward(
    grad: ArrayLike, gate: ArrayLike, up: ArrayLike, **options: Any
) -> tuple[Array, Array]:
    """The gradients of gate and of up."""
    return glu_backward(grad, gate, up, "swish", **options)


def geglu(gate: ArrayLike, up: ArrayLike, **options: Any) -> Array:
    """gelu(gate) * up, with glu's keywords."""
    return glu(gate, up, "gelu", **options)


def geglu_backward(
    grad: ArrayLike, gate: ArrayLike, up: ArrayLike, **options: Any
) -> tuple[Array, Array]:
    """The gradients of gate and of up."""
    return glu_backward(grad, gate, up, "gelu", **options)


def reglu(gate: ArrayLike, up: ArrayLike, **options: Any) -> Array:
    """relu(gate) * up, with glu's keywords."""
    return glu(gate, up, "relu", **options)


def reglu_backward(
    grad: ArrayLike, gate: ArrayLike, up: ArrayLike, **options: Any
) -> tuple[Array, Array]:
    """The gradients of gate and of up."""
    return glu_backward(grad, gate, up, "relu", **options)
