"""SiLU by size, threads, layout and interface; every function by values, and out of cache."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import peers
import siluet
import siluet.torch as st
from peers import EXPONENTIAL, NAMES, Operands
from timing import Call, interleaved, print_table

KI, MI = 1 << 10, 1 << 20
SIZES = (64, 1001, 16 * KI, 64 * KI + 1, 256 * KI, MI + 3, 8 * MI, 64 * MI)
TYPES = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
SPINNING = 0.01  # seconds, after which OpenMP's idle threads leave the cores to another pool


def with_threads(count: int, call: Any) -> Call:
    def repeat(times: int) -> None:
        peers.use_threads(count)
        call.repeat(times)

    run = partial(repeat, 1)
    run.repeat = repeat  # type: ignore[attr-defined]
    return run


def sized(count: int) -> Operands:
    """An odd count is also off the vectors' alignment."""
    return Operands.normal(count + count % 2).map(lambda array: array[count % 2 :])


def from_c() -> None:
    def row(count: int) -> list[str]:
        operands = sized(count)
        sides = {"silu": peers.siluet_c("silu", operands), "oneDNN": peers.onednn("silu", operands)}
        sides |= {name: peers.siluet_c(name, operands) for name in ("gelu", "relu")}
        calls = {(side, n): with_threads(n, call) for side, call in sides.items() for n in (1, 2)}
        t = interleaved(calls, rounds=7, pause=SPINNING, turn=0.03)
        ratios = [t["oneDNN", n] / t["silu", n] for n in (1, 2)]
        ratios += [t[name, 1] / t[name, 2] for name in ("silu", "gelu", "relu")]
        return [f"{count:,}", f"{t['silu', 1] / count * 1e9:.3f}", *(f"{r:.2f}×" for r in ratios)]

    header = ["Elements", "SiLU", "oneDNN", "oneDNN, both on two threads"]
    header += [f"Second thread, {name}" for name in ("SiLU", "GELU", "ReLU")]
    print_table("From C++: ns an element on one thread, and ratios", header, map(row, SIZES))


def against(ours: Call, theirs: Call) -> str:
    t = interleaved({"ours": ours, "theirs": theirs}, rounds=7, pause=SPINNING, turn=0.02)
    return f"{t['theirs'] / t['ours']:.2f}×"


def numpy_silu(x: Any) -> Any:
    return x / (1 + np.exp(-x))


def python_cells(x: torch.Tensor) -> Iterator[str]:
    for threads in (1, 2):
        peers.use_threads(threads)
        yield against(partial(siluet.silu, x.numpy()), partial(numpy_silu, x.numpy()))
        yield against(partial(st.silu, x), partial(F.silu, x))


def from_python() -> None:
    square = sized(4 * MI).x.view(2048, 2048)
    inputs = {f"{count:,}": sized(count).x for count in SIZES} | {
        "1 Mi, every fourth": square.view(-1)[::4],
        "1 Mi, half rows of 1024": square[:1024, :1024],
        "1 Mi, 8 columns of 32": square.view(-1, 32)[:, :8],
        "1 Mi, transposed": square[:512].T,
    }
    rows = [[label, *python_cells(x)] for label, x in inputs.items()]
    header = ["Elements", "NumPy", "PyTorch", "NumPy, two threads", "PyTorch, two threads"]
    print_table("From Python, into a fresh output: the peer's time over ours", header, rows)


def in_place() -> None:
    def row(count: int) -> list[str]:
        # Hard-Sigmoid and sigmoid have fixed points that are ordinary numbers.
        x = sized(count).x
        array = x.numpy()
        return [
            f"{count:,}",
            against(partial(siluet.sigmoid, array, array), x.sigmoid_),
            against(partial(st.hardsigmoid, x, True), partial(F.hardsigmoid, x, True)),
        ]

    peers.use_threads(2)
    header = ["Elements", "Sigmoid, from NumPy", "Hard-Sigmoid, from PyTorch"]
    print_table("In place, two threads: PyTorch's time over ours", header, map(row, SIZES[3::2]))


def out_of_cache() -> None:
    def row(dtype: torch.dtype) -> list[str]:
        both = Operands.normal(256 * MI // dtype.itemsize, dtype, backward=True)
        cells = [str(dtype).removeprefix("torch.")]
        for operands, arrays in ((both._replace(grad=None), 2), (both, 3)):
            calls = {name: peers.siluet_c(name, operands) for name in NAMES}
            t = interleaved(calls | {"copy": peers.copy(operands)}, rounds=3)
            shares = sorted((arrays / 2 * t["copy"] / t[name], name) for name in NAMES)
            short = ", ".join(f"{name} {share:.0%}" for share, name in shares if share < 0.9)
            cells += [f"{shares[len(shares) // 2][0]:.0%}", short]
        return cells

    peers.use_threads(1)
    header = ["", "Forward, median", "Under 90%", "Backward, median", "Under 90%"]
    print_table("256 MiB, one thread: bytes a second, over memcpy's", header, map(row, TYPES))


def by_values() -> None:
    usual = Operands.normal(64 * KI, backward=True)
    inputs = {"N(0, 30²)": 15 * usual.x} | {
        f"{value:g}": torch.full_like(usual.x, value)
        for value in (-50, 50, -100, -1e30, np.inf, np.nan, 1e-20, 1e-40)
    }

    def row(label: str) -> list[str]:
        cells = [label]
        for grad in (None, usual.grad):
            slowdowns = {}
            for name in EXPONENTIAL:
                sides = [Operands(grad, x, usual.out) for x in (usual.x, inputs[label])]
                t = interleaved(dict(enumerate(peers.siluet_c(name, s) for s in sides)), rounds=9)
                slowdowns[name] = t[1] / t[0]
            worst = max(slowdowns, key=slowdowns.__getitem__)
            cells += [f"{slowdowns['silu']:.1f}×", f"{slowdowns[worst]:.1f}×, {worst}"]
        return cells

    peers.use_threads(1)
    header = ["Every element", "SiLU", "Worst", "SiLU backward", "Worst"]
    print_table("The time over that for N(0, 2²)", header, map(row, inputs))


TABLES: dict[str, Callable[[], None]] = {
    table.__name__: table for table in (from_c, from_python, in_place, out_of_cache, by_values)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    for name in parser.parse_args().only:
        TABLES[name]()
