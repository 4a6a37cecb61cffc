"""Print an activation's values and gradients at some numbers."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from siluet._text import print_columns
from siluet.cli.choice import Choice


def add_arguments(parser: ArgumentParser) -> None:
    Choice.add_arguments(parser)
    parser.add_argument("x", type=float, nargs="+", metavar="X")


def print_values(choice: Choice, x: Sequence[float]) -> None:
    rows = zip(x, choice.forward(x), choice.backward(1.0, x), strict=True)
    cells = [(f"{at:.12g}", f"{value:.4f}", f"{slope:.4f}") for at, value, slope in rows]
    print_columns([("x", choice.name, "gradient"), *cells])


def run(arguments: Namespace) -> None:
    print_values(Choice.from_arguments(arguments), arguments.x)
