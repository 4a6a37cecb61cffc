"""The plots."""

from __future__ import annotations

import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, PercentFormatter

from siluet._files import replacing
from siluet._text import printable, shortened
from siluet.cli.choice import Choice

if TYPE_CHECKING:
    from siluet.tabular import Comparison, Diagnosis

# Okabe and Ito's, which colour-blind readers can tell apart.
_COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]
_LINES = cycler(linestyle=["-", "--", ":"]) * cycler(color=_COLOURS)
_BLUE, _RED = _COLOURS[:2]

# Matplotlib's own font has no Japanese or Korean. These come with Linux, Windows and macOS.
_FALLBACK_FONTS = [
    *("Noto Sans CJK JP", "IPAexGothic", "NanumGothic"),
    *("Yu Gothic", "Malgun Gothic"),
    *("Hiragino Sans", "Apple SD Gothic Neo"),
]


class Shape(NamedTuple):
    inches: float  # across
    is_stacked: bool
    title_length: int


WIDE = Shape(9, is_stacked=False, title_length=48)
NARROW = Shape(4, is_stacked=True, title_length=18)  # for a phone


def _fonts() -> list[str]:
    installed = fontManager.get_font_names()
    return ["sans-serif", *(font for font in _FALLBACK_FONTS if font in installed)]


def panels(titles: list[str], height: float, shape: Shape) -> tuple[Figure, Any]:
    rows, columns = (len(titles), 1) if shape.is_stacked else (1, len(titles))
    figure = Figure((shape.inches, height * rows), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False).ravel()
    for axis, title in zip(axes, titles, strict=True):
        text = shortened(printable(title), shape.title_length)
        axis.set_title(text, loc="left", parse_math=False, fontfamily=_fonts())
        axis.set_prop_cycle(_LINES)
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(color="0.92")
        axis.set_axisbelow(True)
    return figure, axes


def render(figure: Figure, kind: str) -> bytes:
    """In SVG, text stays text, for the viewer to set in a font that has its script."""
    image = io.BytesIO()
    repeatable_text = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""})
    with repeatable_text, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format=kind, dpi=130, metadata={"Date": None})
    return image.getvalue()


def is_image(path: Path) -> bool:
    return path.suffix.lower() in (".png", ".svg")


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as file:
        file.write(render(figure, path.suffix.lower()[1:]))


def curves(names: list[str], low: float, high: float) -> Figure:
    figure, (values, slopes) = panels(["Value", "Derivative"], 3.8, WIDE)
    # However wide the range, the minima lie near 0 and are given to two decimals.
    x = np.union1d(np.linspace(low, high, 2001), np.linspace(-8, 8, 16001).clip(low, high))
    for name in names:
        y = Choice(name).forward(x)
        (line,) = values.plot(x, y, label=name)
        slopes.plot(x, Choice(name).backward(1.0, x))
        lowest = y.argmin()
        if y[lowest] < min(y[0], y[-1]):
            line.set_label(f"{name}, minimum {y[lowest]:.4f} at {x[lowest]:.2f}".replace("-", "−"))
            values.scatter(x[lowest], y[lowest], color=line.get_color(), zorder=3)
            slopes.scatter(x[lowest], 0, color=line.get_color(), zorder=3)
    values.legend(frameon=False, loc="upper left", fontsize="small" if len(names) > 6 else None)
    values.set_xlabel("x")
    slopes.set_xlabel("x")
    return figure


def ranking(comparison: Comparison, target: str, shape: Shape) -> Figure:
    entries = comparison.entries
    figure, (axis,) = panels([f"Predicting {target}"], 1.2 + 0.36 * len(entries), shape)
    for row, entry in enumerate(entries):
        colour = _RED if entry.verdict == "worse" else _BLUE
        axis.errorbar(entry.behind, row, xerr=entry.behind_margin, fmt="o", color=colour, capsize=4)
    axis.axvline(0, color="0.4", linewidth=1)
    axis.set_yticks(range(len(entries)), [entry.name for entry in entries])
    axis.set_ylim(len(entries) - 0.5, -0.5)
    axis.xaxis.set_major_locator(MaxNLocator(4 if shape.is_stacked else 8))
    axis.set_xlabel(f"{comparison.metric} behind the best\n(an interval that crosses 0 is noise)")
    return figure


def _plot_around_one(axis: Any, depths: Any, sizes: Any) -> None:
    """On a log scale, which has no place for what has vanished or overflowed."""
    shown = np.where(np.isfinite(sizes) & (sizes > 0), sizes, np.nan)
    low, high = np.nanmin([*shown, 1]) / 2.2, np.nanmax([*shown, 1]) * 2.2
    axis.set(yscale="log", ylim=(low, high))
    axis.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,)))
    axis.yaxis.set_major_formatter("{x:g}")
    axis.yaxis.set_minor_locator(NullLocator())
    axis.plot(depths, shown, marker=".")


def signal(diagnosis: Diagnosis, title: str, shape: Shape) -> Figure:
    titles = ["Variance", "Gradient norm", "Dead units"]
    figure, (variance, gradient, dead) = panels(titles, 2 if shape.is_stacked else 3, shape)
    text = shortened(printable(title), 2 * shape.title_length + 8)
    figure.suptitle(text, parse_math=False, fontfamily=_fonts())
    _, variances, gradients, shares = np.array(diagnosis.layers[1:]).reshape(-1, 4).T
    depths = np.arange(1, len(variances) + 1)
    _plot_around_one(variance, depths, variances)
    _plot_around_one(gradient, depths, gradients)
    dead.plot(depths, shares, marker=".")
    dead.set_ylim(-0.03, 1.03)
    dead.yaxis.set_major_formatter(PercentFormatter(1))
    for axis in figure.axes:
        axis.set(xlabel="Layer", xlim=(0.5, len(depths) + 0.5))
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return figure
