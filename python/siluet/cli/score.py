"""Measure a saved model on a table that has its target."""

from argparse import ArgumentParser, Namespace

import numpy as np

from siluet._extras import require
from siluet._text import counted
from siluet.cli import reading, using
from siluet.cli.outputs import add_json_argument


def add_arguments(parser: ArgumentParser) -> None:
    using.add_arguments(parser)
    text = "if its name is not the one in training; may be repeated"
    parser.add_argument("--target", action="append", metavar="COLUMN", help=text)
    add_json_argument(parser)


def run(arguments: Namespace) -> None:
    require("cli", "siluet score")
    from siluet.cli import describing, terminal
    from siluet.cli.applying import Applied
    from siluet.tabular._model import Saved
    from siluet.tabular._scores import score
    from siluet.tabular._targets import Classes

    model, threads = Saved.read(arguments.model).model, using.threads(arguments)
    classes = model.targets if isinstance(model.targets, Classes) else None
    needed = 1 if classes else model.targets.outputs
    if len(arguments.target or model.schema.targets) != needed:
        raise ValueError(f"name the model's {counted(needed, 'target')} with --target")
    with reading.open_for(model.schema, arguments.table, arguments) as source:
        applied = Applied(model.schema, source, arguments, arguments.ignore)
        parts = [
            (rows.y, model.predict(rows.values, range(len(rows)), threads))
            for rows in applied.labelled(classes, arguments.target)
        ]
        remarks = applied.remarks()
    y, predictions = map(np.concatenate, zip(*parts, strict=True))
    if classes and (new := int(np.sum(y == classes.outputs))):
        if new == len(y):
            raise ValueError(f"the target in {source.name} has none of the model's classes")
        remarks.append(
            f"Counted {counted(new, 'row')} as wrong whose class the model does not have."
        )
    scores = score(model.targets, y, predictions)

    if arguments.json:
        own = (
            "rows",
            "metric",
            "score",
            "constant_guess",
            "auc",
            "log_loss",
            "recall",
            "by_target",
        )
        facts = {name: getattr(scores, name) for name in own}
        terminal.print_json(facts | {"file": source.facts, "remarks": remarks})
        return
    title = scores.metric[0].upper() + scores.metric[1:]
    lines = describing.score_lines(title, scores, counted(scores.rows, "row"), model.schema)
    terminal.print_lines(source.description(), *remarks, *lines)
