"""The records of a delimited file, through the csv module, which skips nothing and counts lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice, tee
from typing import IO, NamedTuple

import chardet

Row = list[str]

LONGEST_LINE = 1 << 24
NOT_A_TABLE = "is not CSV, TSV, Parquet or a workbook, or needs --encoding"

# Among all that the library knows, a few accented letters would fit too many.
_UNICODE = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"
_ENCODINGS = *_UNICODE, "cp1252", "cp1251", "cp932", "cp949"
_LEAST_CONFIDENCE = 0.015  # Below it there are no words to go by, only signs such as £.
_FEWEST_SWALLOWED = 8  # Separators, in lines that look like rows, before a cell of them is suspect.
_SEPARATORS = ",;\t|"
_TRIED_LINES = 200
_TRIED_CHARACTERS = 1 << 18
_LOOSE_SEPARATOR = re.compile(r"[;\t|]|(?<!\d),|,(?!\d)")


class Records(NamedTuple):
    """Some consecutive ones. A blank line is a record without cells."""

    rows: list[Row]
    lines: list[int] | range  # On which each begins.


class Dialect(NamedTuple):
    separator: str
    quote: str = '"'
    has_backslashes: bool = False  # Whether a quote within a cell is written \" and not "".

    def reader(self, lines: Iterable[str], strict: bool = False) -> Iterator[Row]:
        if self.has_backslashes:  # The csv module's own escapes would drop every other backslash.
            lines = (re.sub(r'\\(\\(?=\\*")|")', _unescaped, line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            skipinitialspace=True,
            strict=strict,
        )


def _unescaped(escape: re.Match[str]) -> str:
    return escape[1].replace('"', '""')


def detect_encoding(file: IO[bytes]) -> str | None:
    """By the first lines that are not ASCII, wherever they are."""
    lines = iter(partial(file.readline, _TRIED_CHARACTERS), b"")
    first = next(lines, b"")
    telling = (line for line in chain([first], lines) if not line.isascii())
    sample = b"".join(islice(telling, _TRIED_LINES))
    file.seek(0)
    guess = chardet.detect(sample or first, include_encodings=_ENCODINGS)
    return guess["encoding"] if guess["confidence"] >= _LEAST_CONFIDENCE else "cp1252"


def read_lines(file: IO[bytes], name: str, encoding: str) -> Iterator[str]:
    with io.TextIOWrapper(file, encoding, newline="") as text:
        try:
            for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE), ""), 1):
                if len(line) == LONGEST_LINE:
                    raise ValueError(f"{name}, line {number}: it has over {len(line)} characters")
                if "\0" in line:
                    raise ValueError(f"{name} {NOT_A_TABLE}: line {number} has a NUL character")
                yield line.lstrip("\ufeff")  # Files joined end to end have a BOM each.
        except UnicodeError as error:
            raise ValueError(f"{name} {NOT_A_TABLE}: it is not all {encoding} ({error})") from None


def _fit_of(dialect: Dialect, lines: list[str]) -> tuple[float, float]:
    """How many lines it makes equally wide, and how few cells it leaves with a separator inside."""
    rows = [row for row in dialect.reader(lines) if any(row)]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    cells = [cell for row in rows[:20] for cell in row] or [""]
    loose = sum(bool(_LOOSE_SEPARATOR.search(cell)) for cell in cells) / len(cells)
    return max(widths.values(), default=0) / max(len(rows), 1), -loose


def _is_well_formed(dialect: Dialect, lines: list[str]) -> bool:
    with suppress(csv.Error):
        return bool([*dialect.reader(lines, strict=True)])
    return False


def _is_quoted_by_apostrophes(separator: str, lines: list[str]) -> bool:
    """Only if nearly every line is, since a title such as 'Jaws' or '80s is no sign of it."""
    edge = re.escape(separator)
    cell = re.compile(rf"(^|{edge}) *'[^']*' *({edge}|$)")
    is_usual = sum(bool(cell.search(line.strip())) for line in lines) > 0.9 * len(lines)
    return is_usual and not any('"' in line for line in lines)


def _dialect_of(lines: list[str], separator: str | None) -> Dialect:
    plain = max(map(Dialect, separator or _SEPARATORS), key=lambda each: _fit_of(each, lines))
    apostrophes, backslashes = plain._replace(quote="'"), plain._replace(has_backslashes=True)
    if _is_quoted_by_apostrophes(plain.separator, lines) and _is_well_formed(apostrophes, lines):
        return apostrophes
    escaping = [line for line in lines if '\\"' in line]
    if not _is_well_formed(plain, escaping) and _is_well_formed(backslashes, escaping):
        return backslashes
    return plain


class Delimited:
    def __init__(self, lines: Iterator[str], name: str, separator: str | None) -> None:
        csv.field_size_limit(LONGEST_LINE)
        head, size = [], 0
        for line in lines:
            head.append(line)
            size += bool(line.strip()) * max(len(line), _TRIED_CHARACTERS // _TRIED_LINES)
            if size >= _TRIED_CHARACTERS:
                break
        self.dialect = _dialect_of([*filter(str.strip, head)], separator)
        parsed, self._lines = tee(chain(head, lines))
        self._reader = self.dialect.reader(parsed)
        self._name, self._lines_read = name, 0

    def _look_like_rows(self, lines: list[str], separators: int) -> bool:
        full = sum(line.count(self.dialect.separator) == separators for line in lines)
        return full * separators >= _FEWEST_SWALLOWED and full >= 0.9 * len(lines)

    def _first_lines(self, rows: list[Row], lines: list[str], first: int) -> list[int]:
        """Where some records have several lines. A stray quote would make one of those too."""
        starts, start = [], 0
        for row in rows:
            end = start + 1 + len(re.findall(r"\r\n?|\n", ",".join(row)))
            if end > start + 1 and not _is_well_formed(self.dialect, lines[start:end]):
                cause = "a quote opens and is never closed at the end of a cell"
                raise ValueError(f"{self._name}, line {first + start}: {cause}")
            if self._look_like_rows(lines[start + 1 : end], len(row) - 1):
                cause = (
                    f"a quote opens, and makes one cell of the rows down to line {first + end - 1}"
                )
                raise ValueError(f"{self._name}, line {first + start}: {cause}")
            starts.append(first + start)
            start = end
        return starts

    def read(self, count: int) -> Records:
        """The next records, or as many as are left."""
        first = self._lines_read + 1
        try:
            rows = list(islice(self._reader, count))
        except csv.Error as error:
            raise ValueError(f"{self._name}, after line {first}: {error}") from None
        self._lines_read = self._reader.line_num  # type: ignore[attr-defined]
        lines = list(islice(self._lines, self._lines_read + 1 - first))
        if len(lines) == len(rows):
            return Records(rows, range(first, first + len(rows)))
        return Records(rows, self._first_lines(rows, lines, first))
