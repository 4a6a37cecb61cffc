"""Train a self-normalizing network on a table, and save it."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from siluet._extras import require
from siluet.cli import learning, settings
from siluet.cli.outputs import check_output


def add_arguments(parser: ArgumentParser) -> None:
    learning.add_arguments(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL")
    settings.add_arguments(parser, settings.ALL)


def _columns(problem: Any, model: Any) -> list[dict[str, Any]]:
    found = dict(zip(problem.x.columns, model.columns_, strict=True))
    columns = []
    for i, name in enumerate(problem.table.names):
        if name not in found:
            is_target = i == problem.target
            columns.append(
                {
                    "name": name,
                    "use": "target" if is_target else "unused",
                    "note": "" if is_target else "as asked",
                }
            )
            continue
        column, missing = found[name], int(problem.x[name].isna().sum())
        notes = (
            [column.reason] if column.kind == "unused" else [f"{missing:,} missing"] * (missing > 0)
        )
        if column.kind == "category":
            notes.insert(0, f"{len(column.levels)} levels")
            notes += ["some of them numbers"] * problem.table.has_some_numbers(i)
        columns.append({"name": name, "use": column.kind, "note": ", ".join(notes)})
    return columns


def _verdict(validation: Any) -> str:
    if validation is None:
        return "No rows were held out, so there is no validation score."
    form = ".1%" if validation.metric == "accuracy" else ",.6g"
    return (
        f"Validation {validation.metric}: {validation.score:{form}} on {validation.rows:,} held-out rows; "
        f"a constant guess gets {validation.constant_guess:{form}}."
    )


def run(arguments: Namespace) -> None:
    require("cli", "siluet fit")
    from siluet.cli import terminal
    from siluet.cli.problem import Problem
    from siluet.cli.saved import notes_of

    check_output(arguments.output, arguments.table)
    with terminal.progress() as show:
        problem = Problem.read(arguments)
        model = problem.estimator(arguments)

        def on_epoch(e: Any) -> None:
            text = f"Network {e.network + 1} of {e.networks}, epoch {e.epoch}, loss {e.training_loss:.3f}"
            show(text, e.network * model.max_epochs + e.epoch, e.networks * model.max_epochs)

        model.fit(problem.x, problem.y, on_epoch=on_epoch)
    model.save(arguments.output, notes=notes_of(problem))

    columns, validation = _columns(problem, model), model.validation_
    if arguments.json:
        return terminal.print_json(
            {
                **problem.facts(),
                "classes": getattr(model, "classes_", None),
                "columns": columns,
                "best_epochs": [best.epoch for best in model.best_epochs_],
                "validation": validation and validation._asdict(),
                "model": str(arguments.output),
            }
        )
    for line in problem.summary():
        terminal.print_text(line)
    uses = [
        [c["name"], "left out" if c["use"] == "unused" else c["use"], c["note"]] for c in columns
    ]
    terminal.print_table(["Column", "Use", "Note"], uses)
    terminal.print_text(_verdict(validation))
    return terminal.print_text(f"Saved {arguments.output}.")
