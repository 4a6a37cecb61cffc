"""Activations on 8-bit codes."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from siluet._arrays import Array, Output, unmasked
from siluet._catalog import real, resolve, whole
from siluet._core import kernels

__all__ = ["quantized"]


def quantized(
    x: ArrayLike,
    activation: str,
    *,
    scale: float,
    out_scale: float,
    zero_point: int = 0,
    out_zero_point: int = 0,
    out_dtype: DTypeLike | None = None,
    out: Array | None = None,
    **options: Any,
) -> Array:
    """An activation on int8 or uint8 codes q, which stand for scale * (q - zero_point).

    The exact result is rounded to the nearest output code, ties to even, and saturates.
    """
    codes = np.asarray(unmasked(x), order="C")
    result_type = np.dtype(out_dtype or getattr(out, "dtype", codes.dtype))
    for dtype in (codes.dtype, result_type):
        if dtype not in (np.int8, np.uint8):
            raise TypeError(f"codes must be int8 or uint8, not {dtype}")
    output = Output(out, codes.view(result_type), [codes])
    kernels.quantized(
        (*resolve(activation, options), 0),
        (real("scale", scale), whole("zero_point", zero_point, -128, 255), codes.dtype == np.int8),
        (
            real("out_scale", out_scale),
            whole("out_zero_point", out_zero_point, -128, 255),
            result_type == np.int8,
        ),
        codes,
        output.array,
        codes.size,
    )
    return output.result()
