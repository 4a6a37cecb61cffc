"""A schema applied to another file: its rows, its targets, and how it differs from the first."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import numpy as np

from siluet._text import counted, quoted
from siluet.cli import reading
from siluet.table.application import Application
from siluet.table.columns import Number
from siluet.table.columns.category import ABSENT
from siluet.table.frame import Frame
from siluet.table.names import find_column, match
from siluet.table.read import Source
from siluet.table.roles import read_labels
from siluet.table.schema import Schema
from siluet.tabular._rows import Rows
from siluet.tabular._targets import Classes


class Applied:
    def __init__(
        self, schema: Schema, source: Source, arguments: Namespace, ignored: list[str] | None = None
    ) -> None:
        self._schema, self._source = schema, source
        inputs = Frame(list(schema.inputs), [], has_names=True, file="the model")
        names = {inputs.names[find_column(inputs, name)] for name in ignored or ()}
        self.application = Application(schema, reading.hints(arguments), names)
        self._rows_without_target = 0

    def _target(self, frame: Frame, places: list[int], classes: Classes | None) -> tuple[Any, Any]:
        """Each row's, and whether it has one."""
        numbers = list(self._schema.targets.values()) or [None] * len(places)
        if classes:
            cells = frame.columns[places[0]]
            codes = read_labels(cells, classes.labels, numbers[0], self.application.marks)
            return codes, codes != ABSENT
        columns = {place: n or Number() for place, n in zip(places, numbers, strict=True)}
        y = np.column_stack([*self.application.quantities(frame, columns).values()])
        if np.isinf(y).any():
            where = frame.place(int(np.isinf(y).any(axis=1).argmax()))
            raise ValueError(f"{frame.file}, {where}: the target is infinite")
        return y, ~np.isnan(y).any(axis=1)

    def labelled(self, classes: Classes | None, targets: list[str] | None = None) -> Iterator[Rows]:
        """The rows that have a target, which is the schema's unless `targets` name others."""
        for frame in self._source.frames():
            places = [find_column(frame, name) for name in targets or ()]
            if {frame.names[place] for place in places} == self._schema.targets.keys():
                places = []  # The model's own names say which is which.
            places = places or [*match(frame, self._schema, list(self._schema.targets)).values()]
            y, is_present = self._target(frame, places, classes)
            self._rows_without_target += int(np.sum(~is_present))
            if is_present.any():
                kept = np.flatnonzero(is_present)
                yield Rows(self.application.values(frame.take(kept)), y[kept])
        if self._rows_without_target == self._source.rows:
            raise ValueError(f"{self._source.name} has no row with a target")

    def remarks(self) -> list[str]:
        """After the last frame. A column that is past recognition is an error."""
        lines = self._source.omissions()
        if rows := self._rows_without_target:
            lines.append(f"Left out {counted(rows, 'row')} whose target is missing.")
        changes = self.application.changes().items()
        return lines + [f"Column {quoted(name)} has {change}." for name, change in changes]
