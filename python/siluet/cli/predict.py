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


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("table", type=Path, metavar="TABLE")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT.csv", help="(standard output)")
    ReadOptions.add_arguments(parser)


def _as_text(label: object) -> str:
    """So that neither a spreadsheet nor a terminal runs it."""
    text = printable(str(label))
    is_formula = re.match(r"\s*[=+@-].", text) and not re.fullmatch(
        r"[+-]?[\d.,]+([eE][+-]?\d+)?", text
    )
    return f"'{text}" if is_formula else text


def _csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _predictions(application: Any) -> Iterator[bytes]:
    model = application.model
    labels = getattr(model, "classes_", [])
    outputs = 1 if len(labels) else model.n_outputs_
    header = [f"prediction_{i + 1}" if outputs > 1 else "prediction" for i in range(outputs)]
    pending = _csv([header + [f"probability_{printable(str(label))}" for label in labels]])
    texts = [*map(_as_text, labels)]
    for frame in application.inputs():
        step = 1 + (1 << 20) // (1 + len(labels))
        for x in (frame.iloc[start : start + step] for start in range(0, len(frame), step)):
            if len(labels):
                probabilities = model.predict_proba(x)
                pairs = zip(
                    probabilities.argmax(axis=1).tolist(), probabilities.tolist(), strict=True
                )
                rows = [[texts[best], *(f"{p:.7g}" for p in row)] for best, row in pairs]
            else:
                rows = model.predict(x).reshape(len(x), -1).tolist()
            yield pending + _csv(rows)
            pending = b""
    yield pending


def run(arguments: Namespace) -> None:
    require("cli", "siluet predict")
    from siluet.cli.saved import Application

    check_output(arguments.output, arguments.model, arguments.table)
    parts = _predictions(Application(arguments))
    if arguments.output is None:
        sys.stdout.buffer.writelines(parts)
        sys.stdout.buffer.flush()
    else:
        with replacing(arguments.output) as file:
            file.writelines(parts)
