"""The arguments that `fit` and `compare` share."""

from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from siluet.cli.outputs import add_json_argument
from siluet.cli.reading.options import ReadOptions


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help="CSV, TSV or Parquet, gzipped or not")
    add("--target", required=True, metavar="COLUMN", help="a name, or a number counted from 1")
    add("--task", choices=["classification", "regression"], help="inferred by default")
    add_columns = partial(add, action="append", default=[], metavar="COLUMN")
    add_columns("--categorical", help="a column that holds categories; may be repeated")
    add_columns("--ignore", help="a column to leave out; may be repeated")
    add_json_argument(parser)
    ReadOptions.add_arguments(parser)
