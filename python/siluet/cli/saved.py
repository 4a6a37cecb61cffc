"""A saved model, and its columns in another table."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from siluet.cli.problem import Problem
from siluet.cli.reading.options import ReadOptions
from siluet.cli.reading.table import Table
from siluet.cli.text import quoted
from siluet.tabular import load
from siluet.tabular._columns import Category, unnamed


class TrainingTable(NamedTuple):
    """What a later table is matched with. It is kept in the model's notes."""

    names: list[str]
    target: int | None
    has_header: bool
    spellings: dict[str, str | None]


def notes_of(problem: Problem) -> dict[str, Any]:
    table = problem.table
    training = TrainingTable(table.names, problem.target, table.has_header, table.habits)
    return {"table": training._asdict()}


def _places_by_position(table: Table, training: TrainingTable) -> dict[str, int]:
    without_target = [name for i, name in enumerate(training.names) if i != training.target]
    for names in (training.names, without_target):
        if len(names) == len(table.names):
            return {name: i for i, name in enumerate(names)}
    needed = str(len(without_target))
    if training.target is not None:
        needed += f" or, with the target, {len(training.names)}"
    raise ValueError(
        f"{table.path} has {len(table.names)} columns; "
        f"matched by position, the model needs {needed}"
    )


def _places(table: Table, training: TrainingTable, names: list[str]) -> dict[str, int]:
    if not (table.has_header and training.has_header):
        places = _places_by_position(table, training)
    else:
        places = {name: i for name in names if (i := table.find(name)) is not None}
    if absent := [name for name in names if name not in places]:
        more = f", and {len(absent) - 1} more" if len(absent) > 1 else ""
        lacking = f"lacks the model's column {quoted(absent[0])}{more}"
        raise ValueError(f"{table.path} {lacking}: {table.hint(absent[0])}")
    return {name: places[name] for name in names}


class Application:
    """A model, applied to a table."""

    def __init__(self, arguments: Namespace) -> None:
        self.model = model = load(arguments.model)
        self._is_named = hasattr(model, "feature_names_in_")
        numbered = map(unnamed, range(model.n_features_in_))
        self._inputs = list(getattr(model, "feature_names_in_", numbered))
        training = self._training_table()

        columns = dict(zip(self._inputs, model.columns_, strict=True))
        categories = [column for column in columns.values() if isinstance(column, Category)]
        self.table = Table(
            arguments.table,
            ReadOptions.from_arguments(arguments),
            names=training.names,
            levels=[level for column in categories for level in column.levels],
            habits=training.spellings,
        )
        used = [name for name, column in columns.items() if column.kind != "unused"]
        self._places = _places(self.table, training, used)
        self._kinds = {place: columns[name].kind for name, place in self._places.items()}

    def _training_table(self) -> TrainingTable:
        notes = self.model.notes_.get("table")
        if isinstance(notes, dict) and notes.keys() == set(TrainingTable._fields):
            return TrainingTable(**notes)
        return TrainingTable(self._inputs, None, self._is_named, {})  # it was saved from Python

    def inputs(self) -> Iterator[pd.DataFrame]:
        """The table's rows as the model takes them, a chunk at a time."""
        for chunk in self.table.chunks(self._kinds):
            used = {name: chunk[place] for name, place in self._places.items()}
            frame = pd.DataFrame(dict.fromkeys(self._inputs, np.nan) | used, chunk.index)
            if not self._is_named:
                frame.columns = range(len(self._inputs))
            yield frame
