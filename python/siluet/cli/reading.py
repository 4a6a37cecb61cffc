"""The options that say how a table is to be read, in place of detection."""

from __future__ import annotations

import codecs
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from siluet._text import folded

if TYPE_CHECKING:
    from siluet.table.read import Source
    from siluet.table.schema import Hints, Schema

TABLE_HELP = "CSV, TSV, Parquet or a workbook; - for standard input"


def _separator(text: str) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(text.lower(), text)
    if len(text) != 1 or text in '"\r\n':
        raise ArgumentTypeError("give one character, 'tab' or 'space'")
    return text


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ArgumentTypeError(f"unknown encoding {name!r}") from None
    return codecs.lookup(name).name


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("reading the table (each is detected by default)").add_argument
    add("--encoding", type=_encoding, help="such as utf-8, cp1252 or shift_jis")
    add("--separator", "--sep", "--delimiter", type=_separator, help="a character, tab or space")
    add("--sheet", metavar="NAME", help="of a workbook: a name, or a number counted from 1")
    add("--header", action=BooleanOptionalAction, help="whether the first row has the names")
    add("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    add("--date-order", choices=["dmy", "mdy"], help="for dates such as 01/02/2024")
    add(
        "--na",
        "--missing",
        action="append",
        default=[],
        metavar="MARK",
        help="a missing value, in place of NA, ?, #N/A and the like; may be repeated",
    )


def hints(arguments: Namespace) -> Hints:
    from siluet.table.schema import Hints

    return Hints(arguments.na, arguments.decimal, arguments.date_order)


def open_table(
    path: Path,
    arguments: Namespace,
    names: Iterable[str],
    levels: Iterable[str] = (),
    marks: Collection[str] = (),
) -> AbstractContextManager[Source]:
    """The `names` and `levels` that it is expected to have tell a header from data."""
    from siluet.table import read
    from siluet.table.columns.missing import MISSING_QUANTITY
    from siluet.table.layout import Expected

    missing = MISSING_QUANTITY | {*marks, *hints(arguments).marks}
    expected = Expected({*map(folded, names)}, {*map(folded, levels)}, missing)
    given = read.Format(arguments.encoding, arguments.separator, arguments.header, arguments.sheet)
    return read.open_table(path, given, expected)


def open_for(schema: Schema, path: Path, arguments: Namespace) -> AbstractContextManager[Source]:
    """A table that a schema is to be applied to."""
    levels = (level for column in schema.inputs.values() for level in getattr(column, "levels", ()))
    names = [*schema.table_names, *schema.inputs, *schema.targets]
    return open_table(path, arguments, names, levels, schema.na)
