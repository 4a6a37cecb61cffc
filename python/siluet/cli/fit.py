"""Train a self-normalizing network on a table, and save it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from siluet._extras import require
from siluet.cli import learning, settings
from siluet.cli.outputs import check_output

if TYPE_CHECKING:
    from siluet.tabular import Epoch
    from siluet.tabular._rows import Problem


def add_arguments(parser: ArgumentParser) -> None:
    learning.add_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")
    settings.add_arguments(parser, settings.ALL)


def _missing_notes(problem: Problem) -> dict[str, str]:
    pairs = zip(problem.schema.used, problem.rows.values, strict=True)
    counts = {n: np.sum(np.isnan(v) if v.dtype.kind == "f" else v < 0) for n, v in pairs}
    return {name: f"{count:,} missing" for name, count in counts.items() if count}


def run(arguments: Namespace) -> None:
    require("cli", "siluet fit")
    check_output(arguments.output, arguments.table, arguments.validation)
    from siluet.cli import describing, terminal
    from siluet.cli.problem import TrainingFile
    from siluet.tabular._fitting import fit
    from siluet.tabular._model import Saved

    with terminal.progress() as show:
        file = TrainingFile.read(arguments)
        chosen = file.settings(arguments)

        def on_epoch(now: Epoch) -> None:
            stage = f"Network {now.network + 1} of {now.networks}, epoch {now.epoch}"
            done = now.network * chosen.max_epochs + now.epoch
            show(f"{stage}, loss {now.training_loss:.3f}", done, now.networks * chosen.max_epochs)

        model = fit(chosen, file.problem, on_epoch).model
    Saved(model, list(model.schema.inputs), {}).write(arguments.output)

    uses = describing.uses_of(model.schema, _missing_notes(file.problem))
    if arguments.json:
        facts = {
            "classes": getattr(model.targets, "labels", None),
            "columns": [use._asdict() for use in uses],
            "best_epochs": [best.epoch for best in model.best_epochs],
            "validation": model.validation and model.validation._asdict(),
            "model": str(arguments.output),
        }
        terminal.print_json(file.facts() | facts)
        return
    terminal.print_lines(*file.summary())
    terminal.print_table(*describing.cells_of(uses), words=3)
    verdict = describing.validation_lines(model.validation, model.schema)
    terminal.print_lines(*verdict, f"Saved {arguments.output}.")
