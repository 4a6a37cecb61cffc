"""Dropout, alone or behind an activation, and LeCun normal weights.

A mask is a function of `seed`, `stream` and an element's index in C order. Give each layer and step
its own stream, and backward the same one. Other keywords are the activation's.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from siluet._arrays import Array, Output, alike, dtype_number
from siluet._catalog import real, resolve, whole
from siluet._core import kernels

__all__ = ["alpha_dropout", "alpha_dropout_backward", "dropout", "dropout_backward", "lecun_normal"]


def _word(name: str, value: int) -> int:
    return whole(name, value, 0, 2**64 - 1)


def _run(
    self_normalizing: bool,
    inputs: dict[str, ArrayLike],
    p: float,
    /,
    *,
    seed: int,
    stream: int = 0,
    activation: str = "identity",
    out: Array | None = None,
    **options: Any,
) -> Array:
    arrays = [np.asarray(array, order="C") for array in alike(**inputs)]
    function = (*resolve(activation, options), dtype_number(arrays[0].dtype))
    mask = (real("p", p), self_normalizing, _word("seed", seed), _word("stream", stream), None)
    output = Output(out, arrays[0], arrays)
    if "grad" not in inputs:
        kernels.dropout_forward(function, mask, arrays[0], output.array, arrays[0].size, None)
    elif "x" in inputs or activation == "identity":
        grad, x = arrays[0], arrays[-1]
        kernels.dropout_backward(function, mask, grad, x, output.array, grad.size, None)
    else:
        raise TypeError(f"the gradient through {activation} needs x")
    return output.result()


def _inputs(grad: ArrayLike, x: ArrayLike | None) -> dict[str, ArrayLike]:
    return {"grad": grad} if x is None else {"grad": grad, "x": x}


def dropout(x: ArrayLike, p: float, *, seed: int, **options: Any) -> Array:
    """Zeroes a share p of the elements and scales up the rest. Takes stream=, activation=, out=."""
    return _run(False, {"x": x}, p, seed=seed, **options)


def dropout_backward(
    grad: ArrayLike, x: ArrayLike | None, p: float, *, seed: int, **options: Any
) -> Array:
    """The gradient of x, which may be None where there is no activation."""
    return _run(False, _inputs(grad, x), p, seed=seed, **options)


def alpha_dropout(x: ArrayLike, p: float, *, seed: int, **options: Any) -> Array:
    """The dropout for SELU, which keeps mean 0 and variance 1. Takes stream=, activation=, out=."""
    return _run(True, {"x": x}, p, seed=seed, **options)


def alpha_dropout_backward(
    grad: ArrayLike, x: ArrayLike | None, p: float, *, seed: int, **options: Any
) -> Array:
    """The gradient of x, which may be None where there is no activation."""
    return _run(True, _inputs(grad, x), p, seed=seed, **options)


def lecun_normal(
    shape: int | Sequence[int], *, fan_in: int, seed: int, dtype: DTypeLike = np.float32
) -> Array:
    """Normal numbers of mean 0 and variance 1 / fan_in."""
    out = np.empty(shape, np.dtype(dtype).type)
    kernels.lecun_normal(
        dtype_number(out.dtype), _word("fan_in", fan_in), _word("seed", seed), out, out.size, None
    )
    return out
