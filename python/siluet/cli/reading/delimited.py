"""The records of a delimited file.

DuckDB detects its dialect. The csv module, which skips nothing and counts lines, reads it.
"""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from siluet.cli.reading.files import LONGEST_LINE, database, detect_encoding, read_lines
from siluet.cli.reading.options import ReadOptions

_SNIFFED_LINES = 500
_SNIFFED_CHARACTERS = 1 << 16  # of each line
_DECIMAL_COMMA = re.compile(r"(?:^|(?<=[;\t]))[ +-]*[\d.]*,\d+ *(?=[;\t]|$)")


class Record(NamedTuple):
    line: int
    cells: list[str]


def _for_sniffing(line: str) -> str:
    line = line.rstrip("\r\n")[:_SNIFFED_CHARACTERS]
    if ";" in line or "\t" in line:  # decimal commas would outvote the separators between them
        return _DECIMAL_COMMA.sub("0", line)
    return line


def _sniff(path: Path, encoding: str, separator: str | None) -> dict[str, Any]:
    """The csv module's dialect."""
    lines = list(islice(filter(str.strip, read_lines(path, encoding)), _SNIFFED_LINES))
    if not lines:
        raise ValueError(f"{path} is empty")
    options = "comment = '', all_varchar = true, ignore_errors = true, null_padding = true"
    with database(path) as (connection, sample):
        sample.write_text("\n".join(map(_for_sniffing, lines)), "utf-8")
        parameters = [str(sample)]
        if separator:
            options += ", delim = ?"
            parameters.append(separator)
        query = f"SELECT Delimiter, Quote, Escape FROM sniff_csv(?, {options})"
        ((delimiter, quote, escape),) = connection.execute(query, parameters).fetchall()
    return {
        "delimiter": delimiter,
        "quotechar": "'" if quote == "'" else '"',
        "escapechar": "\\" if escape == "\\" else None,
        "skipinitialspace": True,
    }


class Delimited:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.encoding = options.encoding or detect_encoding(path)
        self._dialect = _sniff(path, self.encoding, options.separator)
        self.separator: str = self._dialect["delimiter"]

    def _check_quotes(self, lines: list[str]) -> None:
        """A stray quote swallows rows, so a record of several lines is held to the standard."""
        try:
            next(csv.reader(lines, strict=True, **self._dialect))
        except csv.Error:
            raise csv.Error("a quote opens and is never closed at the end of a cell") from None

    def __iter__(self) -> Iterator[Record]:
        """All but those whose cells are all empty."""
        record_lines: list[str] = []

        def remembered_lines() -> Iterator[str]:
            for line in read_lines(self.path, self.encoding):
                record_lines.append(line)
                yield line

        csv.field_size_limit(LONGEST_LINE)
        number = 1
        try:
            for cells in csv.reader(remembered_lines(), **self._dialect):
                if len(record_lines) > 1:
                    self._check_quotes(record_lines)
                if any(map(str.strip, cells)):
                    yield Record(number, cells)
                number += len(record_lines)
                record_lines.clear()
        except csv.Error as error:
            raise ValueError(f"{self.path}, line {number}: {error}") from None
