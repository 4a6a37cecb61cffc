"""The arguments that `predict` and `score` share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from siluet._catalog import whole
from siluet._core import get_num_threads
from siluet.cli import reading


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="as `siluet fit` saved it")
    add("table", type=Path, metavar="TABLE", help=reading.TABLE_HELP)
    text = "an input of the model to do without, as if it were missing; may be repeated"
    add("--ignore", action="append", default=[], metavar="COLUMN", help=text)
    add("--threads", type=int, metavar="N", help="cores to use (all)")
    reading.add_arguments(parser)


def threads(arguments: Namespace) -> int:
    if arguments.threads is None:
        return int(get_num_threads())
    return whole("--threads", arguments.threads, 1, 2**20)
