"""A table's columns before they are typed, from a file or from Python."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from siluet.table.cells import Cells, Integers


@dataclass(frozen=True)
class Frame:
    names: list[str]
    columns: list[Cells]
    has_names: bool  # Without them, the names are "column 1" and so on.
    file: str | None = None
    separator: str | None = None
    lines: Integers | None = None  # Where each row is in the file, counted in `unit`s.
    unit: str = "line"
    user: str = "the model"  # Of a table from Python, for a message.
    text_names: list[str] | None = None  # A DataFrame's own, if all are text.

    def __len__(self) -> int:
        return len(self.columns[0])

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        if self.lines is None:
            return f"the row at index {row}"
        return f"{self.unit} {self.lines[row]}"

    def take(self, rows: Integers) -> "Frame":
        if len(rows) == len(self) and (np.diff(rows) == 1).all():
            return self
        lines = None if self.lines is None else self.lines[rows]
        return replace(self, columns=[cells.take(rows) for cells in self.columns], lines=lines)

    def select(self, places: Sequence[int]) -> "Frame":
        names, columns = [self.names[i] for i in places], [self.columns[i] for i in places]
        return replace(self, names=names, columns=columns)


def unnamed(place: int) -> str:
    return f"column {place + 1}"


def distinct_names(header: Iterable[str]) -> list[str]:
    names: dict[str, None] = {}
    for i, cell in enumerate(header):
        name = unicodedata.normalize("NFC", cell) or unnamed(i)
        while name in names:
            name = f"{name} ({unnamed(i)})"
        names[name] = None
    return list(names)


def from_array(array: Any) -> Frame:
    """Of a NumPy matrix, without a copy."""
    return Frame(distinct_names([""] * array.shape[1]), [*map(Cells, array.T)], has_names=False)


def from_dataframe(table: Any) -> Frame | None:
    """Of anything that narwhals knows, lazy or not. None for anything else."""
    import narwhals.stable.v2 as nw
    from narwhals.dependencies import is_pandas_dataframe

    # A pandas column may mix types, and its name may repeat. Arrow would refuse both.
    if is_pandas_dataframe(table):
        names, columns = list(table.columns), [values for _, values in table.items()]
    else:
        frame = nw.from_native(table, pass_through=True)
        if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
            return None
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        too_long = [
            name for name, dtype in frame.schema.items() if dtype in (nw.Int128, nw.UInt128)
        ]
        arrow = frame.with_columns(nw.col(name).cast(nw.String) for name in too_long).to_arrow()
        names, columns = arrow.column_names, arrow.columns
    are_text = all(isinstance(name, str) for name in names)
    return Frame(
        names=distinct_names(map(str, names)),
        columns=[*map(Cells, columns)],
        has_names=True,
        text_names=names if are_text else None,
    )
