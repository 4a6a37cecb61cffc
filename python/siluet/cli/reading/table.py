"""A table in a file, read twice: for a sample from all over it, and then for its typed columns."""

import difflib
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from siluet.cli.reading.conversion import Converter, UnreadableError
from siluet.cli.reading.layout import Expected
from siluet.cli.reading.options import ReadOptions
from siluet.cli.reading.sample import Sample
from siluet.cli.reading.sources import open_source
from siluet.cli.reading.spelling import MISSING_QUANTITY, folded
from siluet.cli.text import listed, quoted
from siluet.tabular._columns import unnamed

_NOT_DATA = {
    "title_lines": "a title",
    "repeated_header_lines": "a repeat of the header",
    "total_lines": "a total",
}


def _distinct_names(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for i, cell in enumerate(header):
        name = unicodedata.normalize("NFC", cell) or unnamed(i)
        while name in names:
            name = f"{name} ({unnamed(i)})"
        names[name] = None
    return list(names)


class Table:
    def __init__(
        self,
        path: Path,
        options: ReadOptions,
        *,
        names: Collection[str] = (),
        levels: Collection[str] = (),
        habits: Mapping[str, str | None] | None = None,
    ) -> None:
        """Expected `names` and `levels` tell a header from data. `habits` are another table's."""
        missing = MISSING_QUANTITY | {*map(folded, options.na or [])}
        expected = Expected({*map(folded, names)}, {*map(folded, levels)}, missing)
        self.path = path
        self._source = source = open_source(path, options, expected)
        self.has_header = source.header is not None
        self.names = _distinct_names(source.header or [""] * source.width)

        sample = Sample(source.chunks(), source.width, missing)
        self.rows, self.samples = sample.table_rows, sample.columns
        self._converters = [
            Converter(sample, i, options, source.separator, habits or {})
            for i in range(source.width)
        ]

    @property
    def habits(self) -> dict[str, str | None]:
        """How the columns read so far are spelled."""
        spellings = (pair for each in self._converters for pair in each.spellings.items())
        return dict(spellings, separator=self._source.separator)

    @property
    def facts(self) -> dict[str, Any]:
        return self._source.facts | self.habits

    def description(self) -> str:
        facts, how = self.facts, ["Parquet"]
        if facts["format"] == "text":
            header = "a header" if self.has_header else "no header"
            how = [facts["encoding"], f"separated by {facts['separator']!r}", header]
        if facts.get("decimal") == ",":
            how.append("decimal commas")
        if "date_order" in facts:
            how.append(f"dates as {facts['date_order']}")
        size = f"{self.rows:,} rows and {len(self.names):,} columns"
        return f"Read {size} from {self.path} ({', '.join(how)})."

    def omissions(self) -> list[str]:
        """Names every line that is not empty, the header or data."""
        return [
            f"Took line{'s' * (len(lines) > 1)} {listed(lines)} for {what}."
            for key, what in _NOT_DATA.items()
            if (lines := self._source.facts.get(key))
        ]

    def find(self, name: str) -> int | None:
        if name in self.names:
            return self.names.index(name)
        alike = [i for i, own in enumerate(self.names) if folded(own) == folded(name)]
        return alike[0] if len(alike) == 1 else None

    def column(self, name_or_number: str) -> int:
        """Its place, counted from 0."""
        if (found := self.find(name_or_number)) is not None:
            return found
        if name_or_number.isdecimal() and 1 <= int(name_or_number) <= len(self.names):
            return int(name_or_number) - 1
        raise ValueError(
            f"{self.path} has no column {quoted(name_or_number.strip())}: "
            f"{self.hint(name_or_number)} (or give a number from 1 to {len(self.names)})"
        )

    def hint(self, unknown_name: str) -> str:
        if not self.has_header:
            return "it seems to have no header, see --header"
        by_fold = {folded(own): own for own in self.names}
        if near := difflib.get_close_matches(folded(unknown_name), by_fold):
            return f"did you mean {listed([quoted(by_fold[match]) for match in near])}?"
        return f"it has {listed([*map(quoted, self.names)])}"

    def place(self, index: int) -> str:
        """Where the row with this index in a chunk is, for a message."""
        return f"{self.path}, {self._source.unit} {index}"

    def _convert(self, column: int, cells: pd.Series, kind: str) -> Any:
        try:
            return self._converters[column].convert(cells, kind)
        except UnreadableError as error:
            index = next(i for i, cell in cells.items() if str(cell).strip() == error.text)
            cell = f"{quoted(error.text)} in column {quoted(self.names[column])}"
            raise ValueError(f"{self.place(index)}: {cell} {error.problem}") from None

    def chunks(self, kinds: Mapping[int, str]) -> Iterator[pd.DataFrame]:
        """These columns, each as "number", "date" or "category"."""
        for chunk in self._source.chunks():
            columns = {i: self._convert(i, chunk[i], kind) for i, kind in kinds.items()}
            yield pd.DataFrame(columns, chunk.index)
