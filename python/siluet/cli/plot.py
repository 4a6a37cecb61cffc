"""Draw activations and their derivatives, as PNG or SVG."""

import math
from argparse import ArgumentParser, Namespace
from pathlib import Path

from siluet._extras import require
from siluet._files import replacing
from siluet.cli.choice import activation_name
from siluet.cli.outputs import check_output
from siluet.cli.text import printable


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("activations", nargs="+", type=activation_name, metavar="ACTIVATION")
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("activations.png"),
        metavar="OUT",
        help="a .png or .svg file (activations.png)",
    )
    add("--range", type=float, nargs=2, default=[-5, 3], metavar=("LOW", "HIGH"), help="(-5 3)")


def run(arguments: Namespace) -> None:
    require("cli", "siluet plot")
    from siluet.cli import figures

    kind, (low, high) = arguments.output.suffix.lower()[1:], arguments.range
    if kind not in ("png", "svg"):
        raise ValueError(f"{arguments.output} must end in .png or .svg")
    if not 0 < high - low < math.inf:
        raise ValueError(f"the range is {low:g} to {high:g}, but must be finite and rising")
    check_output(arguments.output)
    image = figures.render(
        figures.curves(list(dict.fromkeys(arguments.activations)), low, high), kind
    )
    with replacing(arguments.output) as file:
        file.write(image)
    print(printable(f"Saved {arguments.output}."))
