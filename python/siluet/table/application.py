"""A schema, applied to a table that may come in several frames."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from siluet._text import counted, quoted
from siluet.table.cells import Floats, Integers
from siluet.table.columns import Category, Date, Number
from siluet.table.columns.category import ABSENT
from siluet.table.frame import Frame
from siluet.table.names import match
from siluet.table.schema import Hints, Schema
from siluet.table.ways import refuse_strays

# An array for each used input: numbers, seconds since 1970, or a category's codes.
Values: TypeAlias = list[NDArray[Any]]

_MANY_VALUES = 50
_ALMOST_NONE = 0.05


@dataclass
class Change:
    """How one column differs from the training table's."""

    usual_missing_share: float
    present: int = 0
    unseen: int = 0
    missing: int = 0
    outside: int = 0
    far_outside: int = 0  # By more than the width of the range.
    example: str = ""  # Of an unseen level.

    @property
    def newly_missing(self) -> int:
        """Where training had missing cells too, those beyond what chance explains."""
        rows = self.present + self.missing
        expected = self.usual_missing_share * rows
        chance = 3 + 4 * math.sqrt(expected) + _ALMOST_NONE * rows if expected else 0
        return round(self.missing - expected) if self.missing > expected + chance else 0

    def __str__(self) -> str:
        parts = (
            self.unseen and f"{counted(self.unseen, 'unseen level')}, such as {self.example}",
            self.newly_missing and f"{self.newly_missing:,} newly missing",
            self.outside and f"{counted(self.outside, 'value')} outside the training range",
        )
        return "; ".join(part for part in parts if part)

    @property
    def is_slight(self) -> bool:
        """Whether any sample of the same population would differ as much."""
        is_few = self.outside <= _ALMOST_NONE * self.present
        return is_few and not (self.unseen or self.newly_missing or self.far_outside)

    def count_quantities(self, column: Number | Date, values: Floats) -> None:
        missing = int(np.count_nonzero(np.isnan(values)))
        self.present += len(values) - missing
        self.missing += missing
        lowest = -np.inf if column.lowest is None else column.lowest
        highest = np.inf if column.highest is None else column.highest
        with np.errstate(over="ignore"):  # Beside float32 values, the ends are float32 too.
            outside = values[(values < lowest) | (values > highest)].astype(np.float64)
        width = highest - lowest
        self.outside += len(outside)
        self.far_outside += int(np.sum((outside < lowest - width) | (outside > highest + width)))

    def count_levels(self, column: Category, codes: Integers) -> None:
        missing = int(np.count_nonzero(codes == ABSENT))
        self.present += len(codes) - missing
        self.missing += missing
        self.unseen += int(np.count_nonzero(codes == len(column.levels)))


class Application:
    def __init__(self, schema: Schema, hints: Hints, ignored: Collection[str] = ()) -> None:
        """Inputs that are `ignored` are taken for missing, and need not be there."""
        self._schema, self._ways = schema, hints.ways()
        self.marks = [*schema.na, *hints.marks]
        self._columns = {name: c for name, c in schema.used.items() if name not in ignored}
        self._changes = {name: Change(c.missing_share) for name, c in self._columns.items()}
        self._places: dict[str, int] | None = None
        self._file: str | None = None

    def quantities(self, frame: Frame, columns: Mapping[int, Number | Date]) -> dict[int, Floats]:
        """The values of the columns at these places."""
        readings = {i: (c, c.read(frame.columns[i], self.marks)) for i, c in columns.items()}
        self._ways.observe(readings.values())
        separators = {frame.separator, self._schema.separator} - {None}
        values = {}
        for place, (column, reading) in readings.items():
            refuse_strays(frame, place, column, reading)
            saved = None if isinstance(column, Number) and len(separators) > 1 else column.way
            if not saved and len(reading.doubts):  # As the cell would be read if it stood alone.
                text = frame.columns[place].text_at(int(reading.doubts[0]))
                saved = column.usual_way(text, frame.separator)
            way = self._ways.settle(frame, place, column, reading, saved)
            values[place] = column.values(reading, way, self.marks)
        return values

    def values(self, frame: Frame) -> Values:
        if self._places is None:
            self._places, self._file = match(frame, self._schema, list(self._columns)), frame.file
        places = self._places
        quantities = self.quantities(
            frame, {places[n]: c for n, c in self._columns.items() if isinstance(c, Number | Date)}
        )
        values: Values = []
        for name, column in self._schema.used.items():
            if name not in self._columns:
                values.append(np.full(len(frame), ABSENT if column.kind == "category" else np.nan))
            elif isinstance(column, Number | Date):
                values.append(quantities[places[name]])
                self._changes[name].count_quantities(column, values[-1])
            else:
                cells, change = frame.columns[places[name]], self._changes[name]
                values.append(column.read(cells, self.marks))
                change.count_levels(column, values[-1])
                if change.unseen and not change.example:
                    change.example = quoted(cells.text_at(int(values[-1].argmax())))
        return values

    def changes(self) -> dict[str, Change]:
        """Of the columns that differ, in all frames so far. One past recognition is an error."""
        for name, change in self._changes.items():
            column, known = self._columns[name], change.present - change.unseen
            is_lost = change.present >= _MANY_VALUES and known < _ALMOST_NONE * change.present
            if isinstance(column, Category) and is_lost and not column.is_open:
                cure = "give --ignore" if self._file else "fill it with None"
                raise ValueError(
                    f"column {quoted(name)} has {change.example} and other levels that training "
                    f"never saw, in {change.unseen:,} of {change.present:,} cells; it had "
                    f"{quoted(column.levels[0])}, for one. Spell them as in training, or {cure} "
                    "to do without the column"
                )
        return {name: change for name, change in self._changes.items() if str(change)}
