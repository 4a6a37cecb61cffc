"""A saved model, and its columns in another table."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from siluet.cli.problem import Problem
from siluet.cli.reading.options import ReadOptions
from siluet.cli.reading.table import Table
from siluet.tabular import load
from siluet.tabular._columns import unnamed


def notes_of(problem: Problem) -> dict[str, Any]:
    """What a later table is matched with."""
    table = problem.table
    return {
        "table": {
            "names": table.names,
            "target": problem.target,
            "has_header": table.has_header,
            "spellings": table.spellings,
        }
    }


class Application:
    def __init__(self, arguments: Namespace) -> None:
        self.model = load(arguments.model)
        self._is_named = hasattr(self.model, "feature_names_in_")
        self._inputs = list(
            self.model.feature_names_in_
            if self._is_named
            else map(unnamed, range(self.model.n_features_in_))
        )
        trained = self.model.notes_.get("table") or {
            "names": self._inputs,
            "target": None,
            "has_header": self._is_named,
            "spellings": {},
        }
        used = {
            name: column.kind
            for name, column in zip(self._inputs, self.model.columns_, strict=True)
            if column.kind != "unused"
        }
        self.table = Table(
            arguments.table,
            ReadOptions.from_arguments(arguments),
            trained["names"],
            trained["spellings"],
        )
        places = (
            self._by_name(trained)
            if self.table.has_header and trained["has_header"]
            else self._by_position(trained)
        )
        if absent := [name for name in used if name not in places]:
            more = f", and {len(absent) - 1} more" if len(absent) > 1 else ""
            raise ValueError(
                f"{self.table.path} lacks the model's column {absent[0]!r:.40}{more}: {self.table.hint(absent[0])}"
            )
        self._places = {name: places[name] for name in used}
        self._kinds = {places[name]: kind for name, kind in used.items()}

    def _by_name(self, trained: dict[str, Any]) -> dict[str, int]:
        return {name: i for name in trained["names"] if (i := self.table.find(name)) is not None}

    def _by_position(self, trained: dict[str, Any]) -> dict[str, int]:
        names, width = trained["names"], len(self.table.names)
        without_target = [name for i, name in enumerate(names) if i != trained["target"]]
        for order in (names, without_target):
            if len(order) == width:
                return {name: i for i, name in enumerate(order)}
        counts = " or, with the target, ".join(map(str, sorted({len(without_target), len(names)})))
        raise ValueError(
            f"{self.table.path} has {width} columns; matched by position, the model needs {counts}"
        )

    def inputs(self) -> Iterator[pd.DataFrame]:
        """The table's rows as the model takes them, a chunk at a time."""
        for chunk in self.table.chunks(self._kinds):
            columns = {
                name: chunk[self._places[name]] if name in self._places else np.nan
                for name in self._inputs
            }
            frame = pd.DataFrame(columns, chunk.index)
            yield frame if self._is_named else frame.set_axis(range(frame.shape[1]), axis=1)
