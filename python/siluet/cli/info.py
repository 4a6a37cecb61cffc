"""Describe a saved model; or show the version, the instruction set and the number of threads."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import siluet
from siluet._extras import require
from siluet._text import counted, listed, shortened
from siluet.cli.outputs import add_json_argument


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, nargs="?", metavar="MODEL")
    add_json_argument(parser)


def _describe(arguments: Namespace) -> None:
    require("cli", "siluet info MODEL")
    from siluet.cli import describing, terminal
    from siluet.tabular._model import Saved

    model, _, notes = Saved.read(arguments.model)
    schema, settings, document = model.schema, model.settings, model.to_stored()[0]
    labels = document["targets"].get("labels")
    ranges = {name: describing.range_of(column) for name, column in schema.inputs.items()}
    uses = describing.uses_of(schema, ranges)
    parameters = sum(network.parameters.size for network in model.networks)
    if arguments.json:
        facts = {key: document[key] for key in ("task", "settings", "schema", "validation")}
        facts |= {"targets": list(schema.targets), "classes": labels, "notes": notes}
        facts |= {"columns": [use._asdict() for use in uses], "networks": len(model.networks)}
        terminal.print_json(facts | {"parameters": parameters})
        return

    task = document["task"]
    if labels:
        task += f", {len(labels)} classes: {listed([shortened(str(label)) for label in labels])}"
    widths = ", ".join(map(str, settings.hidden_layer_sizes)) or "none"
    terminal.print_lines(
        f"Target: {', '.join(schema.targets) or 'unnamed'} ({task}).",
        f"{counted(len(model.networks), settings.activation + ' network')} with hidden layers of "
        f"{widths}, and {parameters:,} parameters in all.",
        *([f"Missing values are marked {listed(schema.na)}."] if schema.na else []),
    )
    terminal.print_table(*describing.cells_of(uses), words=3)
    if model.validation:
        terminal.print_lines(*describing.validation_lines(model.validation, schema))


def run(arguments: Namespace) -> None:
    if arguments.model:
        return _describe(arguments)
    if arguments.json:
        raise ValueError("--json describes a model: siluet info MODEL --json")
    target, threads = siluet.get_target(), siluet.get_num_threads()
    return print(f"version: {siluet.__version__}\ntarget: {target}\nthreads: {threads}")
