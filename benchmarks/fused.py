"""The fused blocks through siluet.torch, forward and backward, on two threads.

fused.py [--no-compile] CONVOLUTIONS.csv    # a model's layers: the columns cout, out_hw and act
"""

import argparse
import csv
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

import siluet
import siluet.torch as st
from timing import Call, interleaved, print_table
from workloads import LAYOUTS, batch_norm_sides, both_ways, remove_page_faults, swiglu


@dataclass
class Case:
    sides: dict[str, Callable[..., Any]]
    arrays: list[torch.Tensor]  # the gradient, and then the inputs
    moved: int  # the fewest arrays that forward and backward must read or write
    count: int = 1


def normal(count: int, *shape: int, **conversion: Any) -> list[torch.Tensor]:
    return [(2 * torch.randn(shape)).to(**conversion) for _ in range(count)]


def batch_norm_cases(table: Path, layout: Any) -> Iterator[Case]:
    rows = csv.DictReader(table.read_text().splitlines())
    shapes = Counter((int(row["cout"]), int(row["out_hw"])) for row in rows if row["act"] == "silu")
    for (channels, side), count in shapes.items():
        weight, bias, *running = torch.ones(4, channels)
        data = normal(2, 4, channels, side, side, memory_format=layout)
        yield Case(batch_norm_sides(*running), [*data, weight, bias], 8, count)


def norm_case(ours: Any, theirs: Any, how: Any, channels: int, data: list[torch.Tensor]) -> Case:
    sides = {
        "siluet": lambda x, w, b: ours(x, how, w, b),
        "eager": lambda x, w, b: F.silu(theirs(x, how, w, b)),
    }
    return Case(sides, [*data, *torch.ones(2, channels)], 5)


def workloads(table: Path) -> Iterator[tuple[str, Iterator[Case] | list[Case]]]:
    for label, layout in LAYOUTS.items():
        yield f"BatchNorm + SiLU, YOLO26n's layers, {label}", batch_norm_cases(table, layout)
    for label, layout in LAYOUTS.items():
        data = normal(2, 4, 320, 32, 32, memory_format=layout)
        yield (
            f"GroupNorm + SiLU, 4 × 320 × 32 × 32, {label}",
            [norm_case(st.group_norm_act, F.group_norm, 32, 320, data)],
        )
    for rows, width in ((2048, 768), (512, 4096)):
        case = norm_case(st.layer_norm_act, F.layer_norm, [width], width, normal(2, rows, width))
        yield f"LayerNorm + SiLU, {rows} × {width}", [case]
    dropouts: dict[str, Callable[..., Any]] = {
        "siluet": partial(st.alpha_dropout, p=0.1, training=True, activation="selu"),
        "eager": lambda x: F.alpha_dropout(F.selu(x), 0.1, True),
    }
    yield "SELU + AlphaDropout, 4096 × 512", [Case(dropouts, normal(2, 4096, 512), 5)]
    for dtype in ("float32", "bfloat16"):
        for width in (1536, 11008):
            arrays = normal(3, 512, width, dtype=getattr(torch, dtype))
            yield (
                f"SwiGLU, 512 × {width}, {dtype}",
                [Case({"siluet": st.swiglu, "eager": swiglu}, arrays, 8)],
            )


def other_rows() -> Iterator[list[str]]:
    """Forward only, through NumPy."""
    x = torch.randn(512, 3072)
    codes = torch.randint(-128, 128, x.shape, dtype=torch.int8)
    table = torch.randint(-128, 128, [256], dtype=torch.int8)
    array = x.numpy()
    cases: dict[str, tuple[Call, Call]] = {
        "GeGLU": (
            lambda: siluet.geglu(array[:, :1536], array[:, 1536:]),
            lambda: F.gelu(x[:, :1536]) * x[:, 1536:],
        ),
        "SwiGLU on interleaved pairs": (
            lambda: siluet.swiglu(array[:, ::2], array[:, 1::2]),
            lambda: swiglu(x[:, ::2], x[:, 1::2]),
        ),
        "SiLU on int8 codes, beside a table lookup": (
            lambda: siluet.quantized(codes.numpy(), "silu", scale=0.1, out_scale=0.1),
            lambda: table[codes.view(torch.uint8).int()],
        ),
        "LeCun normal weights": (
            lambda: siluet.lecun_normal(array.shape, fan_in=3072, seed=0),
            lambda: torch.empty_like(x).normal_(0, 3072**-0.5),
        ),
    }
    for label, calls in cases.items():
        ours, theirs = interleaved(dict(enumerate(calls)), 11, pause=0.01, turn=0.01).values()
        yield [label, f"{ours * 1e3:.2f}", f"{theirs / ours:.2f}×"]


def seconds(case: Case, compiled: bool) -> dict[str, float]:
    sides = dict(case.sides)
    if compiled:
        torch.compiler.reset()
        sides["compiled"] = torch.compile(sides["eager"], dynamic=False)
    calls = {side: both_ways(function, *case.arrays) for side, function in sides.items()}
    calls["limit"] = partial(torch.empty_like(case.arrays[0]).copy_, case.arrays[0])
    times = interleaved(calls, rounds=21)
    times["limit"] *= case.moved / 2
    return {side: time * case.count for side, time in times.items()}


def rows(table: Path, compiled: bool) -> Iterator[list[str]]:
    for label, cases in workloads(table):
        times = [seconds(case, compiled) for case in cases]
        total = {side: sum(time[side] for time in times) for side in times[0]}
        ours = total["siluet"]
        peers = [
            f"{total[side] / ours:.2f}×" if side in total else "" for side in ("eager", "compiled")
        ]
        yield [label, f"{ours * 1e3:.2f}", *peers, f"{total['limit'] / ours:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--no-compile", action="store_true")
    arguments = parser.parse_args()
    remove_page_faults()
    torch.set_num_threads(2)
    print_table(
        f"siluet's ms, and PyTorch {torch.__version__}'s time as a multiple of that",
        ["", "siluet", "Eager", "torch.compile", "Share of the memory limit"],
        rows(arguments.table, not arguments.no_compile),
    )
    print_table("Forward, on 512 × 3072 elements", ["", "siluet", "Eager"], other_rows())


if __name__ == "__main__":
    main()
