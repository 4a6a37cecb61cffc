"""From records of text to the data's columns, without titles, headers, totals or blank lines."""

from collections.abc import Callable, Iterator
from itertools import chain, compress, islice
from typing import Any

import numpy as np
import pyarrow as pa

from siluet.table.cells import Integers
from siluet.table.delimited import Records, Row
from siluet.table.layout import Expected, count_footer, find_layout

MOST_COLUMNS = 16384

_HEAD_RECORDS = 200
_HEAD_CELLS = 1 << 16
_WAITING_ROWS = 8
_CHUNK_CELLS = 1 << 19
_FEWEST_CHUNK_ROWS = 128

Chunk = tuple[list[pa.Array], Integers]  # The columns, and where each row is in the file.


def chunk_rows(width: int) -> int:
    return max(_CHUNK_CELLS // width, _FEWEST_CHUNK_ROWS)


def check_width(name: str, width: int) -> None:
    if width > MOST_COLUMNS:
        raise ValueError(f"{name} has {width} columns, but the limit is {MOST_COLUMNS}")


def _is_filled(row: Row) -> bool:
    return any(map(str.strip, row))


def _last_filled(rows: list[Row], among: range) -> list[int]:
    return sorted(islice((i for i in reversed(among) if _is_filled(rows[i])), _WAITING_ROWS))


class Grid:
    def __init__(
        self,
        read: Callable[[int], Records],
        name: str,
        has_header: bool | None,
        expected: Expected,
        ragged_hint: str = "",
    ) -> None:
        self._read, self._name, self._ragged_hint = read, name, ragged_hint
        rows, lines = self._head()
        filled = [i for i, row in enumerate(rows) if _is_filled(row)]
        if not filled:
            raise ValueError(f"{name} is empty")
        layout = find_layout([rows[i] for i in filled], has_header, expected)
        self.header, self.width = layout.header, layout.width
        above = filled[: layout.titles + bool(self.header)]
        self._header_cells = rows[above[-1]] if self.header else None
        self._first_rows = [rows[i] for i in filled[len(above) :]]
        start = above[-1] + 1 if above else 0
        self._waiting = Records(rows[start:], lines[start:])
        self.left_out: dict[str, list[int]] = {
            "title_lines": [lines[i] for i in above[: layout.titles]],
            "repeated_header_lines": [],
            "total_lines": [],
        }

    def _head(self) -> tuple[list[Row], list[int]]:
        rows: list[Row] = []
        lines: list[int] = []
        filled = cells = 0
        while filled < _HEAD_RECORDS and (filled < 12 or cells < _HEAD_CELLS):
            record = self._read(1)
            if not record.rows:
                break
            check_width(self._name, len(row := record.rows[0]))
            rows.append(row)
            lines.extend(record.lines)
            filled, cells = filled + _is_filled(row), cells + len(row)
        return rows, lines

    def _fitted(self, row: Row, line: int) -> Row | None:
        """None for a blank line. A line of separators alone is a row of missing values."""
        if len(row) == self.width:
            return row
        if not _is_filled(row):
            return [""] * self.width if len(row) > 1 else None
        if len(row) > self.width and not _is_filled(row[self.width :]):
            return row[: self.width]
        others = "the header has" if self.header else "the other rows have"
        raise ValueError(
            f"{self._name}, line {line}: it has {len(row)} cell{'s' * (len(row) > 1)}, "
            f"but {others} {self.width}{self._ragged_hint}"
        )

    def _chunk(self, rows: list[Row], lines: list[int]) -> Chunk:
        if self._header_cells in rows:
            is_data = [row != self._header_cells for row in rows]
            self.left_out["repeated_header_lines"] += compress(lines, np.logical_not(is_data))
            rows, lines = [*compress(rows, is_data)], [*compress(lines, is_data)]
        if {*map(len, rows)} != {self.width}:
            fitted = [*map(self._fitted, rows, lines)]
            rows, lines = [*filter(None, fitted)], [*compress(lines, fitted)]
        cells = pa.array([*chain.from_iterable(rows)], pa.large_string())
        starts = np.arange(0, len(cells), self.width)
        return [cells.take(starts + i) for i in range(self.width)], np.array(lines, np.int64)

    def chunks(self) -> Iterator[Chunk]:
        """At least one. The last filled rows wait, since they may be a footer, or end the data."""
        rows, lines = self._waiting.rows, list(self._waiting.lines)
        last = _last_filled(rows, range(len(rows)))
        while True:
            more = self._read(chunk_rows(self.width))
            rows += more.rows
            lines += more.lines
            last += _last_filled(rows, range(len(rows) - len(more.rows), len(rows)))
            del last[:-_WAITING_ROWS]
            if len(more.rows) < chunk_rows(self.width):
                break
            if last and (ready := last[0]) > 0:
                yield self._chunk(rows[:ready], lines[:ready])
                rows, lines, last = rows[ready:], lines[ready:], [i - ready for i in last]
        data = len(last) - count_footer([rows[i] for i in last[1:]], self._first_rows)
        self.left_out["total_lines"] += [lines[i] for i in last[data:]]
        end = last[data - 1] + 1 if data else 0
        yield self._chunk(rows[:end], lines[:end])

    @property
    def facts(self) -> dict[str, Any]:
        return {"header": bool(self.header), **self.left_out}
