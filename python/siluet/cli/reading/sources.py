"""A file's data rows, a chunk at a time: text cells or, from Parquet, its own types."""

import shutil
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from siluet.cli.reading.delimited import Delimited, Record
from siluet.cli.reading.files import database, open_bytes
from siluet.cli.reading.layout import find_layout
from siluet.cli.reading.options import ReadOptions

MOST_COLUMNS = 16384
_CHUNK_CELLS = 1 << 19


def _checked(path: Path, width: int) -> int:
    if width > MOST_COLUMNS:
        raise ValueError(f"{path} has {width} columns, but the limit is {MOST_COLUMNS}")
    return width


class TextSource:
    unit = "line"

    def __init__(self, path: Path, options: ReadOptions, names: Collection[str]) -> None:
        self._file = Delimited(path, options)
        first = list(islice(self._file, 200))
        if not first:
            raise ValueError(f"{path} is empty")
        _checked(path, max(len(record.cells) for record in first))
        titles, self.header, width = find_layout(
            first, options.header, names, [*map(str.casefold, options.na or [])]
        )
        self.width = len(self.header) if self.header else width
        self.separator: str | None = self._file.separator
        self._skipped = titles + bool(self.header)
        self.facts = {
            "format": "text",
            "encoding": self._file.encoding,
            "separator": self.separator,
            "header": bool(self.header),
            "title_lines": [record.line for record in first[:titles]],
        }

    def _fitted(self, record: Record) -> list[str]:
        line, cells = record
        if len(cells) < self.width or any(map(str.strip, cells[self.width :])):
            raise ValueError(
                f"{self._file.path}, line {line}: it has {len(cells)} cells, but the "
                f"{'header has' if self.header else 'other rows have'} {self.width} (separated by {self.separator!r})"
            )
        return cells[: self.width]

    def chunks(self) -> Iterator[pd.DataFrame]:
        records = islice(self._file, self._skipped, None)
        while chunk := list(islice(records, _CHUNK_CELLS // self.width)):
            rows = [r.cells if len(r.cells) == self.width else self._fitted(r) for r in chunk]
            yield pd.DataFrame(
                np.array(rows, object), [record.line for record in chunk], dtype=object
            )


class ParquetSource:
    unit = "row"
    separator = None

    def __init__(self, path: Path) -> None:
        self._path = path
        self.facts: dict[str, Any] = {"format": "parquet", "header": True}
        self.header: list[str] | None = list(next(self._frames()).columns)
        self.width = _checked(path, len(self.header))

    def _frames(self) -> Iterator[pd.DataFrame]:
        with database(self._path) as (connection, link), open_bytes(self._path) as file:
            if hasattr(file, "raw"):
                link.symlink_to(self._path.resolve())
            else:
                with link.open("wb") as unpacked:
                    shutil.copyfileobj(file, unpacked)
            # pandas stores its index as a column, under this name.
            query = r"SELECT COLUMNS(lambda c: c NOT SIMILAR TO '__index_level_\d+__') FROM read_parquet(?)"
            connection.execute(query, [str(link)])
            yield (frame := connection.fetch_df_chunk(1))
            while len(
                frame := connection.fetch_df_chunk(1 + _CHUNK_CELLS // 2048 // frame.shape[1])
            ):
                yield frame

    def chunks(self) -> Iterator[pd.DataFrame]:
        first = 1
        for frame in self._frames():
            frame.index, frame.columns = (
                pd.RangeIndex(first, first + len(frame)),
                pd.RangeIndex(self.width),
            )
            first += len(frame)
            frame = frame.dropna(how="all")
            for i in frame.select_dtypes(exclude=["number", "datetime", "datetimetz"]):
                frame[i] = (
                    frame[i].astype(object).map(str).where(frame[i].notna(), "").astype(object)
                )
            if len(frame):
                yield frame


def open_source(
    path: Path, options: ReadOptions, names: Collection[str]
) -> TextSource | ParquetSource:
    with open_bytes(path) as file:
        start = file.read(5)
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError(f"{path} is a workbook or an archive: save the table as CSV")
    is_parquet = start.startswith(b"PAR1") and start[4:] < b" "
    return ParquetSource(path) if is_parquet else TextSource(path, options, names)
