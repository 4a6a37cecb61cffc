"""Apply an activation, or its backward pass, to a .npy file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from siluet._files import replacing
from siluet.cli.choice import Choice
from siluet.cli.outputs import check_output


def add_arguments(parser: ArgumentParser) -> None:
    Choice.add_arguments(parser)
    add = parser.add_argument
    add("input", type=Path, metavar="IN.npy")
    add("-o", "--output", type=Path, required=True, metavar="OUT.npy")
    add("--grad", type=Path, metavar="GRAD.npy", help="write this gradient times the derivative")


def _read(path: Path) -> Any:
    """Mapped, so that a header that overstates the size is refused before any allocation."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file")
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (OverflowError, SyntaxError, TokenError, ValueError) as error:
        problem = "is truncated, or is not a .npy file of numbers"
        raise ValueError(f"{path} {problem}: {error}") from None


def run(arguments: Namespace) -> None:
    choice = Choice.from_arguments(arguments)
    check_output(arguments.output, arguments.input, arguments.grad)
    x = _read(arguments.input)
    if arguments.grad:
        grad = _read(arguments.grad)
        if grad.shape != x.shape:
            raise ValueError(
                f"{arguments.grad} has shape {grad.shape}, but {arguments.input} has {x.shape}"
            )
        result = choice.backward(grad, x)
    else:
        result = choice.forward(x)
    with replacing(arguments.output) as file:
        np.save(file, result)
