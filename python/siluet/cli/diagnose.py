"""Show a network's variance, gradient and dead units by depth, and advise."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from siluet._catalog import whole
from siluet._core import network
from siluet._extras import require
from siluet.cli import settings
from siluet.cli.choice import flag
from siluet.cli.outputs import check_output
from siluet.cli.reading.options import ReadOptions


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        type=Path,
        nargs="?",
        metavar="MODEL",
        help="or else describe a network, to try on random input",
    )
    add("table", type=Path, nargs="?", metavar="TABLE")
    add("--depth", type=int, metavar="N", help="hidden layers (32)")
    add("--width", type=int, metavar="N", help="units in each (256)")
    add("--json", action="store_true", help="print JSON and nothing else")
    add("--report", "--html", "-o", type=Path, metavar="OUT.html", help="write a page with plots")
    settings.add_arguments(parser, [*settings.ARCHITECTURE, "random_state"])
    ReadOptions.add_arguments(parser)


def _of_saved(arguments: Namespace) -> tuple[str, Any]:
    import pandas as pd

    from siluet.cli.saved import Application

    for name in ("depth", "width", *settings.ARCHITECTURE):
        if getattr(arguments, name, None) is not None:
            raise ValueError(
                f"{flag(name)} describes a new network, but {arguments.model} has its own"
            )
    if arguments.table is None:
        raise ValueError("a saved model is diagnosed on a table: siluet diagnose MODEL TABLE")
    application = Application(arguments)
    if application.table.rows < 2:
        raise ValueError(f"{arguments.table} has too few rows to have a variance")
    stride = 1 + application.table.rows // 4096
    rows = pd.concat(frame.iloc[::stride].copy() for frame in application.inputs())
    model = application.model.set_params(random_state=arguments.random_state)
    return f"{arguments.model.name} on {arguments.table.name}", model.diagnose(rows)


def _of_described(arguments: Namespace) -> tuple[str, Any]:
    from siluet.tabular import SNNRegressor

    depth = whole(
        "--depth", 32 if arguments.depth is None else arguments.depth, 1, network.MOST_LAYERS
    )
    sizes = (256 if arguments.width is None else arguments.width,) * depth
    model = SNNRegressor(**{"hidden_layer_sizes": sizes} | settings.given(arguments))
    diagnosis = model.diagnose()
    return f"{len(diagnosis.layers) - 1} layers of {model.activation} on random input", diagnosis


def run(arguments: Namespace) -> None:
    require("cli", "siluet diagnose")
    from siluet.cli import terminal

    check_output(arguments.report, arguments.model, arguments.table)
    title, diagnosis = _of_saved(arguments) if arguments.model else _of_described(arguments)
    if arguments.report:
        from siluet.cli import figures, report

        report.write(
            arguments.report, title, diagnosis.advice, figures.signal(diagnosis), diagnosis.cells()
        )
    if arguments.json:
        layers = [layer._asdict() for layer in diagnosis.layers]
        return terminal.print_json(
            {"layers": layers, "problems": diagnosis.problems, "advice": diagnosis.advice}
        )
    terminal.print_text(title)
    terminal.print_table(*diagnosis.cells())
    for advice in diagnosis.advice:
        terminal.print_text(advice)
    return None
