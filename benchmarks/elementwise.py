"""Every activation, direction and type beside its peers: in cache, on one thread."""

import argparse
import statistics
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import onnxruntime
import torch

import native
import peers
import siluet
from peers import EXPONENTIAL, LINEAR, PEERS, Operands
from timing import Call, interleaved, print_table
from workloads import remove_page_faults

COUNT, FEW = 1 << 16, 16
TYPES = ("float32", "bfloat16", "float16", "float64")

Cell = dict[str, float]  # nanoseconds an element, by side


def per_element(calls: dict[tuple[str, int], Call]) -> Cell:
    """Each side's time for a few elements is taken off, so that its interface does not count."""
    seconds = interleaved(calls, rounds=21)
    return {side: (seconds[side, COUNT] - seconds[side, FEW]) / COUNT * 1e9 for side, _ in calls}


def measure(name: str, dtype: str, backward: bool, sides: Collection[str]) -> Cell:
    whole = Operands.normal(COUNT, getattr(torch, dtype), backward)
    calls: dict[tuple[str, int], Call] = {}
    for count in (COUNT, FEW):
        operands = whole.first(count)
        calls["siluet", count] = peers.siluet_c(name, operands)
        expected = peers.result_of(calls["siluet", count], operands)
        for side in sides:
            if call := PEERS[side](name, operands):
                # A ratio means nothing unless both sides compute the same function. The slack is
                # for XNNPACK, whose float16 GELU is off by 0.003.
                actual = peers.result_of(call, operands)
                torch.testing.assert_close(actual, expected, rtol=0.02, atol=5e-3)
                calls[side, count] = call
        calls["copy", count] = peers.copy(operands)
    return per_element(calls)


def measure_swiglu() -> Cell:
    whole = Operands.normal(COUNT, backward=True)
    calls: dict[tuple[str, int], Call] = {}
    for count in (COUNT, FEW):
        up, gate, out = operands = whole.first(count)
        calls["siluet", count] = native.Job("siluet_swiglu", count, gate, up, out)
        calls["ggml", count] = native.ggml_job("swiglu", gate, up, out)
        results = [peers.result_of(calls[side, count], operands) for side in ("siluet", "ggml")]
        torch.testing.assert_close(*results)
    return per_element(calls)


def ratio(cell: Cell, sides: Collection[str]) -> float | None:
    """The time of the fastest of some sides, over ours."""
    return min((cell[side] / cell["siluet"] for side in sides if side in cell), default=None)


def times(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}×"


def summary_rows(cells: dict[tuple[str, str, bool], Cell]) -> Iterator[list[str]]:
    for dtype in dict.fromkeys(dtype for _, dtype, _ in cells):
        row = [dtype]
        for sides in (PEERS, ["PyTorch"]):
            ratios = {
                f"{name}{' backward' * backward}": found
                for (name, own, backward), cell in cells.items()
                if own == dtype and name in EXPONENTIAL and (found := ratio(cell, sides))
            }
            lowest = min(ratios, key=ratios.__getitem__)
            row += [times(statistics.geometric_mean(ratios.values()))]
            row += [f"{times(ratios[lowest])}, {lowest}"]
        yield row


def report(cells: dict[tuple[str, str, bool], Any], sides: list[str]) -> None:
    names = list(dict.fromkeys(name for name, _, _ in cells))
    first, *others = dict.fromkeys(dtype for _, dtype, _ in cells)
    for backward in (False, True):
        shown = [s for s in [*sides, "copy"] if any(s in cells[n, first, backward] for n in names)]
        rows = []
        for name in names:
            cell = cells[name, first, backward]
            rest = [cells[name, dtype, backward] for dtype in others]
            rows.append(
                [name, f"{cell['siluet']:.3f}"]
                + [times(ratio(cell, [side])) for side in shown]
                + [f"{c['siluet']:.3f} {times(ratio(c, PEERS))}".strip() for c in rest]
            )
        title = "Backward" if backward else "Forward"
        print_table(
            f"{title}: ns an element, and peers' multiples", ["", first, *shown, *others], rows
        )
    header = ["", "Fastest peer, mean", "Lowest", "PyTorch, mean", "Lowest"]
    print_table("The functions that need an exponential", header, summary_rows(cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*EXPONENTIAL, "gelu_fast", *LINEAR])
    parser.add_argument("--types", nargs="+", choices=TYPES, default=TYPES)
    parser.add_argument("--without", nargs="+", choices=PEERS, default=[])
    arguments = parser.parse_args()
    remove_page_faults()
    peers.use_threads(1)
    print(f"siluet on {siluet.get_target()}, PyTorch {torch.__version__}", end=" ")
    print(f"on {torch.backends.cpu.get_cpu_capability()},", end=" ")
    print(f"ONNX Runtime {onnxruntime.__version__}, NumPy {np.__version__}")
    sides = [side for side in PEERS if side not in arguments.without]
    cells = {
        (name, dtype, backward): measure(name, dtype, backward, sides)
        for name in arguments.names
        for dtype in arguments.types
        for backward in (False, True)
    }
    report(cells, sides)
    if "ggml" in sides:
        gated = measure_swiglu()
        row = ["SwiGLU", f"{gated['siluet']:.3f}", times(ratio(gated, ["ggml"]))]
        print_table("Gated, forward", ["", "float32", "ggml"], [row])


if __name__ == "__main__":
    main()
