"""The arguments that `fit` and `compare` share."""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from siluet.cli import reading
from siluet.cli.outputs import Once, add_json_argument


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help=reading.TABLE_HELP)
    add_columns = partial(add, action="append", default=[], metavar="COLUMN")
    add_columns("--target", required=True, help="a name, or a number from 1; may be repeated")
    add("--task", choices=["classification", "regression"], help="inferred by default")
    add_columns("--categorical", help="a column that holds categories; may be repeated")
    add_columns("--ignore", help="a column to leave out; may be repeated")
    add_json_argument(parser)

    add = parser.add_argument_group("which rows are held out (at random by default)").add_argument
    add("--group", action=Once, metavar="COLUMN", help="whole groups, such as patients")
    add("--time", action=Once, metavar="COLUMN", help="the latest rows")
    add("--validation", action=Once, type=Path, metavar="TABLE", help="the rows of another table")
    reading.add_arguments(parser)
