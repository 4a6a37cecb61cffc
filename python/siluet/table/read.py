"""A file or standard input as frames of raw cells. It is parsed once, and told by its content."""

import codecs
import gzip
import json
import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from siluet._text import counted, folded, listed, quoted
from siluet.table import delimited
from siluet.table.cells import Cells, spelled_beside_text
from siluet.table.frame import Frame, distinct_names
from siluet.table.grid import Chunk, Grid, check_width, chunk_rows
from siluet.table.layout import Expected

STANDARD_INPUT = Path("-")

_MOST_CELLS = 1 << 31
_FEWEST_FRAME_ROWS = 1024  # So that enough rows share the cost that each column has.
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PERIOD_UNITS = {"Y-DEC": "Y", "Q-DEC": "3M", "M": "M", "D": "D", "h": "h", "min": "m", "s": "s"}
_LEFT_OUT = {
    "title_lines": "a title",
    "repeated_header_lines": "a repeat of the header",
    "total_lines": "a total or a footnote",
}


class Format(NamedTuple):
    """What the user says about the file, in place of detection."""

    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None


def _peek(file: IO[bytes], count: int) -> bytes:
    start = file.read(count)
    file.seek(0)
    return start


def _open(path: Path, stack: ExitStack) -> IO[bytes]:
    """Unzipped, and able to go back to its start."""
    if path == STANDARD_INPUT and sys.stdin is not None:
        file: IO[bytes] = sys.stdin.buffer
    elif not path.exists():
        raise ValueError(f"{path} does not exist")
    elif path.is_dir() or path.is_char_device():
        raise ValueError(f"{path} is not a regular file")
    else:
        file = stack.enter_context(path.open("rb"))
    if path == STANDARD_INPUT or not file.seekable():
        copy = stack.enter_context(TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(file, copy)
        copy.seek(0)
        file = copy
    if _peek(file, 2) == b"\x1f\x8b":
        return cast("IO[bytes]", stack.push(gzip.GzipFile(fileobj=file, mode="rb")))
    return file


def _with_periods_as_dates(column: pa.Array, field: pa.Field) -> pa.Array:
    """pandas stores a period as a count of its unit since 1970, which would pass for a number."""
    extension = field.metadata or {}
    if extension.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(extension[b"ARROW:extension:metadata"])["freq"]
    elif getattr(field.type, "extension_name", None) == "pandas.period":
        frequency, column = field.type.freq, column.storage
    else:
        return column
    if (unit := _PERIOD_UNITS.get(frequency)) is None:
        return column
    dates = np.asarray(column.fill_null(0)).astype(f"datetime64[{unit}]").astype("datetime64[us]")
    return pa.array(dates, mask=np.asarray(column.is_null()))


class Source:
    """An open table. Its frames can be gone through once."""

    def __init__(self, file: IO[bytes], name: str, given: Format, expected: Expected) -> None:
        self.name, self.rows = name, 0
        self._how: dict[str, Any] = {}
        self._grid: Grid | None = None
        self._other_sheets = 0
        start = _peek(file, 5)
        if start.startswith(_WORKBOOK_SIGNATURES):
            header, self._chunks = self._open_workbook(file, given, expected)
        elif given.sheet is not None:
            raise ValueError(f"{name} is not a workbook, and so has no sheets")
        elif start.startswith(b"PAR1") and start[4:] < b" ":  # Otherwise it is a column's name.
            header, self._chunks = self._open_parquet(file)
        else:
            header, self._chunks = self._open_text(file, given, expected)
        self.names = distinct_names(header)

    def _use_grid(self, grid: Grid) -> tuple[list[str], Iterator[Chunk]]:
        self._grid = grid
        return grid.header or [""] * grid.width, grid.chunks()

    def _open_text(
        self, file: IO[bytes], given: Format, expected: Expected
    ) -> tuple[list[str], Iterator[Chunk]]:
        encoding = given.encoding or delimited.detect_encoding(file)
        if encoding is None:
            raise ValueError(f"{self.name} {delimited.NOT_A_TABLE}")
        encoding = codecs.lookup(encoding).name
        lines = delimited.read_lines(file, self.name, encoding)
        records = delimited.Delimited(lines, self.name, given.separator)
        separator = records.dialect.separator
        self._how = {"format": "text", "encoding": encoding, "separator": separator}
        hint = f" (separated by {separator!r})"
        return self._use_grid(Grid(records.read, self.name, given.header, expected, hint))

    def _open_workbook(
        self, file: IO[bytes], given: Format, expected: Expected
    ) -> tuple[list[str], Iterator[Chunk]]:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

        try:
            book = CalamineWorkbook.from_filelike(file)
            sheet_named = partial(book.get_sheet_by_name, load_merged_cells=False)
            names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            if given.sheet is None:
                sheet = next((s for s in map(sheet_named, names) if s.height), None)
                self._other_sheets = len(names) - 1
            else:
                sheet = sheet_named(self._find_sheet(given.sheet, book.sheet_names))
            if sheet is None:
                raise ValueError(f"{self.name} is empty")
            rows = sheet.to_python()
        except CalamineError as error:
            cure = "if it is an archive, unpack it"
            raise ValueError(f"cannot read {self.name} as a workbook: {error}; {cure}") from None
        self._how = {"format": "workbook", "sheet": sheet.name}
        numbered = enumerate(map(spelled_beside_text, rows), 1 + (sheet.start or (0, 0))[0])

        def read(count: int) -> delimited.Records:
            pairs = list(islice(numbered, count))
            return delimited.Records([row for _, row in pairs], [line for line, _ in pairs])

        return self._use_grid(Grid(read, self.name, given.header, expected))

    def _find_sheet(self, wanted: str, names: list[str]) -> str:
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        if name := (by_number | {folded(name): name for name in names}).get(folded(wanted)):
            return name
        sheets = listed([*map(quoted, names)])
        raise ValueError(f"{self.name} has no sheet {quoted(wanted)}: it has {sheets}")

    def _open_parquet(self, file: IO[bytes]) -> tuple[list[str], Iterator[Chunk]]:
        from pyarrow.parquet import ParquetFile

        parquet = ParquetFile(file)
        schema = parquet.schema_arrow
        places = [i for i, n in enumerate(schema.names) if not re.match(r"__index_level_\d+__", n)]
        check_width(self.name, len(places))
        if not places:
            raise ValueError(f"{self.name} is empty")
        self._how = {"format": "parquet"}

        def chunks() -> Iterator[Chunk]:
            batches = parquet.iter_batches(chunk_rows(len(places)))
            for batch in batches if parquet.metadata.num_rows else [schema.empty_table()]:
                columns = [_with_periods_as_dates(batch.column(i), schema.field(i)) for i in places]
                yield columns, 1 + self.rows + np.arange(len(batch))

        return [schema.names[i] for i in places], chunks()

    def _frame(self, chunks: list[Chunk]) -> Frame:
        by_column = zip(*(columns for columns, _ in chunks), strict=True)
        return Frame(
            names=self.names,
            columns=[Cells(pa.chunked_array(parts)) for parts in by_column],
            has_names=self.facts["header"],
            file=self.name,
            separator=self._how.get("separator"),
            lines=np.concatenate([lines for _, lines in chunks]),
            unit="line" if self._how["format"] == "text" else "row",
        )

    def frames(self, fewest_rows: float = _FEWEST_FRAME_ROWS) -> Iterator[Frame]:
        """At least one, which may have no rows."""
        chunks, rows = [], 0
        for chunk in self._chunks:
            chunks.append(chunk)
            rows += len(chunk[1])
            self.rows += len(chunk[1])
            if rows * len(self.names) > _MOST_CELLS:
                raise ValueError(f"{self.name} has more cells than the limit, {_MOST_CELLS}")
            if rows >= fewest_rows:
                yield self._frame(chunks)
                chunks, rows = [], 0
        if chunks:
            yield self._frame(chunks)

    def whole(self) -> Frame:
        (frame,) = self.frames(fewest_rows=np.inf)
        return frame

    @property
    def facts(self) -> dict[str, Any]:
        return self._how | (self._grid.facts if self._grid else {"header": True})

    def description(self, *spellings: str) -> str:
        how = ["Parquet"]
        if self._grid:
            how = [f"sheet {quoted(self._how['sheet'])}"] if "sheet" in self._how else []
            if "encoding" in self._how:
                how = [self._how["encoding"], f"separated by {self._how['separator']!r}"]
            how.append("a header" if self._grid.header else "no header")
        size = f"{counted(self.rows, 'row')} and {counted(len(self.names), 'column')}"
        return f"Read {size} from {self.name} ({', '.join([*how, *spellings])})."

    def omissions(self) -> list[str]:
        """Names every line that is not empty, the header or data."""
        remarks = [
            f"Took line{'s' * (len(lines) > 1)} {listed(lines)} for {what}."
            for key, what in _LEFT_OUT.items()
            if (lines := self.facts.get(key))
        ]
        if self._other_sheets:
            others = counted(self._other_sheets, "other")
            remarks.append(
                f"Took the sheet {quoted(self._how['sheet'])}, not {others}; see --sheet."
            )
        return remarks


@contextmanager
def open_table(path: Path, given: Format, expected: Expected) -> Iterator[Source]:
    name = "standard input" if path == STANDARD_INPUT else str(path)
    with ExitStack() as stack:
        try:
            yield Source(_open(path, stack), name, given, expected)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{name} is truncated or damaged: {error}") from None
        except pa.ArrowException as error:
            if isinstance(error, MemoryError):
                raise
            raise ValueError(f"cannot read {name}: {error}") from None
