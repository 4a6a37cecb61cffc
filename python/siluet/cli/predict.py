"""Write a saved model's predictions for a table, as CSV."""

import csv
import io
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from siluet._extras import require
from siluet._files import replacing
from siluet.cli.outputs import check_output
from siluet.cli.reading.options import ReadOptions
from siluet.cli.text import printable

_BATCH_CELLS = 1 << 19  # of the output, which is wide where there are many classes
_FORMULA = re.compile(r"\s*[=+@-].")
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="as `siluet fit` saved it")
    add("table", type=Path, metavar="TABLE", help="with or without the target")
    add("-o", "--output", type=Path, metavar="OUT.csv", help="in place of standard output")
    ReadOptions.add_arguments(parser)


def _as_text(label: object) -> str:
    """So that neither a spreadsheet nor a terminal runs it."""
    text = printable(str(label))
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _header(model: Any) -> list[str]:
    if hasattr(model, "classes_"):
        return ["prediction", *(printable(f"probability_{label}") for label in model.classes_)]
    if model.n_outputs_ == 1:
        return ["prediction"]
    return [f"prediction_{i + 1}" for i in range(model.n_outputs_)]


def _rows(model: Any, x: Any) -> Iterable[Iterable[object]]:
    if not hasattr(model, "classes_"):
        return list(model.predict(x).reshape(len(x), -1).tolist())
    labels, probabilities = [*map(_as_text, model.classes_)], model.predict_proba(x)
    pairs = zip(probabilities.argmax(axis=1).tolist(), probabilities.tolist(), strict=True)
    return ([labels[best], *(f"{p:.7g}" for p in row)] for best, row in pairs)


def _output(model: Any, frames: Iterable[Any]) -> Iterator[bytes]:
    """The header waits for the first rows, so that a table that fails early prints nothing."""
    header = _header(model)
    pending, step = _csv([header]), 1 + _BATCH_CELLS // len(header)
    for frame in frames:
        for start in range(0, len(frame), step):
            yield pending + _csv(_rows(model, frame.iloc[start : start + step]))
            pending = b""
    yield pending


def run(arguments: Namespace) -> None:
    require("cli", "siluet predict")
    check_output(arguments.output, arguments.model, arguments.table)
    from siluet.cli.saved import Application

    application = Application(arguments)
    parts = _output(application.model, application.inputs())
    if arguments.output is None:
        sys.stdout.buffer.writelines(parts)
        sys.stdout.buffer.flush()
    else:
        with replacing(arguments.output) as file:
            file.writelines(parts)
    for omission in application.table.omissions():
        print(omission, file=sys.stderr)
