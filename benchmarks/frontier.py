"""Speed against the worst error, beside the peers: draws docs/images/frontier.png."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import special

import elementwise
import peers
from peers import PEERS, Operands
from siluet.cli import figures
from timing import Call, print_table
from workloads import remove_page_faults

EXACT: dict[str, Callable[[Any], Any]] = {
    "silu": lambda x: x * special.expit(x),
    "gelu": lambda x: x * special.ndtr(x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "tanh": np.tanh,
}
FAST = "siluet, fast GELU"
MARKERS = "osD^vPXh*"
COLOURS = {"ggml": "0.55", FAST: "#0072b2"}  # the others take the cycle's


def fast_gelu(name: str, operands: Operands) -> Call | None:
    return peers.siluet_c("gelu_fast", operands) if name == "gelu" else None


SIDES = {"siluet": peers.siluet_c, **PEERS, FAST: fast_gelu}


def worst_errors(name: str) -> dict[str, float]:
    """In ULP, on inputs of either sign whose magnitudes go from 0.001 to 5."""
    magnitudes = torch.logspace(-3, np.log10(5), 1 << 20)
    x = torch.cat([-magnitudes, magnitudes])
    operands = Operands(None, x, torch.empty_like(x))
    exact = EXACT[name](x.double().numpy())
    ulp = np.spacing(np.abs(exact).astype(np.float32))
    return {
        side: float(np.max(np.abs(peers.result_of(call, operands).numpy() - exact) / ulp))
        for side, make in SIDES.items()
        if (call := make(name, operands))
    }


def main() -> None:
    remove_page_faults()
    peers.use_threads(1)
    figure, axes = figures.panels(["SiLU", "GELU", "ELU", "tanh"], 3.7, figures.WIDE)
    rows = []
    for name, axis in zip(EXACT, axes, strict=True):
        errors, times = worst_errors(name), elementwise.measure(name, "float32", False, PEERS)
        if FAST in errors:
            times[FAST] = elementwise.measure("gelu_fast", "float32", False, [])["siluet"]
        rows.append([name, *(f"{errors[s]:,.1f}" if s in errors else "" for s in SIDES)])
        for side, marker in zip(SIDES, MARKERS, strict=True):
            point = errors.get(side, np.nan), 1 / times.get(side, np.nan)
            axis.plot(
                *point,
                marker=marker,
                linestyle="none",
                markersize=8,
                label=side,
                color=COLOURS.get(side),
            )
        axis.axvspan(0.2, 4, color="#009e73", alpha=0.08, linewidth=0)
        axis.set(xscale="log", xlim=(0.2, 1e8), xticks=[1, 1e2, 1e4, 1e6])
        axis.set_ylim(0, 1.15 / min(times[side] for side in errors))
    axes[0].set_ylabel("Elements a nanosecond")
    figure.supxlabel("Worst error in ULP, for 0.001 ≤ |x| ≤ 5; shaded within 4 ULP", size="medium")
    figure.legend(handles=axes[0].lines, loc="outside upper center", ncols=5, frameon=False)
    (Path(__file__).parents[1] / "docs/images/frontier.png").write_bytes(
        figures.render(figure, "png")
    )
    print_table("Worst error in ULP", ["", *SIDES], rows)


if __name__ == "__main__":
    main()
