"""Write a saved model's predictions for a table, as CSV."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from siluet._extras import require
from siluet._files import replacing
from siluet._text import printable
from siluet.cli import reading, using
from siluet.cli.outputs import Once, check_output

if TYPE_CHECKING:
    from siluet.cli.applying import Applied
    from siluet.table.read import Source
    from siluet.tabular._model import Model

_BATCH_CELLS = 1 << 20  # Of the output, which is wide where there are many classes.


def add_arguments(parser: ArgumentParser) -> None:
    using.add_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="OUT.csv", help="in place of standard output")
    text = "a column to copy to the output, such as an id; may be repeated"
    add("--keep", action="append", default=[], metavar="COLUMN", help=text)
    text = "predict the last of two classes, or LABEL, wherever its probability is at least P"
    add("--threshold", action=Once, metavar="[LABEL=]P", help=text)


def _output(
    model: Model, source: Source, applied: Applied, arguments: Namespace
) -> Iterator[bytes]:
    """Each part waits for the next, so that a short table that fails prints nothing."""
    from siluet.cli import writing
    from siluet.cli.predictions import ClassColumns, ValueColumns
    from siluet.table.names import find_column
    from siluet.tabular._targets import Classes

    columns: ClassColumns | ValueColumns
    if isinstance(model.targets, Classes):
        columns = ClassColumns(model.targets, arguments.threshold, is_first=not arguments.keep)
    elif arguments.threshold is not None:
        raise ValueError("--threshold needs classes, but the model is a regression")
    else:
        columns = ValueColumns(model)
    step, threads, pending = 1 + _BATCH_CELLS // len(columns.names), using.threads(arguments), b""
    for number, frame in enumerate(source.frames()):
        values = applied.application.values(frame)
        kept = frame.select([*dict.fromkeys(find_column(frame, name) for name in arguments.keep)])
        if number == 0:
            names = [f"{name} (kept)" if name in columns.names else name for name in kept.names]
            pending = writing.header_line([*names, *columns.names])
        for start in range(0, len(frame), step):
            if number or start:
                yield pending
                pending = b""
            rows = range(len(frame))[start : start + step]
            texts = (cells.texts()[start : start + step] for cells in kept.columns)
            copied = [writing.text_cells(each, i == 0) for i, each in enumerate(texts)]
            pending += writing.lines_of(copied + columns.of(model.predict(values, rows, threads)))
    applied.application.changes()  # It refuses a column that is past recognition.
    yield pending


def run(arguments: Namespace) -> None:
    require("cli", "siluet predict")
    output = None if arguments.output == Path("-") else arguments.output
    check_output(output, arguments.model, arguments.table)
    from siluet.cli.applying import Applied
    from siluet.tabular._model import Saved

    model = Saved.read(arguments.model).model
    with reading.open_for(model.schema, arguments.table, arguments) as source:
        applied = Applied(model.schema, source, arguments, arguments.ignore)
        parts = _output(model, source, applied, arguments)
        if output is None:
            sys.stdout.buffer.writelines(parts)
            sys.stdout.buffer.flush()
        else:
            with replacing(output) as file:
                file.writelines(parts)
    for remark in applied.remarks():
        print(printable(remark), file=sys.stderr)
