"""Train a self-normalizing network on a table, and save it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from siluet._extras import require
from siluet.cli import learning, settings
from siluet.cli.outputs import check_output

if TYPE_CHECKING:
    from siluet.cli.problem import Problem
    from siluet.tabular import Epoch


class ColumnUse(NamedTuple):
    name: str
    use: str
    note: str


def add_arguments(parser: ArgumentParser) -> None:
    learning.add_arguments(parser)
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")
    settings.add_arguments(parser, settings.ALL)


def _note(column: Any, missing: int) -> str:
    if column.kind == "unused":
        return str(column.reason)
    notes = []
    if column.kind == "category":
        notes.append(f"{len(column.levels)} levels")
    if missing:
        notes.append(f"{missing:,} missing")
    return ", ".join(notes)


def _uses(problem: Problem, model: Any) -> list[ColumnUse]:
    uses = {name: ColumnUse(name, "unused", "as asked") for name in problem.table.names}
    uses[problem.target_name] = ColumnUse(problem.target_name, "target", "")
    for (name, missing), column in zip(problem.x.isna().sum().items(), model.columns_, strict=True):
        uses[name] = ColumnUse(name, column.kind, _note(column, missing))
    return list(uses.values())


def _verdict(validation: Any) -> str:
    if validation is None:
        return "No rows were held out, so there is no validation score."
    form = ".1%" if validation.metric == "accuracy" else ",.6g"
    score = f"{validation.score:{form}} on {validation.rows:,} held-out rows"
    guess = f"a constant guess gets {validation.constant_guess:{form}}"
    return f"Validation {validation.metric}: {score}; {guess}."


def _facts(problem: Problem, model: Any) -> dict[str, Any]:
    return {
        **problem.facts(),
        "classes": getattr(model, "classes_", None),
        "columns": [use._asdict() for use in _uses(problem, model)],
        "best_epochs": [best.epoch for best in model.best_epochs_],
        "validation": model.validation_ and model.validation_._asdict(),
    }


def run(arguments: Namespace) -> None:
    require("cli", "siluet fit")
    check_output(arguments.output, arguments.table)
    from siluet.cli import terminal
    from siluet.cli.problem import Problem
    from siluet.cli.saved import notes_of

    with terminal.progress() as show:
        problem = Problem.read(arguments)
        model = problem.estimator(arguments)

        def on_epoch(now: Epoch) -> None:
            stage = f"Network {now.network + 1} of {now.networks}, epoch {now.epoch}"
            done = now.network * model.max_epochs + now.epoch
            show(f"{stage}, loss {now.training_loss:.3f}", done, now.networks * model.max_epochs)

        model.fit(problem.x, problem.y, on_epoch=on_epoch)
    model.save(arguments.output, notes=notes_of(problem))

    if arguments.json:
        terminal.print_json(_facts(problem, model) | {"model": str(arguments.output)})
        return
    uses = _uses(problem, model)
    rows = [(name, use.replace("unused", "left out"), note) for name, use, note in uses]
    terminal.print_lines(*problem.summary())
    terminal.print_table(["Column", "Use", "Note"], rows, words=3)
    terminal.print_lines(_verdict(model.validation_), f"Saved {arguments.output}.")
