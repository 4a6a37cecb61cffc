"""The activations beside their peers, float32, on one thread."""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["SILUET_NUM_THREADS"] = "1"

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
import torch

import siluet
from peers import NAMES, PEERS, siluet_call
from timing import Call, interleaved, print_table

IN_CACHE = 1 << 16
OUT_OF_CACHE = 1 << 26


def operands(count: int) -> tuple[Any, Any, Any]:
    """grad, x and out: N(0, 2²), on cache lines."""
    memory = np.random.default_rng(0).standard_normal(3 * count + 1024, np.float32)
    memory *= 2
    start = -memory.ctypes.data % 64 // 4
    grad, x, out = (memory[start + i * (count + 304) :][:count] for i in range(3))
    return grad, x, out


def check_agreement(calls: dict[str, Call], out: Any) -> None:
    """A ratio means nothing unless both sides compute the same function."""
    calls["siluet"]()
    expected = out.copy()
    for side, call in calls.items():
        out[:] = np.nan
        result = call()
        actual = result.numpy() if isinstance(result, torch.Tensor) else out
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4, err_msg=side)


def in_cache_cells(name: str, backward: bool) -> list[str]:
    arrays = operands(IN_CACHE)
    calls: dict[tuple[str, int], Call] = {}
    for count in (IN_CACHE, 16):
        grad, x, out = (array[:count] for array in arrays)
        sides = {
            side: call
            for side, make in {"siluet": siluet_call, **PEERS}.items()
            if (call := make(name, grad if backward else None, x, out))
        }
        check_agreement(sides, out)
        calls |= {(side, count): call for side, call in sides.items()}
    seconds = interleaved(calls)
    net = {side: seconds[side, IN_CACHE] - seconds[side, 16] for side, _ in calls}
    ratios = [f"{net[side] / net['siluet']:.2f}×" if side in net else "" for side in PEERS]
    return [f"{net['siluet'] / IN_CACHE * 1e9:.3f}", *ratios]


def out_of_cache_rows() -> Iterator[list[str]]:
    grad, x, out = operands(OUT_OF_CACHE)
    for name in NAMES:
        calls = [siluet_call(name, g, x, out) for g in (None, grad)] + [partial(np.copyto, out, x)]
        forward, backward, copy = interleaved(dict(enumerate(calls)), rounds=9).values()
        yield [name, f"{copy / forward:.0%}", f"{1.5 * copy / backward:.0%}"]


def small_call_rows() -> Iterator[list[str]]:
    grad, x, _ = operands(64)
    calls: dict[str, Call] = {
        "np.tanh(x)": lambda: np.tanh(x),
        "silu(x)": lambda: siluet.silu(x),
        "silu_backward(grad, x)": lambda: siluet.silu_backward(grad, x),
        'gelu(x, approximate="tanh")': lambda: siluet.gelu(x, approximate="tanh"),
        "swish_backward(grad, x, beta=1.5)": lambda: siluet.swish_backward(grad, x, beta=1.5),
    }
    for label, seconds in interleaved(calls, rounds=201).items():
        yield [f"`{label}`", f"{seconds * 1e6:.2f}"]


def extreme_value_rows() -> Iterator[list[str]]:
    grad, x, out = operands(IN_CACHE)
    inputs = [x, *(np.full_like(x, value) for value in (-50, 50, -1e30, np.nan, 1e-40))]
    for name in ("silu", "gelu", "elu", "mish"):
        for label, g in ((name, None), (f"{name} backward", grad)):
            calls = {i: siluet_call(name, g, values, out) for i, values in enumerate(inputs)}
            usual, *others = interleaved(calls).values()
            yield [label, *(f"{seconds / usual:.1f}×" for seconds in others)]


def main() -> None:
    print(f"siluet on {siluet.get_target()}, PyTorch {torch.__version__},", end=" ")
    print(f"ONNX Runtime {onnxruntime.__version__}, NumPy {np.__version__}")
    print_table(
        "In cache: siluet's ns an element, and each peer's time as a multiple of that",
        ["", "Forward", *PEERS, "Backward", *list(PEERS)[:2]],
        ([name, *in_cache_cells(name, False), *in_cache_cells(name, True)[:3]] for name in NAMES),
    )
    title = "Out of cache: bytes a second, as a share of memcpy's"
    print_table(title, ["", "Forward", "Backward"], out_of_cache_rows())
    print_table("64 elements, from NumPy", ["Call", "µs"], small_call_rows())
    header = ["", "−50", "50", "−10³⁰", "NaN", "10⁻⁴⁰"]
    print_table("Every element extreme: time over the usual", header, extreme_value_rows())


if __name__ == "__main__":
    main()
