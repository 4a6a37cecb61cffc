"""The plots."""

import io
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from siluet.cli.choice import Choice
from siluet.cli.text import printable

_COLOURS = [
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#000000",
]  # Okabe and Ito's


def panels(titles: list[str], height: float = 3.6) -> tuple[Figure, Any]:
    figure = Figure((10, height), layout="constrained")
    axes = figure.subplots(1, len(titles), squeeze=False)[0]
    for axis, title in zip(axes, titles, strict=True):
        axis.set_title(printable(title), loc="left", parse_math=False)
        axis.set_prop_cycle(
            color=_COLOURS * 3, linestyle=[s for s in ("-", "--", ":") for _ in _COLOURS]
        )
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(color="0.92")
        axis.set_axisbelow(True)
    return figure, axes


def render(figure: Figure, kind: str) -> bytes:
    """In SVG, text stays text, for the viewer to set in a font that has its script."""
    image = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format=kind, dpi=130, metadata={"Date": None})
    return image.getvalue()


def curves(names: list[str], low: float, high: float) -> Figure:
    figure, (values, slopes) = panels(["Value", "Derivative"], 4)
    x = np.linspace(low, high, 8001)
    minima = []
    for name in names:
        y, slope = Choice(name).forward(x), Choice(name).backward(1.0, x)
        (line,) = values.plot(x, y, label=name)
        slopes.plot(x, slope)
        if 0 < (lowest := int(y.argmin())) < len(x) - 1 and y[lowest] < min(y[0], y[-1]):
            values.plot(x[lowest], y[lowest], "o", color=line.get_color(), linestyle="none")
            line.set_label(f"{name}, minimum {y[lowest]:.4f} at {x[lowest]:.2f}".replace("-", "−"))
            minima.append((x[lowest], line.get_color()))
    for at, colour in minima:
        slopes.plot(at, 0, "o", color=colour, linestyle="none")
    values.legend(frameon=False)
    return figure


def ranking(comparison: Any, title: str) -> Figure:
    entries = comparison.entries[::-1]
    figure, (axis,) = panels([title], 1.4 + 0.4 * len(entries))
    for row, entry in enumerate(entries):
        colour = _COLOURS[entry.verdict == "worse"]
        axis.errorbar(entry.behind, row, xerr=entry.behind_margin, fmt="o", color=colour, capsize=4)
    axis.axvline(0, color="0.4", linewidth=1)
    axis.set_yticks(range(len(entries)), [entry.name for entry in entries])
    axis.set_xlabel(f"{comparison.metric} behind the best; an interval that crosses 0 is noise")
    return figure


def signal(diagnosis: Any) -> Figure:
    figure, (variance, gradient, dead) = panels(["Variance", "Gradient norm", "Dead units"])
    _, variances, gradients, shares = np.array(diagnosis.layers[1:]).reshape(-1, 4).T
    depths = np.arange(1, len(variances) + 1)
    for axis, y in ((variance, variances), (gradient, gradients)):
        shown = np.where(np.isfinite(y) & (y > 0), y, np.nan)
        axis.set(yscale="log", ylim=(np.nanmin([*shown, 1]) / 10, np.nanmax([*shown, 1]) * 10))
        axis.plot(depths, shown, marker=".")
    dead.plot(depths, shares, marker=".")
    dead.set_ylim(-0.03, 1)
    dead.yaxis.set_major_formatter(PercentFormatter(1))
    for axis in figure.axes:
        axis.set_xlabel("Layer")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
