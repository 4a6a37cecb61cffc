"""The records of a delimited file. Libraries detect its form; the csv module, which skips nothing
and knows each record's line, reads it."""

import csv
import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import charset_normalizer

from siluet.cli.reading.files import database, open_bytes
from siluet.cli.reading.options import ReadOptions

_LONGEST_LINE = 1 << 24
_END = "\ufdd0"  # no character, and so in no file
_ENCODINGS = ["cp1252", "utf_16", "utf_16_le", "utf_16_be", "cp932", "cp949"]
_DECIMAL_COMMA = re.compile(r"(?:^|(?<=[;\t]))[ +-]*[\d.]*,\d+ *(?=[;\t\r\n]|$)")


class Record(NamedTuple):
    line: int
    cells: list[str]


def _detect_encoding(path: Path) -> str:
    with open_bytes(path) as file:
        blocks = iter(lambda: file.read(1 << 18) + file.readline(_LONGEST_LINE), b"")
        telling = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    if b"\0" in telling:
        telling = telling[: min(len(telling), 4096) // 4 * 4]
    elif telling.decode(errors="ignore").encode() == telling:
        return "utf-8"
    else:
        telling = b" ".join(
            cell for cell in re.split(rb"[,;\t\r\n]", telling) if not cell.isascii()
        )
    isolation = [name for name in _ENCODINGS if ("16" in name) == (b"\0" in telling)]
    best = charset_normalizer.from_bytes(telling, cp_isolation=isolation, threshold=1).best()
    if best is None or "\0" in str(best):
        raise ValueError(f"{path} is not CSV, TSV or Parquet, or needs --encoding")
    return best.encoding.replace("_", "-")


class Delimited:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self.encoding = options.encoding or _detect_encoding(path)
        self.separator, self._quoting = self._sniff(options.separator)

    def _lines(self) -> Iterator[str]:
        with open_bytes(self.path) as file:
            text = io.TextIOWrapper(file, self.encoding, newline="")
            try:
                for number, line in enumerate(iter(partial(text.readline, _LONGEST_LINE), ""), 1):
                    if len(line) == _LONGEST_LINE:
                        raise ValueError(
                            f"{self.path}, line {number}: it has over {_LONGEST_LINE} characters"
                        )
                    yield line.lstrip("\ufeff")
            except UnicodeError as error:
                raise ValueError(
                    f"{self.path} is not all {self.encoding}; give its --encoding ({error})"
                ) from None

    def _sniff(self, separator: str | None) -> tuple[str, dict[str, Any]]:
        lines = [line.rstrip("\r\n") for line in islice(filter(str.strip, self._lines()), 500)]
        if not lines:
            raise ValueError(f"{self.path} is empty")
        # Left in, decimal commas would outvote the semicolons between them.
        lines = [
            _DECIMAL_COMMA.sub("0", line) if re.search("[;\t]", line) else line for line in lines
        ]
        with database(self.path) as (connection, sample):
            sample.write_text("\n".join(line[: 1 << 16] for line in lines), "utf-8")
            found, quote, escape = connection.execute(
                f"""SELECT Delimiter, Quote, Escape FROM sniff_csv(?, comment = '', all_varchar = true,
                ignore_errors = true, null_padding = true {", delim = ?" if separator else ""})""",
                [str(sample), *(separator or "")],
            ).fetchone()
        return found, {
            "quotechar": "'" if quote == "'" else '"',
            "escapechar": "\\" if escape == "\\" else None,
        }

    def __iter__(self) -> Iterator[Record]:
        """All but those whose cells are all empty."""
        csv.field_size_limit(_LONGEST_LINE)
        reader = csv.reader(
            chain(self._lines(), [_END]),
            delimiter=self.separator,
            skipinitialspace=True,
            **self._quoting,
        )
        line = 1
        try:
            for cells in reader:
                if cells and cells[-1].endswith(_END):
                    if cells == [_END]:
                        return
                    raise csv.Error("a quote opens and is never closed")
                if any(map(str.strip, cells)):
                    yield Record(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"{self.path}, line {line}: {error}") from None
