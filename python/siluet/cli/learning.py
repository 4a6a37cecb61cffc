"""The arguments that `fit` and `compare` share."""

from argparse import ArgumentParser
from pathlib import Path

from siluet.cli.reading.options import ReadOptions


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("table", type=Path, metavar="TABLE", help="CSV, TSV or Parquet, gzipped or not")
    add("--target", required=True, metavar="COLUMN", help="a name, or a number counted from 1")
    add("--task", choices=["classification", "regression"], help="inferred by default")
    for name, text in (("--categorical", "holds categories"), ("--ignore", "is to be left out")):
        add(
            name,
            action="append",
            default=[],
            metavar="COLUMN",
            help=f"a column that {text}; may be repeated",
        )
    add("--json", action="store_true", help="print JSON and nothing else")
    ReadOptions.add_arguments(parser)
