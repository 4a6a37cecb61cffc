"""Brings NumPy arguments into the forms that the fused kernels take."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

# siluet_dtype, by the name of NumPy's scalar type.
_DTYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 3}


def dtype_number(dtype: np.dtype[Any]) -> int:
    if dtype.type.__name__ not in _DTYPES:
        raise TypeError(f"expected float16, bfloat16, float32 or float64, not {dtype}")
    return _DTYPES[dtype.type.__name__]


def unmasked(value: ArrayLike) -> Array:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError("the fused blocks would ignore a mask: fill the masked array first")
    return np.asarray(value)


def alike(**named: ArrayLike) -> list[Array]:
    """Arrays of one shape, in their common floating-point type, aligned and in native order."""
    arrays = [unmasked(value) for value in named.values()]
    if any(array.shape != arrays[0].shape for array in arrays):
        shapes = ", ".join(f"{name} is {a.shape}" for name, a in zip(named, arrays, strict=True))
        raise ValueError(f"the shapes must agree, but {shapes}")
    dtype = np.result_type(*arrays)
    if dtype.kind in "biu":
        dtype = np.dtype(np.float64)
    dtype_number(dtype)
    return [array.astype(dtype, copy=not array.flags.aligned) for array in arrays]


def check_output(name: str, out: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if not isinstance(out, np.ndarray) or out.dtype != dtype:
        raise TypeError(
            f"{name} must be an array of {dtype}, not {getattr(out, 'dtype', type(out))}"
        )
    if out.shape != shape:
        raise ValueError(f"{name} has shape {out.shape}, but needs {shape}")
    if not out.flags.writeable:
        raise ValueError(f"{name} is read-only")


def _is_same_view(a: Array, b: Array) -> bool:
    return a.strides == b.strides and a.shape == b.shape and a.ctypes.data == b.ctypes.data


class Output:
    """Where a kernel writes a result laid out as `like`: the caller's `out` if it can, else a copy.

    `usable` says whether out's own layout would serve; by default, only that of `like` does.
    """

    def __init__(
        self,
        out: Array | None,
        like: Array,
        inputs: Sequence[Array],
        usable: bool | None = None,
        order: Literal["C", "K"] = "K",
    ) -> None:
        self._out = out
        if out is not None:
            check_output("out", out, like.shape, like.dtype)
            usable = out.strides == like.strides if usable is None else usable
            apart = all(not np.may_share_memory(out, x) or _is_same_view(out, x) for x in inputs)
            if usable and apart and out.flags.aligned:
                self.array = out
                return
        self.array = np.empty_like(like, order=order)

    def result(self) -> Array:
        if self._out is None or self._out is self.array:
            return self.array
        np.copyto(self._out, self.array)
        return self._out
