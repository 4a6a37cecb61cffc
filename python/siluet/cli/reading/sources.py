"""A file's data rows, a chunk at a time: text cells or, from Parquet, its own types.

A chunk's columns are numbered from 0, and its index holds the rows' places in the file.
"""

import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from siluet.cli.reading.delimited import Delimited, Record
from siluet.cli.reading.files import database, is_gzipped, open_bytes
from siluet.cli.reading.layout import Expected, find_layout, is_total
from siluet.cli.reading.options import ReadOptions

_MOST_COLUMNS = 16384
_CHUNK_CELLS = 1 << 19
_HEAD_RECORDS = 200
_DUCKDB_VECTOR_ROWS = 2048
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_WITHOUT_PANDAS_INDEX = r"COLUMNS(lambda c: c NOT SIMILAR TO '__index_level_\d+__')"


def _check_width(path: Path, width: int) -> None:
    if width > _MOST_COLUMNS:
        raise ValueError(f"{path} has {width} columns, but the limit is {_MOST_COLUMNS}")


class TextSource:
    unit = "line"

    def __init__(self, path: Path, options: ReadOptions, expected: Expected) -> None:
        self._file = Delimited(path, options)
        head = list(islice(self._file, _HEAD_RECORDS))
        if not head:
            raise ValueError(f"{path} is empty")
        rows = [record.cells for record in head]
        _check_width(path, max(map(len, rows)))
        titles, self.header, self.width = find_layout(rows, options.header, expected)
        self.separator: str | None = self._file.separator
        self._header_cells = rows[titles] if self.header else None
        self._start = titles + bool(self.header)
        self._first_rows = rows[self._start : -1]
        self.facts: dict[str, Any] = {
            "format": "text",
            "encoding": self._file.encoding,
            "separator": self.separator,
            "header": bool(self.header),
            "title_lines": [record.line for record in head[:titles]],
        }

    def _data_records(self) -> Iterator[Record]:
        """Adds the lines that it leaves out to the facts."""
        repeats, totals, last = [], [], None
        for record in islice(self._file, self._start, None):
            if record.cells == self._header_cells:
                repeats.append(record.line)
                continue
            if last:
                yield last
            last = record
        if last and is_total(last.cells, self._first_rows):
            totals.append(last.line)
        elif last:
            yield last
        self.facts |= {"repeated_header_lines": repeats, "total_lines": totals}

    def _fitted(self, record: Record) -> list[str]:
        line, cells = record
        if len(cells) == self.width:
            return cells
        if len(cells) > self.width and not any(map(str.strip, cells[self.width :])):
            return cells[: self.width]
        others = "the header has" if self.header else "the other rows have"
        raise ValueError(
            f"{self._file.path}, line {line}: it has {len(cells)} cell{'s' * (len(cells) > 1)}, "
            f"but {others} {self.width} (separated by {self.separator!r})"
        )

    def chunks(self) -> Iterator[pd.DataFrame]:
        records = self._data_records()
        while True:
            lines, cells = [], []  # flat, as a list for each row keeps the garbage collector busy
            for record in islice(records, _CHUNK_CELLS // self.width):
                lines.append(record.line)
                cells.extend(self._fitted(record))
            if not lines:
                return
            yield pd.DataFrame(np.array(cells, object).reshape(-1, self.width), lines, dtype=object)


class ParquetSource:
    unit = "row"
    separator = None

    def __init__(self, path: Path) -> None:
        self._path = path
        self.facts: dict[str, Any] = {"format": "parquet", "header": True}
        self.header: list[str] | None = list(next(self._frames()).columns)
        self.width = len(self.header)
        _check_width(path, self.width)

    def _frames(self) -> Iterator[pd.DataFrame]:
        """The first comes even from an empty table, for its names."""
        with database(self._path) as (connection, stand_in):
            if is_gzipped(self._path):
                with open_bytes(self._path) as packed, stand_in.open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
            else:
                stand_in.symlink_to(self._path.resolve())
            query = f"SELECT {_WITHOUT_PANDAS_INDEX} FROM read_parquet(?)"
            frame = connection.execute(query, [str(stand_in)]).fetch_df_chunk(1)
            yield frame
            vectors = 1 + _CHUNK_CELLS // _DUCKDB_VECTOR_ROWS // frame.shape[1]
            while len(frame := connection.fetch_df_chunk(vectors)):
                yield frame

    def chunks(self) -> Iterator[pd.DataFrame]:
        first = 1
        for frame in self._frames():
            frame.columns = pd.RangeIndex(self.width)
            frame.index = pd.RangeIndex(first, first + len(frame))
            first += len(frame)
            frame = frame.dropna(how="all")
            for i in frame.select_dtypes(exclude=["number", "datetime", "datetimetz"]):
                texts = frame[i].astype(object).map(str)
                frame[i] = texts.where(frame[i].notna(), "").astype(object)
            if len(frame):
                yield frame


def open_source(path: Path, options: ReadOptions, expected: Expected) -> TextSource | ParquetSource:
    with open_bytes(path) as file:
        start = file.read(5)
    if start.startswith(_WORKBOOK_SIGNATURES):
        raise ValueError(f"{path} is a workbook or an archive: save the table as CSV")
    if start.startswith(b"PAR1") and start[4:] < b" ":  # else it is a column's name
        return ParquetSource(path)
    return TextSource(path, options, expected)
