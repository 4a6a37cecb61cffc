"""Show a network's variance, gradient and dead units by depth, and advise."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from siluet._catalog import whole
from siluet._core import network
from siluet._extras import require
from siluet.cli import reading, settings
from siluet.cli.choice import flag
from siluet.cli.outputs import add_json_argument, add_report_argument, check_output

if TYPE_CHECKING:
    from siluet.tabular import Diagnosis

_DEPTH, _WIDTH = 32, 256
_SAMPLED_ROWS = 1024


class _Result(NamedTuple):
    title: str
    diagnosis: Diagnosis
    notes: list[str]


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, nargs="?", metavar="MODEL", help="without one, a new network is tried")
    add("table", type=Path, nargs="?", metavar="TABLE", help="rows to pass through MODEL")
    add("--depth", type=int, metavar="N", help=f"a new network's hidden layers ({_DEPTH})")
    add("--width", type=int, metavar="N", help=f"units in each ({_WIDTH})")
    add_json_argument(parser)
    add_report_argument(parser)
    settings.add_arguments(parser, [*settings.ARCHITECTURE, "random_state"])
    reading.add_arguments(parser)


def _of_saved(arguments: Namespace) -> _Result:
    for name in ("depth", "width", *settings.ARCHITECTURE):
        if getattr(arguments, name, None) is not None:
            raise ValueError(f"{flag(name)} is for a new network; {arguments.model} has its own")
    if arguments.table is None:
        raise ValueError("a saved model is diagnosed on a table: siluet diagnose MODEL TABLE")
    import numpy as np

    from siluet.cli.applying import Applied
    from siluet.tabular._diagnosis import diagnose_model
    from siluet.tabular._model import Saved
    from siluet.tabular._options import generator

    model, random = Saved.read(arguments.model).model, generator(arguments)
    with reading.open_for(model.schema, arguments.table, arguments) as source:
        applied = Applied(model.schema, source, arguments)
        # The rows with the lowest random keys are an even sample of a stream of any length.
        keys, sample = np.empty(0), None
        for frame in source.frames():
            values = applied.application.values(frame)
            if sample is not None:
                values = [np.concatenate(pair) for pair in zip(sample, values, strict=True)]
            keys = np.concatenate([keys, random.random(len(frame))])
            rows = keys.argsort()[:_SAMPLED_ROWS]
            keys, sample = keys[rows], [column[rows] for column in values]
    if sample is None or len(keys) < 2:
        raise ValueError(f"{source.name} has too few rows to have a variance")
    title = f"{arguments.model.name} ({model.settings.activation}) on {Path(source.name).name}"
    diagnosis = diagnose_model(model, sample, len(keys), None, random, initial=False)
    return _Result(title, diagnosis, [source.description(), *applied.remarks()])


def _of_described(arguments: Namespace) -> _Result:
    from siluet.tabular._diagnosis import diagnose_on_noise
    from siluet.tabular._options import Parameters, generator

    given, depth, width = settings.given(arguments), arguments.depth, arguments.width
    if "hidden_layer_sizes" not in given:
        layers = whole("--depth", _DEPTH if depth is None else depth, 1, network.MOST_LAYERS)
        given["hidden_layer_sizes"] = [_WIDTH if width is None else width] * layers
    elif (depth, width) != (None, None):
        raise ValueError("give either --hidden, or --depth and --width")
    chosen = Parameters(**given)
    title = f"{len(given['hidden_layer_sizes'])} layers of {chosen.activation} on random input"
    return _Result(title, diagnose_on_noise(chosen, generator(chosen)), [])


def _facts(diagnosis: Diagnosis) -> dict[str, Any]:
    layers = [layer._asdict() for layer in diagnosis.layers]
    return {"layers": layers, "problems": diagnosis.problems, "advice": diagnosis.advice}


def run(arguments: Namespace) -> None:
    require("cli", "siluet diagnose")
    check_output(arguments.report, arguments.model, arguments.table)
    from siluet.cli import terminal

    title, diagnosis, notes = _of_saved(arguments) if arguments.model else _of_described(arguments)
    if arguments.json:
        terminal.print_json(_facts(diagnosis))
    else:
        terminal.print_lines(title, *notes)
        terminal.print_table(*diagnosis.cells(), words=1)
        terminal.print_lines(*diagnosis.advice)
    if arguments.report:
        from siluet.cli import figures, report

        page = report.Page(title, diagnosis.advice, diagnosis.cells(), words=1, notes=notes)
        report.write(arguments.report, page, partial(figures.signal, diagnosis, title))
