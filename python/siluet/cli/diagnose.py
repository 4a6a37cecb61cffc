"""Show a network's variance, gradient and dead units by depth, and advise."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from siluet._catalog import whole
from siluet._core import network
from siluet._extras import require
from siluet.cli import settings
from siluet.cli.choice import flag
from siluet.cli.outputs import add_json_argument, add_report_argument, check_output
from siluet.cli.reading.options import ReadOptions

if TYPE_CHECKING:
    from siluet.tabular import Diagnosis

_DEPTH, _WIDTH = 32, 256
_SAMPLED_ROWS = 4096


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
    ReadOptions.add_arguments(parser)


def _of_saved(arguments: Namespace) -> _Result:
    for name in ("depth", "width", *settings.ARCHITECTURE):
        if getattr(arguments, name, None) is not None:
            raise ValueError(f"{flag(name)} is for a new network; {arguments.model} has its own")
    if arguments.table is None:
        raise ValueError("a saved model is diagnosed on a table: siluet diagnose MODEL TABLE")
    import pandas as pd

    from siluet.cli.saved import Application

    application = Application(arguments)
    table = application.table
    if table.rows < 2:
        raise ValueError(f"{table.path} has too few rows to have a variance")
    stride = 1 + table.rows // _SAMPLED_ROWS
    rows = pd.concat(frame.iloc[::stride].copy() for frame in application.inputs())
    model = application.model.set_params(random_state=arguments.random_state)
    title = f"{arguments.model.name} on {table.path.name}"
    return _Result(title, model.diagnose(rows), [table.description(), *table.omissions()])


def _of_described(arguments: Namespace) -> _Result:
    from siluet.tabular import SNNRegressor

    given, depth, width = settings.given(arguments), arguments.depth, arguments.width
    if "hidden_layer_sizes" not in given:
        layers = whole("--depth", _DEPTH if depth is None else depth, 1, network.MOST_LAYERS)
        given["hidden_layer_sizes"] = [_WIDTH if width is None else width] * layers
    elif (depth, width) != (None, None):
        raise ValueError("give either --hidden, or --depth and --width")
    model = SNNRegressor(**given)
    title = f"{len(given['hidden_layer_sizes'])} layers of {model.activation} on random input"
    return _Result(title, model.diagnose(), [])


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
        report.write(arguments.report, page, partial(figures.signal, diagnosis))
