"""Settles whether 1,234 has decimals and whether 01/02/2024 is in January, or says that it cannot.

The user's option comes first, and then the way that was saved in training. Without either, the
column's other cells decide, and then the other columns. A table that contradicts the saved way is
refused as soon as one of its cells could be misread, so no cell's value depends on its neighbours.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from siluet._text import quoted
from siluet.table.columns.quantity import Quantity, Reading
from siluet.table.frame import Frame


class DoubtError(ValueError):
    pass


def _about(frame: Frame, place: int, row: int) -> str:
    cell = f"{quoted(frame.columns[place].text_at(row))} in column {quoted(frame.names[place])}"
    return f"{frame.file}, {frame.place(row)}: {cell}" if frame.file else cell


def refuse_strays(frame: Frame, place: int, column: Quantity, reading: Reading) -> None:
    if len(reading.strays) == 0:
        return
    row = int(reading.strays[0])
    if frame.file:
        cure = "correct it, or see --na and --categorical"
        raise ValueError(f"{_about(frame, place, row)} is not a {column.kind}; {cure}")
    raise ValueError(
        f"column {frame.names[place]!r} holds {column.kind}s, but has "
        f"{quoted(frame.columns[place].text_at(row))} in {frame.place(row)}: "
        "correct it, or train with the column as dtype 'category'"
    )


class Ways:
    """Of one table, which may come in several frames."""

    def __init__(self, given: Mapping[str, str | None]) -> None:
        self._given = given  # By the kind of column.
        self._shown: defaultdict[str, set[str]] = defaultdict(set)  # By kind, in any column.
        self._settled: dict[int, str] = {}  # By a column's place.
        self._first_doubt: dict[str, str] = {}
        self._contradicted: set[str] = set()

    def observe(self, readings: Iterable[tuple[Quantity, Reading]]) -> None:
        for column, reading in readings:
            self._shown[column.kind] |= reading.shown

    def settle(
        self, frame: Frame, place: int, column: Quantity, reading: Reading, saved: str | None = None
    ) -> str | None:
        """None if nothing shows a way, and no cell needs one."""
        kind = column.kind
        if given := self._given.get(kind):
            return given
        shown = reading.shown or self._shown[kind]
        way = saved or self._settled.get(place) or (min(shown) if len(shown) == 1 else None)
        about = None
        if len(reading.doubts):
            row = int(reading.doubts[0])
            about = _about(frame, place, row)
            self._first_doubt.setdefault(kind, about)
            if not (way or reading.shown):
                way = column.usual_way(frame.columns[place].text_at(row), frame.separator)
        if way:
            self._settled[place] = way
            if reading.shown - {way}:
                self._contradicted.add(kind)

        if about and not way:
            raise self._doubt(frame, column, about, "")
        if kind in self._contradicted and kind in self._first_doubt:
            cause = ", and other cells are written unlike the training table or the first rows"
            raise self._doubt(frame, column, self._first_doubt[kind], cause)
        return way

    @staticmethod
    def _doubt(frame: Frame, column: Quantity, about: str, cause: str) -> DoubtError:
        cure = f"convert the column to {column.kind}s"
        if frame.file:
            cure = f"say which with {column.option} {column.ways[1]} or {column.ways[0]}"
        return DoubtError(f"{about} {column.doubt}{cause}; {cure}")
