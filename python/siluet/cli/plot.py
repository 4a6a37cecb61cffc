"""Draw activations and their derivatives, as PNG or SVG."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from siluet._extras import require
from siluet._text import printable
from siluet.cli.choice import activation_name
from siluet.cli.outputs import check_output

_FARTHEST = 1e15


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("activations", nargs="+", type=activation_name, metavar="ACTIVATION")
    add("-o", "--output", type=Path, default="activations.png", help=".png or .svg (%(default)s)")
    add("--range", type=float, nargs=2, default=[-5, 3], metavar=("LOW", "HIGH"), help="(-5 3)")


def run(arguments: Namespace) -> None:
    require("cli", "siluet plot")
    from siluet.cli import figures

    low, high = arguments.range
    if not -_FARTHEST <= low < high <= _FARTHEST:
        raise ValueError(f"the range is {low:g} to {high:g}, but must rise, within ±{_FARTHEST:g}")
    if not figures.is_image(arguments.output):
        raise ValueError(f"{arguments.output} must end in .png or .svg")
    check_output(arguments.output)
    names = list(dict.fromkeys(arguments.activations))
    figures.save(figures.curves(names, low, high), arguments.output)
    print(printable(f"Saved {arguments.output}."))
